"""JSONL rows, chat templates and masks, against transformers. Real templates come from trl."""

import json
import re

import numpy as np
import pytest
import torch
from chats import PLAIN, THINKING, WITH_TOOLS, chat, check_rows, real_template, write_rows
from program import FP32, metrics
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|eot_id|>"]
SPECIAL += ["<|start_header_id|>", "<|end_header_id|>"]
SAMPLE = [message["content"] for row in PLAIN for message in row["messages"]]
SAMPLE += ["assistant\n\n", "user\n", "[INST] Hi [/INST] It is"]
# Short tokens, so that a mask which is off by a character shows.
TRAINING = {"special_tokens": SPECIAL, "max_token_length": 3, "show_progress": False}

# Llama 2's format: no generation prompt, and a reply that starts with a space.
BRACKETS = """
{%- set preamble = namespace(text='') %}
{%- for turn in messages %}
    {%- if turn.role == 'system' %}
        {%- set preamble.text = '<<SYS>>\\n' ~ turn.content ~ '\\n<</SYS>>\\n\\n' %}
    {%- elif turn.role == 'user' %}
        {{- bos_token }}[INST] {{ (preamble.text + turn.content).strip() }} [/INST]
        {%- set preamble.text = '' %}
    {%- else %}
        {%- generation %} {{ turn.content.strip() }} {{ eos_token }}{% endgeneration %}
    {%- endif %}
{%- endfor %}"""


def unmarked(template):
    return re.sub(r"\{%(-?) (end)?generation %\}", r"{#\1 #}", template)


def make_tokenizer(sentencepiece=False):
    core = Tokenizer(models.BPE(byte_fallback=sentencepiece))
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace()
        core.train_from_iterator(SAMPLE, trainers.BpeTrainer(**TRAINING))
        spec = json.loads(core.to_str())
        vocabulary = spec["model"]["vocab"]
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
        core = Tokenizer.from_str(json.dumps(spec | {"pre_tokenizer": None}))
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        core.normalizer = normalizers.Sequence(steps)
        core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    else:
        # With no split pattern, tokens straddle the edges of replies.
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        core.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(**TRAINING, initial_alphabet=alphabet)
        core.train_from_iterator(SAMPLE, trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


@pytest.fixture
def rows_of(propane, tmp_path):
    """rows_of(tokenizer, rows, *flags) is what `tokenize --rows` gives, or its message."""

    def run(tokenizer, rows, *flags, status=0):
        tokenizer.save_pretrained(tmp_path / "tokenizer")
        data = write_rows(tmp_path / "rows.jsonl", rows)
        command = ["tokenize", "--rows", "--tokenizer", tmp_path / "tokenizer", data, "--json"]
        result = propane.run(*command, *flags, status=status)
        return result.stderr if status else json.loads(result.stdout)["rows"]

    return run


@pytest.fixture
def tokenizer():
    return make_tokenizer()


WITHOUT_TOOLS = ["llama3", "llama3_1_v2", "smollm2", "qwen2"]


@pytest.mark.parametrize("family", [*WITHOUT_TOOLS, "llama3_1", "llama3_2", "qwen2_5"])
def test_real_templates(rows_of, tokenizer, family):
    rows = [*PLAIN, THINKING] + [WITH_TOOLS] * (family not in WITHOUT_TOOLS)
    marked = real_template(f"{family}_training.jinja")
    for tokenizer.chat_template in [real_template(f"{family}.jinja"), marked]:
        check_rows(rows_of(tokenizer, rows, "--mask-prompt"), tokenizer, rows, marked)
        if family in WITHOUT_TOOLS:
            assert "drops the tool call" in rows_of(tokenizer, [WITH_TOOLS], status=2)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_v2", "qwen3_thinking_2507"])
def test_qwen3_writes_the_last_reply_differently(rows_of, tokenizer, name):
    tokenizer.chat_template = template = real_template(f"{name}.jinja")
    rows = [*PLAIN, THINKING, WITH_TOOLS]
    found = rows_of(tokenizer, rows, "--mask-prompt")
    check_rows(found, tokenizer, rows, None)
    # trl's marked template writes another text, so the replies are found by their delimiters.
    assert "generation %}" not in template
    given = "(?:<think>\n)?" if "thinking" in name else ""  # By the generation prompt.
    for row in found:
        replies = re.finditer(rf"assistant\n{given}(.*?<\|im_end\|>\n)", row["text"], re.DOTALL)
        inside = {at for reply in replies for at in range(*reply.span(1))}
        places = tokenizer(row["text"], add_special_tokens=False, return_offsets_mapping=True)
        assert row["mask"] == [bool(inside & set(range(*p))) for p in places["offset_mapping"]]


def test_llama2_format(rows_of):
    tokenizer = make_tokenizer(sentencepiece=True)
    tokenizer.chat_template = unmarked(BRACKETS)
    check_rows(rows_of(tokenizer, PLAIN, "--mask-prompt"), tokenizer, PLAIN, BRACKETS)


def test_template_in_the_tokenizers_config(propane, tmp_path):
    make_tokenizer(sentencepiece=True).save_pretrained(tmp_path)
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": BRACKETS}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "Hi", "completion": "Hello"}])
    shown = propane.run("tokenize", "--rows", "--mask-prompt", "--tokenizer", tmp_path, data).stdout
    assert "\n<s> [INST] Hi [/INST]⟦ Hello </s>⟧\n" in shown


def test_bos_and_eos_come_once(rows_of, tokenizer):
    rows = [{"text": "Hello"}, {"text": "<s>Hello</s>"}, {"prompt": "Hi", "completion": "Hello"}]
    plain, framed, pair = rows_of(tokenizer, rows, "--mask-prompt")
    assert plain["ids"] == framed["ids"] == [*tokenizer.encode("Hello"), tokenizer.eos_token_id]
    assert pair["ids"] == [*tokenizer.encode("HiHello"), tokenizer.eos_token_id]
    assert tokenizer.decode(np.compress(pair["mask"], pair["ids"])) == "Hello</s>"


@pytest.fixture
def job(tmp_path, tokenizer):
    """The flags of a small run on chats of uneven length."""
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    (tmp_path / "given.jinja").write_text(real_template("smollm2.jinja"))
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = {"model_type": "llama", "vocab_size": len(tokenizer), "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data/train.jsonl", PLAIN[:4])
    write_rows(tmp_path / "data/valid.jsonl", PLAIN[4:])
    write_rows(tmp_path / "data/test.jsonl", [{"never": "read"}])
    flags = ["--model", tmp_path / "config.json", "--tokenizer", tmp_path / "tokenizer"]
    flags += ["--chat-template", tmp_path / "given.jinja", "--data", tmp_path / "data"]
    return ["train", *flags, "--mask-prompt", "--seq-len", 160, "--lr", 0.01, *FP32]


def reference_loss(model, tokenizer, rows):
    marked = real_template("smollm2_training.jinja")
    options = {"padding": True, "return_tensors": "pt", "return_assistant_tokens_mask": True}
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer.apply_chat_template(
        [row["messages"] for row in rows], chat_template=marked, return_dict=True, **options
    )
    labels = torch.where(batch["assistant_masks"].bool(), batch["input_ids"], -100)
    loss = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=labels).loss
    return loss, int((labels >= 0).sum()), int(batch["attention_mask"].sum())


def test_loss_and_gradient_equal_pytorchs(propane, job, tmp_path):
    run = tmp_path / "run"
    trained = propane.json(*job, "--out", run, "--steps", 3)
    model = AutoModelForCausalLM.from_pretrained(run)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(run)
    assert tokenizer.chat_template == real_template("smollm2.jinja")
    held_out = reference_loss(model, tokenizer, PLAIN[4:])[0].item()
    assert trained["val_loss"] == pytest.approx(held_out, abs=1e-4)

    flags = ["--model", run, "--data", tmp_path / "data", "--mask-prompt", "--seq-len", 160, *FP32]
    loss, targets, _ = reference_loss(model, tokenizer, PLAIN[4:])
    scored = propane.json("eval", *flags, "--batch-size", 3)
    assert (scored["loss"], scored["tokens"]) == (pytest.approx(loss.item(), abs=1e-4), targets)

    loss, _, tokens = reference_loss(model, tokenizer, PLAIN[:4])
    loss.backward()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm().item()
    propane.run("train", *flags, "--out", tmp_path / "more", "--steps", 1, "--batch-size", 4)
    step = metrics(tmp_path / "more")[0]
    assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
    # Each row's last token is only a target.
    assert step["tokens_per_s"] * step["step_ms"] / 1000 == pytest.approx(tokens - 4, rel=1e-3)


def test_batch_four_equals_four_times_batch_one(propane, job, tmp_path):
    runs = []
    for batch, accum in [(4, 1), (1, 4)]:
        out = tmp_path / f"batch{batch}"
        propane.run(*job, "--out", out, "--steps", 5, "--batch-size", batch, "--accum", accum)
        runs.append([(step["loss"], step["grad_norm"]) for step in metrics(out)])
    np.testing.assert_allclose(*runs, rtol=1e-4)


def test_resumes_on_another_day_but_not_with_another_mask(propane, job, tmp_path, monkeypatch):
    (tmp_path / "given.jinja").write_text("{{ strftime_now('%d %b') }}" + BRACKETS)
    flags = ["--out", tmp_path / "run", "--resume", "--steps"]
    for day in [1, 2]:
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(day * 86400))
        assert ("resuming" in propane.run(*job, *flags, day).stderr) == (day == 2)
    job.remove("--mask-prompt")
    flags = ["--out", tmp_path / "unmasked", "--resume", "--steps"]
    propane.run(*job, *flags, 1)
    assert "--mask-prompt" in propane.run(*job, "--mask-prompt", *flags, 2, status=2).stderr


def test_separator_gives_the_token_file_of_llama2c(propane, job, tmp_path):
    tokenizer = make_tokenizer(sentencepiece=True)
    tokenizer.save_pretrained(tmp_path / "pieces")
    config = json.loads((tmp_path / "config.json").read_text()) | {"vocab_size": len(tokenizer)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    stories = [f"It is {i}.\nSay nothing. 🙂" for i in range(40)]
    text = "\n" + "\n<|endoftext|>\n".join(stories) + "\n<|endoftext|>\n"
    (tmp_path / "stories.txt").write_text(text, newline="\r\n")
    ids = [token for story in stories for token in tokenizer.encode(story)]
    np.array(ids, dtype="<u2").tofile(tmp_path / "stories.bin")
    flags = ["--model", tmp_path / "config.json", "--tokenizer", tmp_path / "pieces", *FP32]
    flags = ["eval", *flags, "--seq-len", 1, "--data"]
    from_ids = propane.json(*flags, tmp_path / "stories.bin")
    assert propane.json(*flags, tmp_path / "stories.txt") == from_ids
    (tmp_path / "stories.txt").write_text(text.replace("<|endoftext|>", "***"))
    assert propane.json(*flags, tmp_path / "stories.txt", "--separator", "***") == from_ids


def test_reports_rows_that_are_cut_or_idle(propane, job, tmp_path):
    rows = [PLAIN[0], chat(("user", "x" * 300), ("assistant", "late")), chat(("user", "alone"))]
    write_rows(
        tmp_path / "data/train.jsonl", [*rows, chat(("user", "a"), ("assistant", "x" * 400))]
    )
    notes = propane.run(*job, "--out", tmp_path / "run", "--steps", 1).stderr
    assert "train.jsonl: 2 of 4 rows are cut at --seq-len 160, the first on line 2" in notes
    assert "train.jsonl: 2 of 4 rows have no target and are left out, the first on line 2" in notes
