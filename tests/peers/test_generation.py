"""`generate` and `chat` against transformers and peft."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import termios
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from chats import real_template
from families import (
    POSITIONS,
    add_fields,
    greedy,
    random_model,
    their_loss,
    token_file,
    worst_choice,
)
from peft import LoraConfig, PeftModel, get_peft_model
from program import ONE, Propane
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

GREEDY = ("--temperature", 0, *ONE)
BYTES = ("--tokenizer", "bytes")
PROMPT = "Once upon a tíme, in a land of forty bytes"


def save_cycle(folder: Path, text: bytes) -> Path:
    """A model of bytes that writes `text` round and round. No byte may come twice in it."""
    model = random_model("llama2", vocab_size=256, eos_token_id=None, max_position_embeddings=2**20)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        model.model.embed_tokens.weight[:, len(text) - 1] = 1  # Any other byte starts the text.
        for at, byte in enumerate(text):
            model.model.embed_tokens.weight[byte] = torch.eye(96)[at]
            model.lm_head.weight[text[(at + 1) % len(text)], at] = 10
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("settings", "as_flags"),
    [
        ({"temperature": 1.0, "top_k": 7}, True),
        ({"temperature": 0.6, "top_k": 0, "top_p": 0.5}, True),
        ({"temperature": 1.0, "top_k": 0, "top_p": 0.0}, True),
        ({"temperature": 0.7, "top_k": 0, "min_p": 0.2}, True),
        ({"temperature": 2.0, "top_k": 20, "top_p": 0.7, "min_p": 0.3}, False),
        ({"temperature": 4.0}, False),  # The top 50 are transformers' default.
    ],
)
def test_draws_from_what_transformers_keeps(propane, tmp_path, settings, as_flags):
    model = random_model("llama2", eos_token_id=None)
    with torch.no_grad():  # With one embedding for every token, the logits never change.
        model.model.embed_tokens.weight[:] = model.model.embed_tokens.weight[0].clone()
    model.save_pretrained(tmp_path)
    scores = model.generate(
        torch.tensor([[0]]),
        **{"do_sample": True, "max_new_tokens": 1} | settings,
        output_scores=True,
        return_dict_in_generate=True,
    ).scores[0]
    odds = scores.softmax(-1)[0]

    draws = 2000
    flags = [*BYTES, "--max-tokens", draws, "--context", 16, *ONE]
    if as_flags:
        flags += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    else:
        add_fields(tmp_path / "generation_config.json", do_sample=True, **settings)
    ids = propane.json("generate", "--model", tmp_path, *flags)["ids"]
    assert set(ids) == set(odds.nonzero().flatten().tolist())
    shares = torch.bincount(torch.tensor(ids), minlength=len(odds)) / draws
    assert ((shares - odds).abs() <= 4 * (odds * (1 - odds) / draws).sqrt()).all()


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("generation_config.json", {"repetition_penalty": 1.5, "max_new_tokens": 30}),
        ("generation_config.json", {"do_sample": True, "top_k": 1, "max_length": 50}),
        ("config.json", {"temperature": 0.5, "repetition_penalty": 0.7, "max_length": 50}),
    ],
)
def test_a_models_own_settings_write_as_in_transformers(propane, tmp_path, file, settings):
    random_model("llama2", vocab_size=256, eos_token_id=None).save_pretrained(tmp_path)
    if file == "config.json":
        (tmp_path / "generation_config.json").unlink()
    add_fields(tmp_path / file, **settings)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    command = ("generate", "--model", tmp_path, "--prompt", "red red")
    want = model.generate(torch.tensor([list(b"red red")]))[0, 7:].tolist()
    assert propane.json(*command, *ONE)["ids"] == want

    plain = propane.json(*command, *GREEDY, "--no-generation-config")["ids"]
    assert plain == greedy(model, list(b"red red"), POSITIONS - 7, repetition_penalty=1.0)


@pytest.mark.parametrize("family", ["llama2", "gpt2"])
def test_a_text_ends_with_the_models_positions(propane: Propane, tmp_path: Path, family: str):
    random_model(family, vocab_size=256, eos_token_id=None).save_pretrained(tmp_path)
    command = ("generate", "--model", tmp_path, *GREEDY, "--max-tokens", 99, "--prompt")
    done = propane.run(*command, "abcd", "--json")
    assert len(json.loads(done.stdout)["ids"]) == POSITIONS - 4
    assert f"add --context {POSITIONS}" in done.stderr
    assert len(propane.json(*command, "abcd", "--context", POSITIONS)["ids"]) == 99
    assert "shorten it" in propane.run(*command, "a" * POSITIONS, status=2).stderr


def test_streams_whole_characters_and_stops_inside_them(propane: Propane, tmp_path: Path):
    model = save_cycle(tmp_path / "model", "a猫\x1b[é\u009b".encode())
    command = ("generate", "--model", model, "--prompt", "a", *GREEDY, "--max-tokens")
    assert propane.json(*command, 2)["text"] == "\ufffd"
    assert propane.run(*command, 10).stdout == "a猫\\x1b[é\\x9ba\n"
    assert "\u009b" not in propane.run(*command, 10, "--json").stdout

    made = propane.json(*command, 99, "--stop", "猫a", "--stop", "é\u009ba猫")
    assert (made["text"], made["finish"], len(made["ids"])) == ("猫\x1b[", "stop", 13)
    made = propane.json(*command, 7, "--stop", "é\u009ba猫")
    assert (made["text"], made["finish"]) == ("猫\x1b[é", "length")


@pytest.mark.parametrize("family", ["smollm2", "qwen3_biases", "gpt2", "gpt2_untied"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_int8_on_the_cpu_stays_near_transformers(propane, tmp_path, family, precision):
    model = random_model(family, eos_token_id=None)
    model.save_pretrained(tmp_path)
    flags = ("--model", tmp_path, "--device", "cpu", "--precision", precision, "--quantize", "w8")
    loss = propane.json("eval", *flags, *ONE, "--data", token_file(tmp_path), "--seq-len", 48)[
        "loss"
    ]
    assert 1e-5 < abs(loss - their_loss(model)) < 0.03
    made = propane.json("generate", *flags, *BYTES, *GREEDY, "--prompt", PROMPT, "--max-tokens", 20)
    assert worst_choice(model, made["prompt_ids"], made["ids"]) < 0.25


ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "all": ("qwen3", {"target_modules": "all-linear"}),
    "gpt2": ("gpt2", {"target_modules": ["c_attn", "mlp.c_proj"], "fan_in_fan_out": True}),
    "uneven": (
        "biases",
        {
            "target_modules": r".*(0\.self_attn\.[qv]_proj|1\.mlp\.up_proj)",
            "rank_pattern": {"v_proj": 9},
            "alpha_pattern": {"1.mlp.up_proj": 3},
            "use_rslora": True,
        },
    ),
}


def save_adapter(folder: Path, family: str, **options: Any) -> None:
    base = random_model(family, eos_token_id=None).bfloat16()
    base.save_pretrained(folder / "base")
    model = get_peft_model(base.float(), LoraConfig(r=5, lora_alpha=7, **options))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data = 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter")


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_writes_as_in_peft(propane: Propane, tmp_path: Path, case: str):
    family, options = ADAPTERS[case]
    save_adapter(tmp_path, family, **options)
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype="float32")
    prompt = list(PROMPT.encode())
    without = greedy(base, prompt, 20)
    model = PeftModel.from_pretrained(base, tmp_path / "adapter")
    want = greedy(model, prompt, 20)
    assert want != without

    command = (
        "generate",
        "--model",
        tmp_path / "base",
        *BYTES,
        "--prompt",
        PROMPT,
        "--max-tokens",
        20,
    )
    assert propane.json(*command, *GREEDY)["ids"] == without
    command += ("--adapter", tmp_path / "adapter", *GREEDY)
    assert propane.json(*command)["ids"] == want

    made = propane.json(*command, "--decode-device", "emu")
    assert (made["prefill_device"], made["device"]) == ("cpu", "emu")
    assert worst_choice(model, prompt, made["ids"]) < 0.25


@pytest.mark.parametrize(
    ("options", "changes", "said"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, {}, "modules_to_save"),
        ({"target_modules": ["q_proj", "lm_head"]}, {}, "lm_head"),
        ({}, {"num_hidden_layers": 1}, "layers.1.self_attn"),
        ({}, {"num_key_value_heads": 3}, "needs [48, 5]"),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_that_does_not_fit_is_refused(propane, tmp_path, options, changes, said):
    save_adapter(tmp_path, "llama2", **options)
    random_model("llama2", **changes).save_pretrained(tmp_path / "base")
    command = ("generate", "--model", tmp_path / "base", "--adapter", tmp_path / "adapter")
    assert said in propane.run(*command, *BYTES, status=2).stderr


MARKS = ["<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
MESSAGES = ["Hello there", "日本語 too?", "Two\nlines", "And last"]


def save_chatter(folder: Path, template: str) -> tuple[Any, Any]:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(MARKS)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", chat_template=real_template(template)
    )
    tokenizer.save_pretrained(folder)
    model = random_model("llama2", eos_token_id=None, max_position_embeddings=512)
    with torch.no_grad():  # Letters alone, so that a reply's text gives its ids.
        model.lm_head.weight[~torch.tensor([0 <= i - 64 < 26 for i in range(301)])] = 0
    model.save_pretrained(folder)
    return tokenizer, model


def chat(propane: Propane, typed: str | bytes, *args: object) -> subprocess.CompletedProcess[bytes]:
    command = [propane.path, "chat", *map(str, (*args, *GREEDY))]
    lines = typed.encode() if isinstance(typed, str) else typed
    return subprocess.run(command, input=lines, capture_output=True, check=False)


def history(turns: list[Any]) -> list[dict[str, str]]:
    """Up to the last message, without its reply."""
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in turns:
        messages += [{"role": "user", "content": turn["message"]}]
        messages += [{"role": "assistant", "content": turn["text"]}]
    return messages[:-1]


def prompt_of(tokenizer: Any, turns: list[Any]) -> list[int]:
    options = {"add_generation_prompt": True, "return_dict": True}
    return list(tokenizer.apply_chat_template(history(turns), **options)["input_ids"])


@pytest.mark.parametrize("template", ["qwen3.jinja", "llama3.jinja"])
def test_chat_prompts_and_replies_as_transformers(propane: Propane, tmp_path: Path, template: str):
    tokenizer, model = save_chatter(tmp_path, template)
    typed = "\ufeffHello there\r\n\n日本語 too?\nTwo\\\nlines\nAnd last"
    flags = ("--model", tmp_path, "--system", "Be brief.", "--max-tokens", 8)
    turns = json.loads(chat(propane, typed, *flags, "--json").stdout)["turns"]
    assert [turn["message"] for turn in turns] == MESSAGES
    for i, turn in enumerate(turns):
        assert turn["prompt_ids"] == prompt_of(tokenizer, turns[: i + 1])
        assert turn["ids"] == greedy(model, turn["prompt_ids"], 8)
        assert turn["reused_tokens"] == (len(turns[i - 1]["prompt_ids"]) + 7 if i else 0)
    assert chat(propane, typed, *flags).stdout.decode() == "".join(
        turn["text"] + "\n\n" for turn in turns
    )


def test_a_full_chat_forgets_its_oldest_turns(propane: Propane, tmp_path: Path):
    tokenizer, model = save_chatter(tmp_path, "qwen3.jinja")
    flags = ("--model", tmp_path, "--system", "Be brief.", "--max-tokens", 8, "--context", 160)
    done = chat(propane, "".join(f"Turn {i}\n" for i in range(6)), *flags, "--json")
    turns = json.loads(done.stdout)["turns"]
    assert b"forgets the oldest 3 turns" in done.stderr
    for i, first in enumerate([0, 0, 0, 0, 3, 3]):
        assert turns[i]["prompt_ids"] == prompt_of(tokenizer, turns[first : i + 1])
        assert turns[i]["ids"] == greedy(model, turns[i]["prompt_ids"], 8)

    done = chat(propane, "Hi\n" + "x" * 200, *flags)
    length = len(prompt_of(tokenizer, [{"message": "x" * 200, "text": ""}]))
    assert done.returncode == 2
    assert f"line 2: the message takes {length} tokens" in done.stderr.decode()
    assert "context of 160" in done.stderr.decode()


PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>\n{% endfor %}reply: "


def test_a_reply_ends_at_the_mark_that_the_template_closes_it_with(propane, tmp_path):
    (tmp_path / "plain.jinja").write_text(PLAIN)
    model = save_cycle(tmp_path / "model", b"hi<end>?")
    done = chat(propane, "Hello\n", "--model", model, "--chat-template", tmp_path / "plain.jinja")
    assert done.stdout == b"hi\n\n"


def test_a_chat_keeps_every_turn_that_the_model_has_room_for(propane: Propane, tmp_path: Path):
    (tmp_path / "plain.jinja").write_text(PLAIN)
    model = random_model("llama2", vocab_size=256, eos_token_id=None, max_position_embeddings=4096)
    model.save_pretrained(tmp_path)
    flags = ("--model", tmp_path, "--chat-template", tmp_path / "plain.jinja", "--max-tokens", 4)
    done = chat(propane, "First\n" + "x" * 2100 + "\n", *flags, "--json")
    last = json.loads(done.stdout)["turns"][1]
    assert bytes(last["prompt_ids"]).startswith(b"user: First")
    assert last["ids"] == greedy(model, last["prompt_ids"], 4)


@pytest.mark.parametrize("bad", [b"x" * 99, b"caf\xe9", b"a\0b"])
def test_json_has_the_turns_before_a_refused_line(propane: Propane, tmp_path: Path, bad: bytes):
    (tmp_path / "plain.jinja").write_text(PLAIN)
    model = save_cycle(tmp_path / "model", b"hi<end>?")
    flags = ("--model", model, "--chat-template", tmp_path / "plain.jinja", "--context", 99)
    done = chat(propane, b"One\nTwo\n" + bad + b"\nFour\n", *flags, "--json")
    assert (done.returncode, b"line 3" in done.stderr) == (2, True)
    turns = json.loads(done.stdout)["turns"]
    assert [(turn["message"], turn["text"]) for turn in turns] == [("One", "hi"), ("Two", "hi")]


def test_an_adapter_brings_its_template(propane: Propane, tmp_path: Path):
    save_adapter(tmp_path, "llama2")
    tokenizer, _ = save_chatter(tmp_path / "base", "qwen3.jinja")
    tokenizer.chat_template = PLAIN
    tokenizer.save_pretrained(tmp_path / "adapter")
    flags = ("--model", tmp_path / "base", "--adapter", tmp_path / "adapter", "--max-tokens", 1)
    turns = json.loads(chat(propane, "Hi\n", *flags, "--system", "Be brief.", "--json").stdout)
    assert turns["turns"][0]["prompt_ids"] == prompt_of(tokenizer, turns["turns"])


def test_an_adapter_beside_its_model_is_not_passed_over(propane: Propane, tmp_path: Path):
    save_adapter(tmp_path, "llama2", target_modules="all-linear")
    folder = shutil.copytree(tmp_path / "adapter", tmp_path / "base", dirs_exist_ok=True)
    command = ("generate", "--model", folder, *BYTES, "--prompt", PROMPT, *GREEDY)
    assert f"add --adapter {folder}" in propane.run(*command, status=2).stderr
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    ids = propane.json(*command, "--adapter", folder, "--max-tokens", 20)["ids"]
    assert ids == greedy(model, list(PROMPT.encode()), 20)


def wait_for(terminal: int, text: bytes) -> None:
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)


def test_lines_are_edited_and_recalled_on_a_terminal(propane: Propane, tmp_path: Path):
    (tmp_path / "plain.jinja").write_text(PLAIN)
    model = save_cycle(tmp_path / "model", b"hi<end>?")
    flags = ("--model", model, "--chat-template", tmp_path / "plain.jinja", *GREEDY, "--json")
    ours, theirs = pty.openpty()
    mode = termios.tcgetattr(theirs)
    process = subprocess.Popen(
        [propane.path, "chat", *map(str, flags)],
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
    )
    try:
        # Ctrl-A goes to the start of the line, and Ctrl-P to the line before.
        for keys in ("猫x\x7f\x01a \n", "\x10s\n"):
            wait_for(ours, b"\n> ")
            os.write(ours, keys.encode())
        wait_for(ours, b"\n> ")
        process.send_signal(signal.SIGINT)
        turns = json.loads(process.communicate(timeout=60)[0])["turns"]
        assert [turn["message"] for turn in turns] == ["a 猫", "a 猫s"]
        assert termios.tcgetattr(theirs) == mode
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("leave", ["ctrl-d", "ctrl-c"])
def test_ctrl_c_ends_a_reply_and_then_the_chat(propane: Propane, tmp_path: Path, leave: str):
    (tmp_path / "plain.jinja").write_text(PLAIN)
    model = save_cycle(tmp_path / "model", b"xyz")  # It never ends a reply.
    flags = ("--model", model, "--chat-template", tmp_path / "plain.jinja", *GREEDY)
    flags += ("--max-tokens", 50_000, "--context", 100_000)
    ours, theirs = pty.openpty()
    command = [propane.path, "chat", *map(str, flags)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        wait_for(ours, b"> ")
        for _ in range(2):
            os.write(ours, b"Hello\n")
            wait_for(ours, b"xyz")
            process.send_signal(signal.SIGINT)
            wait_for(ours, b"> ")
        if leave == "ctrl-d":
            os.write(ours, b"\x04")
        else:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == (0 if leave == "ctrl-d" else 130)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
