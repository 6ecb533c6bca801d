"""A file of captions, read and parsed once however many readers look at it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from json import JSONDecoder
from pathlib import Path
from typing import Any

from captioner.datasets.dataset import SPLIT_NAMES, split_named_in
from captioner.errors import CaptionerError, cause
from captioner.files import read_text

TITLE_ROWS = 100  # how far down a table's header may be

_GAP = re.compile(r"(?:\s+|(?:#|//).*|/\*(?s:.*?)\*/)*+")  # white space and comments
_OPENING = re.compile(r"\{|\[\s*[{\]]")
_BELOW_TITLE = re.compile(r'(?:.*\n){1,5}?(?=\{\s*"[^"\n]*"\s*:.*\} *$)', re.MULTILINE)
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_SHARD = re.compile(r".*\.(parquet|tar|tar\.gz|tgz)", re.IGNORECASE)


@dataclass(frozen=True)
class CaptionFile:
    path: Path  # a folder, where the captions lie beside the photos
    within: Path | None = None  # the folder that the user named, if it was found in one

    @cached_property
    def head(self) -> bytes:
        """The first bytes, which tell a binary layout. A pipe keeps them for `text`."""
        if not os.path.isfile(self.path):
            return b""
        try:
            with self.path.open("rb") as file:
                return file.read(512)
        except OSError as error:
            raise CaptionerError(f"{self.path}: {cause(error)}") from None

    @cached_property
    def split(self) -> str | None:
        """As in `train.csv`, `data/train/metadata.jsonl` or `train-00000-of-00008.parquet`."""
        path, shard = self.path, _SHARD.fullmatch(self.path.name)
        splits = [split_named_in(path.name) if shard else SPLIT_NAMES.get(path.stem.lower())]
        if self.within:
            splits += map(split_named_in, reversed(path.relative_to(self.within).parts[:-1]))
        if shard or path.stem.lower() == "metadata":
            splits.append(SPLIT_NAMES.get(path.parent.name.lower()))
        return next(filter(None, splits), None)

    @cached_property
    def text(self) -> str:
        return "" if self.path.is_dir() else unfenced(read_text(self.path))

    @cached_property
    def json(self) -> list[tuple[str, Any]]:
        """One JSON value, or many as in JSON Lines, each with its line. [] for other text."""
        return list(self.decoded(JSONDecoder()))

    def decoded(self, decoder: JSONDecoder) -> Iterator[tuple[str, Any]]:
        text = self.text
        start = _past_gap(text, 0)
        if not _OPENING.match(text, start):
            title = _BELOW_TITLE.match(text, start)
            if not title or "\t" in title[0]:  # with tabs, a cell may hold JSON unquoted
                return
            start = title.end()
        line, counted = 1, 0
        while start < len(text):
            line, counted = line + text.count("\n", counted, start), start
            try:
                value, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                raise CaptionerError(f"not valid JSON ({error})") from None
            yield f"line {line}", value
            start = _past_gap(text, end)

    @cached_property
    def records(self) -> list[tuple[str, Any]]:
        """The lines of JSON Lines, or the items of a JSON list, which may be under `data`."""
        items = self.json[0][1] if len(self.json) == 1 else None
        if isinstance(items, dict) and _is_list_of_objects(items.get("data")):
            items = items["data"]
        if isinstance(items, list):
            return [(f"item {number}", item) for number, item in enumerate(items, 1)]
        return self.json

    @cached_property
    def keys(self) -> list[str]:
        """Those of the first records, which tell one layout of JSON from another."""
        first = (record for _, record in self.records[:TITLE_ROWS] if isinstance(record, dict))
        return list({key: None for record in first for key in record})

    @property
    def index(self) -> dict[str, Any]:
        """The file's one JSON object, if it lists `images` as COCO's and Karpathy's do, or {}."""
        only = self.json[0][1] if len(self.json) == 1 else None
        return only if isinstance(only, dict) and isinstance(only.get("images"), list) else {}


def unfenced(text: str) -> str:
    """Without the code fence that comes along from a README or a chat. Lines keep their numbers."""
    return _FENCE.sub("", text) if _FENCE.match(text.lstrip()) else text


def _past_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _is_list_of_objects(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and isinstance(value[0], dict)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """For a block whose errors are this file's: each then begins with its path, once."""
    try:
        yield
    except CaptionerError as error:
        fault = str(error).removeprefix(f"{path}: ")
        raise type(error)(f"{path}: {fault}") from None


@contextmanager
def expecting(layout: str) -> Iterator[None]:
    """For a block that walks through JSON of a known shape."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else "a value of the wrong type"
        raise CaptionerError(f"{layout} ({detail})") from None
