"""Ends the calls of daemon threads before the interpreter does, which would abort the process."""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A callback may wait on a thread that has ended, so it is not waited for beyond this.
_CALLBACK_GRACE_S = 1.0

_calls: list[int] = []  # A thread for each call under way, and for each callback.
_callbacks: list[int] = []
_closer: int | None = None


@contextmanager
def _entered(threads: list[int]) -> Iterator[None]:
    thread = threading.get_ident()
    threads.append(thread)
    try:
        if _closer not in (None, thread):
            raise SystemExit  # It ends a thread quietly, and training saves first.
        yield
    finally:
        threads.remove(thread)


@contextmanager
def native_call() -> Iterator[None]:
    """Around, or as a decorator of, whatever releases the GIL in the library."""
    with _entered(_calls):
        yield


@contextmanager
def user_callback() -> Iterator[None]:
    with _entered(_callbacks):
        yield


@atexit.register
def _wait_for_calls() -> None:
    global _closer
    _closer = threading.get_ident()
    deadline = time.monotonic() + _CALLBACK_GRACE_S
    while len(_calls) > (len(_callbacks) if time.monotonic() > deadline else 0):
        time.sleep(0.01)


# The threads that these count do not exist in a child.
os.register_at_fork(after_in_child=lambda: atexit.unregister(_wait_for_calls))
