"""How far long work has come: a bar on a terminal, and a line now and then in a log file."""

import io
import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

LINE_EVERY = 60  # seconds
LINE = "{desc}: {n:,} of {total:,}, {remaining} left{postfix}"


class _Lines(tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # and not a call to wipe the bar
            log.info("%s", self)


def tracked(items: Iterable[Any] | None, name: str, total: int, **options: Any) -> "tqdm[Any]":
    options = {"leave": False} | options
    if sys.stderr and sys.stderr.isatty():
        return tqdm(items, name, total, **options)
    options |= {"delay": LINE_EVERY, "mininterval": LINE_EVERY, "miniters": 1, "leave": False}
    return _Lines(items, name, total, file=io.StringIO(), bar_format=LINE, **options)
