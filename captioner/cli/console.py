"""The terminal: results on standard output, all else on standard error, one line each."""

import argparse
import io
import logging
import re
import sys
from typing import Any, NoReturn

from tqdm import tqdm

from captioner.errors import UsageError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a file's name cannot command the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(level + printable(record.getMessage()), file=sys.stderr)  # above any bar


def start_logging() -> None:
    log = logging.getLogger("captioner")
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    logging.getLogger("huggingface_hub").addFilter(lambda record: False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe or a file gets UTF-8, which Windows would not choose by itself.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
