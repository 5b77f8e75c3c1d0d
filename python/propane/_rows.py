"""Hands the library rows from any iterable, as it reads them from a file."""

import datetime
import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import IO, Self

from ._errors import Error, notify
from ._options import flag


def _plain(value: object) -> object:
    """What JSON makes of the other values that data sets hold."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers.
        return value.tolist()
    raise TypeError(f"holds a {type(value).__name__}; convert or remove that column")


def _write(name: str, rows: object, file: IO[bytes]) -> None:
    # A DatasetDict would give the names of its splits.
    if not isinstance(rows, Iterable) or isinstance(rows, Mapping | bytes):
        raise TypeError(
            f"{name}: must be a path or an iterable of rows, such as one split of a data set, "
            f"not a {type(rows).__name__}"
        )
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"{name}[{index}]: must be a dict such as {{'text': ...}}, not {row!r:.80}"
            )
        try:
            line = json.dumps(row, default=_plain)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}[{index}]: {error}") from None
        file.write(line.encode() + b"\n")
    file.flush()


class DataFiles(ExitStack):
    """Turns each argument, a path or rows, into a flag. Messages then name rows by their index.

    Rows go into a file with no name, which the system removes however the process ends.
    """

    def __init__(self, **arguments: object) -> None:
        super().__init__()
        self.flags: list[tuple[str, bytes]] = []
        self._arguments = arguments
        self._links: dict[str, str] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for name, data in self._arguments.items():
                if isinstance(data, str | os.PathLike):
                    self.flags += flag(name, data)
                    continue
                file = stack.enter_context(tempfile.TemporaryFile())
                _write(name, data, file)
                # The link tells the library the format, and gives a run a name to record.
                link = os.path.join(
                    stack.enter_context(tempfile.TemporaryDirectory()), "rows.jsonl"
                )
                os.symlink(f"/dev/fd/{file.fileno()}", link)
                self._links[link] = name
                self.flags += flag(name, link)
            self.push(stack.pop_all())
        self.push(lambda kind, error, traceback: self._reword_error(error))
        return self

    def notify(self, notice: str) -> None:
        notify(self._reword(notice))

    def _reword_error(self, error: BaseException | None) -> None:
        if isinstance(error, Error) and self._links:
            error.args = (self._reword(str(error)),)

    def _reword(self, message: str) -> str:
        for link, name in self._links.items():
            if link in message:
                message = re.sub(r"(?<=rows\.jsonl):(\d+)", lambda m: f"[{int(m[1]) - 1}]", message)
                message = re.sub(r"on line (\d+)", lambda m: f"at index {int(m[1]) - 1}", message)
                message = message.replace(link, name)
        return message
