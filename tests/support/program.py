"""The built program, as the Python tests run it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Other people's files, which are not part of the repository.
SHARED = Path(os.environ.get("PROPANE_SHARED", ROOT.parent / "shared"))

FP32 = ("--device", "cpu", "--precision", "fp32")
ONE = ("--threads", 1)


@dataclass(frozen=True)
class Propane:
    """The built program. Arguments may be paths or numbers."""

    path: Path

    def run(self, *args: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        """Fails the test unless the program exits with `status`; None allows any."""
        command = [str(self.path), *map(str, args)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        assert status in (None, result.returncode), f"{' '.join(command)}\n{result.stderr}"
        return result

    def json(self, *args: object, status: int | None = 0) -> Any:
        return json.loads(self.run(*args, "--json", status=status).stdout)


def metrics(run: Path) -> list[Any]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="session")
def propane() -> Propane:
    path = Path(os.environ.get("PROPANE", ROOT / "build/bin/propane")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing; run `make build`, or set PROPANE")
    return Propane(path)
