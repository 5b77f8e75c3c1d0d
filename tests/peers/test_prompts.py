"""`generate --prompts` and `--chat` against transformers."""

import json
import signal
import subprocess

import pytest
from chats import write_rows
from families import POSITIONS, greedy, random_model
from test_generation import BYTES, GREEDY, save_chatter

START = "All the rows begin like this. "
PROMPTS = [START + rest for rest in ("One", "The second, é", "3", "One", "And a fifth")] + ["Short"]


@pytest.mark.parametrize("family", ["qwen3", "gpt2", "gemma3", "lfm2"])
def test_each_row_gets_the_ids_that_transformers_gives_it_alone(propane, tmp_path, family):
    model = random_model(family, eos_token_id=None)
    model.save_pretrained(tmp_path)
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": text} for text in PROMPTS])
    flags = ("generate", "--model", tmp_path, "--prompts", rows, "--max-tokens", 9, *BYTES, *GREEDY)
    results = propane.json(*flags, "--batch-size", 4)["results"]
    assert [bytes(row["prompt_ids"]).decode() for row in results] == PROMPTS
    for row in results:
        assert row["ids"] == greedy(model, row["prompt_ids"], 9)
    assert [row["reused_tokens"] >= len(START) for row in results] == [0, 1, 1, 1, 1, 0]


def test_rows_that_end_early_keep_their_order_and_their_own_samples(propane, tmp_path):
    save_chatter(tmp_path, "qwen3.jinja")
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": text} for text in PROMPTS])
    flags = ("generate", "--model", tmp_path, "--max-tokens", 40, "--stop", "e", "--seed", 3)
    flags += ("--top-k", 5)
    alone = [propane.json(*flags, "--prompt", text) for text in PROMPTS]
    assert len({len(row["ids"]) for row in alone}) > 1
    batched = propane.json(*flags, "--prompts", rows, "--batch-size", 3)["results"]
    for key in ("ids", "text", "finish", "device"):
        assert [row[key] for row in batched] == [row[key] for row in alone]
    printed = propane.run(*flags, "--prompts", rows).stdout
    assert printed == "".join(row["text"] + "\n\n" for row in alone)


def test_chats_are_written_by_the_template(propane, tmp_path):
    tokenizer, model = save_chatter(tmp_path, "llama3.jinja")

    def said(role, content):
        return {"role": role, "content": content}

    brief, rude, hello = said("system", "Be brief."), said("system", "Be rude."), said("user", "Hi")
    earlier = [hello, said("assistant", "Yes?"), said("user", "Go on")]
    written = tokenizer.apply_chat_template(
        [rude, hello], add_generation_prompt=True, tokenize=False
    )
    cases = [
        ({"prompt": "Hi"}, [brief, hello]),
        ({"prompt": "Hi", "completion": "Not this"}, [brief, hello]),
        ({"prompt": "Hi", "label": 0, "answer": [4], "chosen": "No"}, [brief, hello]),
        ({"prompt": written, "completion": "Not this"}, [rude, hello]),
        ({"prompt": "Go on", "messages": earlier, "answer": 4}, [brief, *earlier]),
        ({"system": "Be rude.", "prompt": "Hi"}, [rude, hello]),
        ({"messages": earlier}, [brief, *earlier]),
        ({"messages": [rude, *earlier, said("assistant", "Not this")]}, [rude, *earlier]),
    ]
    rows = write_rows(tmp_path / "rows.jsonl", [row for row, _ in cases])
    flags = ("generate", "--model", tmp_path, "--chat", "--system", "Be brief.", *GREEDY)
    flags += ("--max-tokens", 6)
    results = propane.json(*flags, "--prompts", rows)["results"]
    for row, (_, messages) in zip(results, cases, strict=True):
        want = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
        assert row["prompt_ids"] == want["input_ids"]
        assert row["ids"] == greedy(model, row["prompt_ids"], 6)
    assert propane.run(*flags, "--prompt", "Hi").stdout == results[0]["text"] + "\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", "prompt\nYes, you\nNo\n"),
        ("rows.csv", "My prompts\n\nId;Prompt;Output\r\n1;Yes, you;a\r\n;\r\n2;No;\r\n"),
        ("rows.TXT", "Yes, you\r\n \r\nNo"),
        ("rows.jsonl", '{"text": "Yes, you"}\n{"prompt": "No", "text": "No more"}'),
    ],
)
def test_a_file_needs_only_its_prompts(propane, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    flags = ("--model", "tiny", "--prompts", tmp_path / name, "--max-tokens", 1)
    results = propane.json("generate", *flags)["results"]
    assert [bytes(row["prompt_ids"]) for row in results] == [b"Yes, you", b"No"]


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        ([], (), "has no rows"),
        ([{"prompt": "a"}, {"title": "b"}], (), 'rows.jsonl:2: has "title", and needs "prompt"'),
        ([{"prompt": "a"}, {"prompt": "b" * 5000}], (), "rows.jsonl:2: has 5000 tokens"),
        ([{"messages": [{"role": "user", "content": "a"}]}], (), "has no chat template"),
        ([{"prompt": "Shorten:", "text": "An article"}], (), 'which its "text" does not hold'),
        ([{"prompt": "a"}], ("--chat",), "has no chat template"),
        ([{"prompt": "a"}], ("--system", "b"), "add --chat"),
        ([{"prompt": "a"}], ("--prompt", "b"), "only one of the two"),
    ],
)
def test_a_bad_row_is_refused_before_any_is_answered(propane, tmp_path, rows, flags, said):
    path = write_rows(tmp_path / "rows.jsonl", rows)
    done = propane.run("generate", "--model", "tiny", "--prompts", path, *flags, status=2)
    assert said in done.stderr
    assert done.stdout == ""


def test_ctrl_c_prints_the_rows_that_are_done(propane, tmp_path):
    random_model("llama2", eos_token_id=None).save_pretrained(tmp_path)
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "a"}] * 50_000)
    flags = ("--model", tmp_path, "--prompts", rows, "--json", *BYTES, *GREEDY)
    command = [propane.path, "generate", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert any(b"rows.jsonl:1, and perhaps other rows, fills" in line for line in child.stderr)
        child.send_signal(signal.SIGINT)
        first, *_, last = json.load(child.stdout)["results"]
    assert (child.returncode, len(first["ids"]), last) == (130, POSITIONS - 1, None)
