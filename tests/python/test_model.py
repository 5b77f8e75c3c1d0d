"""A Model that is loaded once, and rows from iterables."""

import datetime
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import propane

TEMPLATE = (
    "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}</>{% endfor %}"
    "{% if add_generation_prompt %}<a>{% endif %}"
)
COLOURS = {"sky": "blue", "grass": "green", "snow": "white", "café": "brown"}
ROWS = [{"prompt": thing, "completion": colour} for thing, colour in COLOURS.items()]
SMALL = {"batch_size": 4, "lr": 5e-3, "warmup": 2, "val_fraction": 0, "threads": 1}


def weights(run):
    return (run / "model.safetensors").read_bytes()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def chatter(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chatter")
    (folder / "chat.jinja").write_text(TEMPLATE)
    options = {"chat_template": folder / "chat.jinja", "mask_prompt": True, "steps": 120}
    propane.train(model, ROWS, folder / "run", **options, **SMALL)
    return folder / "run"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder of temporary files, which must be left empty."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_a_model_chats_and_scores_what_it_learned(chatter, device):
    model = propane.Model(chatter, device=device, temperature=0, batch_size=3, threads=1)
    pieces = [[] for _ in COLOURS]
    results = model.generate(iter(COLOURS), chat=True, on_text=lambda i, s: pieces[i].append(s))
    assert [result.text for result in results] == list(COLOURS.values())
    assert ["".join(each) for each in pieces] == list(COLOURS.values())
    assert model.generate([]) == []

    scored = model.evaluate([*ROWS, ROWS[0] | {"completion": "blu"}], generate=True)
    assert (scored.exact_match, scored.device) == (4 / 5, device)
    assert model.evaluate(ROWS, mask_prompt=True).token_accuracy == 1

    streamed = []
    assert model.chat("sky", on_text=streamed.append).text == "".join(streamed) == "blue"
    messages = [{"role": "system", "content": "x", "name": None}, {"role": "user", "content": "y"}]
    assert bytes(model.chat(messages, max_tokens=1).prompt_ids) == b"<s>x</><u>y</><a>"


def test_a_model_with_an_adapter_does_what_the_commands_do(command, chatter, book, tmp_path):
    propane.train(chatter, book, tmp_path / "lora", lora_rank=2, steps=3, seq_len=32, **SMALL)
    model = propane.Model(chatter, adapter=tmp_path / "lora", threads=1)
    both = ("--model", chatter, "--adapter", tmp_path / "lora", "--threads", 1)
    want = command.json("generate", *both, "--prompt", "the", "--seed", 3, "--max-tokens", 20)
    with ThreadPoolExecutor(3) as threads:
        made = list(threads.map(lambda _: model.generate("the", seed=3, max_tokens=20), range(6)))
    assert [result.ids for result in made] == [want["ids"]] * 6
    assert model.evaluate(book).loss == command.json("eval", *both, "--data", book)["loss"]

    theirs = command.json("export", *both, "--format", "gguf", "--out", tmp_path / "cli/m.gguf")
    ours = model.export(tmp_path / "py/m.gguf", "gguf")
    assert [file.name for file in ours] == ["m.gguf", "m.Modelfile"]
    assert [file.read_bytes() for file in ours] == [
        (tmp_path / file).read_bytes() for file in theirs["files"]
    ]


def test_a_model_stops_and_refuses(chatter):
    model = propane.Model(chatter, batch_size=1, threads=1)

    def stop(index, text):
        raise propane.Stop

    results = model.generate(["sky", "snow"], chat=True, temperature=0, on_text=stop)
    assert [(each.text, each.finish) for each in results] == [
        ("b", "interrupted"),
        ("", "interrupted"),
    ]
    with pytest.raises(propane.Error, match="a callback cannot use"):
        model.chat("sky", on_text=model.chat)
    for call in (
        lambda: model.generate("a", device="emu"),
        lambda: model.generate(b"a"),
        lambda: model.generate([1]),
        lambda: model.chat([{"role": "user", "content": "a", "tool_calls": [1]}]),
        lambda: model.chat({"role": "user", "content": "a"}),
    ):
        with pytest.raises(TypeError):
            call()
    assert model.chat("sky", temperature=0).text == "blue"


def test_a_calls_stop_texts_replace_the_models(chatter):
    model = propane.Model(chatter, stop="l", temperature=0, threads=1)
    assert model.chat("sky", stop="e").text == "blu"
    assert model.chat("sky").text == "b"


def test_rows_without_a_system_message_are_scored_with_the_models(chatter, tmp_path):
    told = [row | {"system": "Name it."} for row in ROWS]
    want = propane.evaluate(chatter, told).loss
    assert propane.Model(chatter, system="Name it.").evaluate(ROWS).loss == want

    run = propane.train(chatter, told, tmp_path / "run", val_data=ROWS, steps=2, **SMALL)
    assert run.val_loss == pytest.approx(propane.evaluate(tmp_path / "run", told).loss, rel=1e-3)


def test_rows_validate_as_their_file_does(model, tmp_path):
    held = write_rows(tmp_path / "held.jsonl", ROWS[:1])
    losses = [
        propane.train(model, ROWS[1:], tmp_path / name, val_data=rows, steps=2, **SMALL).val_loss
        for name, rows in [("file", held), ("rows", iter(ROWS[:1]))]
    ]
    want = propane.evaluate(tmp_path / "rows", held).loss
    assert losses[0] == losses[1] == pytest.approx(want, rel=1e-3)


def test_rows_train_and_resume_as_their_file_does(model, tmp_path, temporary):
    options = {**SMALL, "steps": 6}
    propane.train(model, write_rows(tmp_path / "a.jsonl", ROWS), tmp_path / "file", **options)

    def stop(step):
        if step.step == 2:
            raise propane.Stop

    run = tmp_path / "run"
    propane.train(model, iter(ROWS), run, on_step=stop, trace=tmp_path / "trace.json", **options)
    with pytest.raises(propane.Error, match="belongs to another run: --data"):
        propane.train(model, reversed(ROWS), run, resume=True)
    propane.train(model, (dict(row) for row in ROWS), run, resume=True, threads=1)
    assert weights(run) == weights(tmp_path / "file")


def test_rows_may_hold_arrays_and_other_columns(chatter, temporary):
    ids = [5, 6, 7, 8]
    row = {"input_ids": np.array(ids), "id": np.int64(3), "at": datetime.date(2020, 1, 2)}
    row["text"] = float("nan")  # pandas has this for an empty cell.
    assert propane.evaluate(chatter, [row]) == propane.evaluate(chatter, [{"input_ids": ids}])


def test_a_bad_row_is_named_by_its_index(chatter, temporary, caplog):
    for rows, kind, words in [
        ([*ROWS, {"title": "a"}], propane.Error, r"^data\[4\]: has \"title\""),
        ([], propane.Error, "^data: has no rows"),
        ([ROWS[0], "text"], TypeError, r"^data\[1\]: must be a dict"),
        ([{"text": b"a"}], TypeError, r"^data\[0\]: holds a bytes"),
        ({"train": ROWS}, TypeError, "one split of a data set"),
        (({"text": 1 / n} for n in (1, 0)), ZeroDivisionError, "division"),
    ]:
        with pytest.raises(kind, match=words):
            propane.evaluate(chatter, rows)
    propane.evaluate(chatter, [ROWS[0], {"text": ""}])
    assert "data: 1 of 2 rows have no target and are left out, the first at index 1" in caplog.text


def test_a_killed_run_leaves_no_copy_of_its_rows(model, tmp_path):
    script = (
        "import os, sys, propane\n"
        "propane.train(sys.argv[1], [{'text': 'private'}] * 9, sys.argv[2],"
        " on_step=lambda step: os.kill(os.getpid(), 9))"
    )
    command = [sys.executable, "-c", script, model, tmp_path / "run"]
    killed = subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not any(b"private" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


FROM_PARQUET = """
import datasets, propane, sys
datasets.Dataset.from_json("rows.jsonl", cache_dir="cache").to_parquet("rows.parquet")
data = datasets.Dataset.from_parquet("rows.parquet", cache_dir="cache")
propane.train(sys.argv[1], data, "run", steps=2, threads=1)
model = propane.Model(sys.argv[1], threads=1)
for form in (data, data.with_format("numpy"), data.to_iterable_dataset()):
    print(model.evaluate(form, generate=True).exact_match)
"""


def test_a_data_set_from_parquet(chatter, tmp_path):
    said = [{"role": "user", "content": "sky"}, {"role": "assistant", "content": "blue"}]
    rows = [{"messages": said}, {"messages": [said[0] | {"name": "Ann"}, said[1]]}]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    propane.train(chatter, data, tmp_path / "file", steps=2, threads=1)

    peers = Path(os.environ.get("PEERS", Path.home() / ".cache/propane/peers"))
    (tmp_path / "propane").symlink_to(Path(propane.__file__).parent)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [peers / "bin/python", "-c", FROM_PARQUET, chatter]
    printed = subprocess.check_output(command, cwd=tmp_path, env=offline, text=True)
    assert printed.split() == ["1.0"] * 3
    assert weights(tmp_path / "run") == weights(tmp_path / "file")
