"""llama.cpp's programs, run on a GGUF file."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class LlamaCpp:
    folder: Path

    def _run(self, program: str, *args: object, stdin: str = "") -> tuple[str, str]:
        command = [str(self.folder / program), *map(str, args)]
        result = subprocess.run(
            command, input=stdin.encode(), capture_output=True, timeout=600, check=False
        )
        assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
        return result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")

    def run(self, program: str, *args: object, stdin: str = "") -> str:
        return self._run(program, *args, stdin=stdin)[0]

    def log(self, program: str, *args: object) -> str:
        return self._run(program, *args)[1]

    def greedy(self, gguf: Path, prompt: str, tokens: int) -> str:
        """The text that follows `prompt`, without the white space at its end."""
        return self.run(
            "llama-completion",
            *("--model", gguf, "--prompt", prompt, "--n-predict", tokens, "--temp", 0),
            *("--ctx-size", 256, "--threads", 1, "--no-warmup", "--no-escape", "--offline"),
            *("--no-conversation", "--no-display-prompt"),
        ).rstrip()

    def last_logits(self, gguf: Path, prompt: str) -> Any:
        """Of the token that would follow `prompt`."""
        folder = gguf.with_suffix(".logits")
        self.run(
            "llama-debug",
            *("--model", gguf, "--prompt", prompt, "--save-logits", "--logits-output-dir", folder),
            *("--ctx-size", 256, "--threads", 1, "--no-warmup", "--no-escape", "--offline"),
        )
        return np.fromfile(folder / f"llamacpp-{gguf.stem}.bin", "<f4")

    def tokenize(self, gguf: Path, text: str) -> list[int]:
        """With no BOS."""
        flags = ("--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable")
        return json.loads(self.run("llama-tokenize", "--model", gguf, *flags, stdin=text))
