"""The errors that a user can cause and mend. Each is one line that names the file and the cause."""

from collections.abc import Iterable
from pathlib import Path


class CaptionerError(Exception):
    """Bad input: a photo, dataset, checkpoint or download that cannot be used."""


class UsageError(CaptionerError):
    """A wrong call: an unknown setting, or a value out of range."""


def cause(error: BaseException) -> str:
    """A library's error as a short phrase, without the errno and path that OSError adds."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.strip().splitlines()[0]


def name_all(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))
