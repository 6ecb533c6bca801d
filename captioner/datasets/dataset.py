"""What every reader gives: photos with their captions as written, in splits, and what is wrong."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import NamedTuple

from captioner.datasets.shards import Packed

SPLITS = ("train", "val", "test")
WHOLE = "all"  # in place of a split
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),  # as Hugging Face has it
}


class Notes(NamedTuple):
    """What a table may say of a photo, beside its captions."""

    kind: str = ""
    tags: tuple[str, ...] = ()
    styles: tuple[tuple[str, str], ...] = ()  # captions, each with its style

    def joined(self, other: "Notes") -> "Notes":
        tags = tuple(dict.fromkeys(self.tags + other.tags))
        return Notes(self.kind or other.kind, tags, self.styles + other.styles)


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path  # in a shard, the shard's path and then the photo's name
    captions: tuple[str, ...]
    split: str
    id: int | str  # what COCO's results format calls it
    packed: Packed | None = None
    notes: Notes = Notes()

    def by_style(self) -> defaultdict[str, list[str]]:
        """The captions of each style, and of "". The first style to be given for one holds."""
        styles, captions = dict(reversed(self.notes.styles)), defaultdict(list)
        for caption in self.captions:
            captions[styles.get(caption, "")].append(caption)
        return captions

    def styled(self, style: str) -> "Photo":
        """With this style for the captions that have none."""
        notes = Notes(styles=tuple((caption, style) for caption in self.captions))
        return replace(self, notes=self.notes.joined(notes)) if style else self


class Problem(NamedTuple):
    kind: str  # shard, row, caption, missing, unreadable, duplicate or leaked
    message: str  # names the file and the cause


@dataclass
class Dataset:
    formats: list[str] = field(default_factory=list)
    photos: list[Photo] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    repeats: int = 0  # rows of shards that the checks joined to an earlier row of their photo
    notes: dict[Path, Notes] = field(default_factory=dict)  # a table's, until it has its photos

    def split(self, name: str) -> list[Photo]:
        return [photo for photo in self.photos if name in (photo.split, WHOLE)]

    def add(self, other: "Dataset") -> None:
        self.formats += [name for name in other.formats if name not in self.formats]
        self.photos += other.photos
        self.problems += other.problems


@dataclass(frozen=True)
class Hints:
    """What the user has told us about a dataset's layout."""

    images: Path | None = None
    image_column: str | None = None
    caption_column: str | None = None


def tails(path: PurePath) -> list[str]:
    """`1.jpg`, `a/1.jpg`, `photos/a/1.jpg` and so on."""
    return ["/".join(path.parts[first:]) for first in reversed(range(len(path.parts)))]


def split_named_in(name: str) -> str | None:
    """As in `val2017`, `test_2016_flickr` or `train-00000-of-00008`. `eval_val` is val."""
    words = sorted(re.findall(r"[^\W\d_]+", name.lower()), key=lambda word: word.startswith("eval"))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def split_by_name(path: Path) -> str:
    """A split for a photo that was given none: 3/4 train, 1/8 val, 1/8 test, as in Flickr8k.

    It follows from the file's name alone, so adding photos moves no other photo.
    """
    name = os.fsencode(unicodedata.normalize("NFC", path.name))
    return {0: "val", 1: "test"}.get(hashlib.sha256(name).digest()[0] % 8, "train")
