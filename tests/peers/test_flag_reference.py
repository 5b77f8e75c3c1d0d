"""The manual's reference of flags is that of the program."""

import subprocess
import sys

from program import ROOT


def test_the_reference_is_current(propane):
    script = ROOT / "scripts/flag_reference.py"
    written = subprocess.check_output([sys.executable, script, propane.path], text=True)
    assert "| `--lora-rank N` |" in written
    assert written == (ROOT / "docs/flags.md").read_text(), "run `make generated`"
