"""train, evaluate and generate, against the command line."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from program import ROOT, metrics

import propane

SMALL = {"seq_len": 32, "batch_size": 2, "lr": 3e-3, "warmup": 2, "threads": 1}


def as_flags(options):
    flags = []
    for name, value in options.items():
        typed = ",".join(map(str, value)) if isinstance(value, tuple) else value
        for each in typed if isinstance(typed, list) else [typed]:
            flags += ["--" + name.replace("_", "-")] + ([] if each is True else [each])
    return flags


def weights(run):
    return (run / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def trained(model, book, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    propane.train(model, book, out, steps=40, **SMALL)
    return out


@pytest.mark.parametrize(
    "more",
    [
        {"device": "cpu", "no_shuffle": True, "accum": 2, "sample_every": 3, "sample_tokens": 5},
        {"device": "emu", "chip": "m2", "numerics": "wide", "schedule": "constant"},
        {"device": "cpu", "optimizer": "muon", "betas": (0.8, 0.99), "patience": 1},
    ],
    ids=["cpu", "emu", "muon"],
)
def test_trains_as_the_command_does(command, model, book, tmp_path, more):
    options = {**SMALL, "steps": 4, "eval_every": 2, "seed": 5, "weight_decay": 1 / 3, **more}
    steps = []
    result = propane.train(model, book, tmp_path / "py", on_step=steps.append, **options)
    paths = ["--model", model, "--data", book, "--out", tmp_path / "cli"]
    want = command.json("train", *paths, *as_flags(options))

    assert weights(tmp_path / "py") == weights(tmp_path / "cli")
    assert result == propane.TrainResult(4, want["loss"], want["val_loss"], more["device"], False)
    for name in ("initial_val_loss", "best_step", "best_val_loss"):
        assert getattr(result, name) == want[name] is not None
    assert [(step.step, step.steps) for step in steps] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    for step, line in zip(steps, metrics(tmp_path / "cli"), strict=True):
        scalars = step.scalars()
        assert scalars.pop("step_ms") > 0
        assert scalars.pop("tokens_per_s") > 0
        line["learning_rate"] = line["lr"]
        names = ["loss", "learning_rate", "grad_norm", "val_loss", "loss_scale"]
        logged = {name: line[name] for name in names if line.get(name) is not None}
        assert scalars == pytest.approx(logged, rel=1e-11)  # The file has 12 digits of lr.
        assert (step.sample is not None) == ("sample" in line)


def test_trains_an_adapter_and_generates_with_it(command, trained, book, tmp_path):
    out = tmp_path / "lora"
    propane.train(trained, book, out, steps=9, lora_rank=2, lora_targets=["q_proj", "up_proj"],
                  **SMALL)  # fmt: skip
    config = json.loads((out / "adapter/adapter_config.json").read_text())
    assert sorted(config["target_modules"]) == ["q_proj", "up_proj"]
    options = {"adapter": out, "max_tokens": 40, "threads": 1}
    want = command.json("generate", "--model", trained, *as_flags(options))
    assert propane.generate(trained, **options).ids == want["ids"]


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), SystemExit(3), propane.Stop()])
def test_an_exception_in_the_callback_leaves_a_checkpoint(model, book, trained, tmp_path, error):
    def on_step(step):
        if step.step == 7:
            raise error

    arguments = (model, book, tmp_path / "run")
    if isinstance(error, propane.Stop):
        result = propane.train(*arguments, steps=40, on_step=on_step, **SMALL)
        assert (result.steps, result.stopped) == (7, True)
    else:
        with pytest.raises(type(error)) as caught:
            propane.train(*arguments, steps=40, on_step=on_step, **SMALL)
        assert caught.value is error
        assert caught.traceback[-1].name == "on_step"

    rest = []
    propane.train(*arguments, steps=40, resume=True, on_step=rest.append, **SMALL)
    assert rest[0].step == 8
    assert weights(tmp_path / "run") == weights(trained)


def test_evaluates_as_the_command_does(command, trained, book):
    options = {"seq_len": 24, "batch_size": 16, "threads": 1}
    seen = []
    result = propane.evaluate(trained, book, on_progress=lambda *pair: seen.append(pair), **options)
    want = command.json("eval", "--model", trained, "--data", book, *as_flags(options))
    assert result == propane.EvaluateResult(
        want["loss"], want["tokens"], want["device"], want["token_accuracy"], None
    )
    assert result.loss < np.log(256) / 2
    assert [done for done, _ in seen[:3]] == [0, 16, 32]
    with pytest.raises(ZeroDivisionError):
        propane.evaluate(trained, book, on_progress=lambda done, total: total / done, **options)


@pytest.mark.parametrize(
    "more", [{"temperature": 0}, {"top_k": 4, "seed": 3}, {"stop": ["zzz", "r"], "top_p": 0.9}]
)
def test_generates_as_the_command_does(command, trained, more):
    options = {"max_tokens": 80, "threads": 1, **more}
    pieces = []
    result = propane.generate(trained, "café ", on_text=pieces.append, **options)
    want = command.json("generate", "--model", trained, "--prompt", "café ", *as_flags(options))
    assert vars(result) == {name: want[name] for name in vars(result)}
    assert result.finish == ("stop" if "stop" in more else "length")
    assert "".join(pieces) == result.text


def test_stop_ends_a_text_early(trained):
    pieces = []

    def on_text(text):
        pieces.append(text)
        if len(pieces) == 3:
            raise propane.Stop

    result = propane.generate(trained, on_text=on_text, temperature=0, threads=1)
    assert (result.finish, result.text) == ("interrupted", "".join(pieces))
    assert len(pieces) == 3


def test_notices_go_to_the_log(model, caplog):
    propane.generate(model, max_tokens=1, threads=1)
    assert any(r.name == "propane" and "random" in r.getMessage() for r in caplog.records)


def test_takes_numpy_numbers_none_and_any_path(model, book, tmp_path):
    options = {**SMALL, "steps": np.int64(1), "clip": np.float32(0.5), "resume": np.False_}
    out = tmp_path / "naïve = run"
    assert propane.train(str(model), book, out, epochs=None, **options).steps == 1
    assert (out / "model.safetensors").exists()
    with pytest.raises(propane.Error, match="missing"):
        propane.evaluate(model, tmp_path / os.fsdecode(b"missing\xff"))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"steps": 2**70},
        {"lr": float("nan")},
        {"device": "gpu"},
        {"device": "emu", "chip": "m9"},
        {"steps": 1, "epochs": 1},
        {"tokenizer": "./missing"},
    ],
    ids=str,
)
def test_errors_are_the_commands(command, model, book, tmp_path, options):
    out = tmp_path / "run"
    with pytest.raises(propane.Error) as caught:
        propane.train(model, book, out, **options)
    paths = ["--model", model, "--data", book, "--out", out]
    assert (
        f"error: {caught.value}"
        in command.run("train", *paths, *as_flags(options), status=2).stderr
    )
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1.5}, "steps: must be an int, not 1.5"),
        ({"steps": True}, "steps: must be an int"),
        ({"lr": "1e-3"}, "lr: must be a number"),
        ({"resume": "no"}, "resume: must be True or False"),
        ({"device": 0}, "device: must be a str"),
        ({"trace": 3}, "trace: must be a str or a path"),
        ({"lora_targets": [1]}, "lora_targets: must be a str or a list of str"),
        ({"on_step": []}, "on_step: must be a function"),
        ({"batchsize": 1}, "did you mean 'batch_size'?"),
        ({"top_k": 1}, "see propane.TrainOptions"),
    ],
)
def test_refuses_a_wrong_type(model, book, tmp_path, options, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        propane.train(model, book, tmp_path / "run", **options)


def test_a_null_character_does_not_cut_a_path_short(model, book, tmp_path):
    with pytest.raises(ValueError, match=r"out: .* null character"):
        propane.train(model, book, f"{tmp_path}/run\0more")


def test_the_keywords_are_the_commands_flags(command):
    script = ROOT / "scripts/python_keywords.py"
    written = subprocess.check_output([sys.executable, script, command.path], text=True)
    assert written == Path(propane._keywords.__file__).read_text(), "run `make generated`"
