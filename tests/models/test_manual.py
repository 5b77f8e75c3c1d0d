"""The commands of the README, the tutorial and the demo run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from program import ROOT


def run_in_clone(propane, folder: Path, script: str) -> str:
    """Returns the standard output. The clone has the sample task, and the program as if built."""
    for name in ("examples", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").mkdir()
    (folder / "build/bin").symlink_to(propane.path.parent)
    # A command that fails in the background, or before a pipe, shows in the output.
    done = subprocess.run(
        ["bash", "-e", "-c", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + script],
        cwd=folder,
        env=os.environ | {"PWD": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def commands_of(page: str) -> str:
    """Leaves out `make`, which has run already."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return re.sub(r"^make .*", "", "".join(blocks), flags=re.MULTILINE)


def right_replies(output: str) -> list[int]:
    return [int(count) for count in re.findall(r"exact match .*, (\d+) of 40 replies", output)]


@pytest.mark.usefixtures("smollm2")
class TestManual:
    def test_the_readme(self, propane, tmp_path):
        output = run_in_clone(propane, tmp_path, commands_of("README.md"))
        assert right_replies(output)[0] >= 30
        assert (tmp_path / "runs/mine.gguf").is_file()

    def test_the_tutorial(self, propane, tmp_path):
        output = run_in_clone(propane, tmp_path, commands_of("docs/tutorial.md"))
        before, after = right_replies(output)
        assert before == 0
        assert after >= 30
        for shown in ("⟦billing<|im_end|>", "\nshipping\n", '"content": "billing"'):
            assert shown in output

    def test_the_demo(self, propane, tmp_path):
        output = run_in_clone(propane, tmp_path, "scripts/demo.sh build/bin/propane build/demo")
        before, after = right_replies(output)
        assert before == 0
        assert after >= 30
        assert "\nshipping\n" in output
