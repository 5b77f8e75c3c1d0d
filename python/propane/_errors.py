"""The package's exceptions and notices."""

import logging

notify = logging.getLogger("propane").warning


class Error(Exception):
    """A failure that the command would report, in the same words: its cause and its remedy."""

    __module__ = "propane"


class DeviceError(Error):
    """The engine refused a program, or failed."""

    __module__ = "propane"


class Stop(Exception):
    """Raise it from a callback to end `train` or `generate` early, and still get the result."""

    __module__ = "propane"
