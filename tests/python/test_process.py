"""The package as one part of a process: signals, threads, other libraries and its installation."""

import importlib.metadata
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import pytest
from program import ROOT

import propane

PACKAGE = Path(propane.__file__).parent
SMALL = {"seq_len": 32, "batch_size": 2, "threads": 1}


def run_python(*args, python=sys.executable, **more):
    command = [python, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **more)


def interrupt_from_a_thread(go, number=signal.SIGINT):
    """The thread gets to send its Ctrl-C only if the call in hand has released the GIL."""

    def interrupt():
        go.wait()
        os.kill(os.getpid(), number)

    threading.Thread(target=interrupt, daemon=True).start()


@pytest.fixture
def no_preemption():
    """Threads take turns only where one releases the GIL."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("no_preemption")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_ctrl_c_saves_the_run_and_every_step_is_reported(model, book, tmp_path, precision):
    options = {**SMALL, "threads": 2, "schedule": "constant", "precision": precision}
    go, seen = threading.Event(), []

    def on_step(step):
        seen.append(step.step)
        go.set()

    interrupt_from_a_thread(go)
    with pytest.raises(KeyboardInterrupt):
        propane.train(model, book, tmp_path / "run", steps=5000, on_step=on_step, **options)
    assert json.loads((tmp_path / "run/propane-run.json").read_text())["state"] == "interrupted"

    steps = len(seen) + 2
    propane.train(
        model, book, tmp_path / "run", steps=steps, resume=True, on_step=on_step, **options
    )
    assert seen == list(range(1, steps + 1))
    propane.train(model, book, tmp_path / "whole", steps=steps, **options)
    ours, whole = ((tmp_path / run / "model.safetensors").read_bytes() for run in ["run", "whole"])
    assert ours == whole


@pytest.mark.usefixtures("no_preemption")
def test_ctrl_c_ends_generation_and_evaluation(model, book):
    go, seen = threading.Event(), []

    def note(*values):
        seen.append(values)
        go.set()

    interrupt_from_a_thread(go)
    with pytest.raises(KeyboardInterrupt):
        propane.generate(model, max_tokens=4000, on_text=note, threads=1)
    assert sum(len(text) for (text,) in seen) < 2000

    go.clear()
    interrupt_from_a_thread(go)
    with pytest.raises(KeyboardInterrupt):
        propane.evaluate(model, book, seq_len=2, batch_size=1, on_progress=note, threads=1)
    done, total = seen[-1]
    assert done < total - 1


@pytest.mark.usefixtures("no_preemption")
def test_ctrl_c_during_set_up_leaves_the_folder_as_it_was(model, book, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    propane.train(model, book, tmp_path / "run", steps=1, **SMALL)
    before = contents()
    interrupt = [lambda notice: signal.raise_signal(signal.SIGINT)]
    monkeypatch.setattr(logging.getLogger("propane"), "filters", interrupt)
    with pytest.raises(KeyboardInterrupt):
        propane.train(model, book, tmp_path / "run", steps=2, overwrite=True, **SMALL)
    assert contents() == before


@pytest.mark.usefixtures("no_preemption")
def test_a_handler_that_raises_makes_sigterm_save_too(model, book, tmp_path):
    go, seen = threading.Event(), []

    def on_step(step):
        seen.append(step.step)
        go.set()

    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    interrupt_from_a_thread(go, signal.SIGTERM)
    with pytest.raises(SystemExit):
        propane.train(model, book, tmp_path / "run", steps=5000, on_step=on_step, **SMALL)
    signal.signal(signal.SIGTERM, before)
    steps = len(seen) + 1
    propane.train(model, book, tmp_path / "run", steps=steps, resume=True, on_step=on_step, **SMALL)
    assert seen == list(range(1, steps + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_signals_are_left_as_they_were(model, book, tmp_path):
    script = """
import re, sys, threading, numpy
def signals():
    return re.findall("Sig(?:Blk|Ign|Cgt).*", open("/proc/thread-self/status").read())
threading.Thread().start()  # glibc takes signals of its own for the first thread.
before = signals()
import propane
def on_step(step):
    assert signals() == before
propane.train(*sys.argv[1:], steps=2, seq_len=32, on_step=on_step)
assert signals() == before
"""
    result = run_python("-c", script, model, book, tmp_path / "run")
    assert result.returncode == 0, result.stderr


def test_threads_may_train_at_once(model, book, tmp_path):
    both = threading.Barrier(2, timeout=60)
    results = []

    def train(out, on_step=lambda step: both.wait()):
        results.append(
            propane.train(model, book, tmp_path / out, steps=6, on_step=on_step, **SMALL)
        )

    threads = [threading.Thread(target=train, args=[out]) for out in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    train("alone", None)
    assert results == [results[-1]] * 3


@pytest.mark.parametrize("stuck", [False, True])
def test_exits_cleanly_with_calls_in_daemon_threads(model, book, tmp_path, stuck):
    script = f"""
import sys, threading, propane
begun = threading.Event()
def on_step(step):
    begun.set()
    if {stuck}:
        threading.Event().wait()
def train():
    propane.train(*sys.argv[1:], steps=10**9, seq_len=8, device="cpu", threads=1, on_step=on_step)
def open_engines():
    while True:
        propane.mil.Engine("emu")
for work in [train, open_engines]:
    threading.Thread(target=work, daemon=True).start()
begun.wait()
"""
    result = run_python("-c", script, model, book, tmp_path / "run")
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "run/model.safetensors").exists() != stuck


BESIDE_TORCH = """
import sys
for name in sys.argv[4:]:
    __import__(name)
import propane, torch

torch.set_num_threads(3)
a = torch.arange(96 * 96).reshape(96, 96).remainder(3).bfloat16()
want = (a.double() @ a.double()).bfloat16()
def on_step(step):
    assert torch.equal(a @ a, want)
result = propane.train(*sys.argv[1:4], steps=3, seq_len=32, threads=2, on_step=on_step)
assert torch.get_num_threads() == 3

T = "tensor<fp16, [96, 96]>"
text = f"program(1.3) {{ func main<ios18>({T} x) {{ {T} y = add(x = x, y = x); }} -> (y); }}"
y = propane.mil.Engine("emu").compile(text).run(x=a.half())["y"]
assert torch.equal(torch.from_numpy(y), 2 * a.half())
print(result.loss)
"""


@pytest.mark.parametrize("order", [["torch", "propane"], ["propane", "torch"]], ids="-".join)
def test_shares_a_process_with_pytorch(model, book, tmp_path, order):
    peers = Path(os.environ.get("PEERS", Path.home() / ".cache/propane/peers"))
    (tmp_path / "propane").symlink_to(PACKAGE)
    arguments = [model, book, tmp_path / "run", *order]
    result = run_python("-c", BESIDE_TORCH, *arguments, python=peers / "bin/python", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    alone = propane.train(model, book, tmp_path / "alone", steps=3, seq_len=32, threads=2)
    assert float(result.stdout) == alone.loss


def test_the_example_trains(book, tmp_path):
    example = ROOT / "examples/python/train_and_generate.py"
    result = run_python(example, book, tmp_path / "run", "--steps", 3)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("step 3/3: loss ")


def test_there_is_one_version(command):
    version = re.search(r"project\(propane VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert propane.__version__ == importlib.metadata.version("propane-ane") == version
    assert version in command.run("--version").stdout.split()


def test_the_package_is_typed_and_holds_nothing_else():
    assert not PACKAGE.is_relative_to(ROOT)
    files = [
        path for path in importlib.metadata.files("propane-ane") if ".dist-info" not in str(path)
    ]
    assert {"py.typed", "_core.pyi"} <= {path.name for path in files}
    programs = {path.name for path in files if path.parts[0] != "propane"}
    assert programs - {"propane-gpu.so"} == {"propane"}  # A build that finds ggml has that module.


def test_names_a_library_that_is_missing(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "propane", ignore=shutil.ignore_patterns("libpropane*"))
    result = run_python("-c", "import propane", cwd=tmp_path)
    assert re.search(r"ImportError: propane cannot load .*libpropane", result.stderr)


def test_a_failed_build_recommends_the_packages_that_we_build_with():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    advice = project["tool"]["scikit-build"]["messages"]["after-failure"]
    setup = (ROOT / "scripts/setup.sh").read_text().split()
    lists = re.findall(r"(?:apt-get|brew) install (.*)", advice.replace("\\\n", ""))
    assert len(lists) == 2
    assert set(" ".join(lists).split()) <= set(setup)
