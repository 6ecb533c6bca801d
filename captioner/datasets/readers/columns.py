"""A table, and telling which of its columns hold the photo, the captions and the split."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from captioner.config import MAX_CHARACTERS
from captioner.datasets.dataset import SPLIT_NAMES, Hints, Notes
from captioner.errors import CaptionerError, UsageError
from captioner.photos.finding import SUFFIXES

_PHOTO = re.compile(r"(image|img|photo|picture|file)s?(file)?(name|path|id)?|(name|path|id)")
_CAPTION = re.compile(
    r"(image|photo)?(caption|text|comment|description|sentence|alt|alttext)s?(\d*)"
)
_SPLIT = re.compile(r"split|set|subset")
_NOTES = ("style", "kind", "tags")

Cell = str | list[str]  # JSON may give a photo's captions as a list


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[str, Sequence[Cell]]]  # each with its place, such as "line 7"


class Columns(NamedTuple):
    photos: list[int]  # the candidates: the cells under them decide
    captions: list[int]
    split: int | None


def plain(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def plain_header(hints: Hints) -> list[str]:
    """For rows of a photo and a caption that come with none."""
    return [hints.image_column or "image", hints.caption_column or "caption"]


def is_photo(cell: str) -> bool:
    """Flickr8k's token file numbers a photo's captions: `dog.jpg#0`."""
    return re.sub(r"#\d+$", "", cell).lower().endswith(SUFFIXES)


def unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return re.sub(r"^'(?=\s*[=+@-])", "", cell) if "'" in cell else cell


def candidates(header: Sequence[str], hints: Hints) -> Columns | None:
    """None if this row cannot be the header."""
    photos = of_photos(header, hints)
    captions = [i for i in of_captions(header, hints) if i not in photos]
    return Columns(photos, captions, of_split(header)) if photos and captions else None


def of_photos(header: Sequence[str], hints: Hints) -> list[int]:
    return _matching(header, hints.image_column, _PHOTO)


def of_captions(header: Sequence[str], hints: Hints) -> list[int]:
    return _matching(header, hints.caption_column, _CAPTION)


def of_split(header: Sequence[str]) -> int | None:
    return next(iter(_matching(header, None, _SPLIT)), None)


def of_notes(header: Sequence[str]) -> dict[str, int]:
    return {plain(name): i for i, name in enumerate(header) if plain(name) in _NOTES}


def notes(cells: Mapping[str, Any], captions: Sequence[str]) -> Notes:
    """From a row's cells under `of_notes`. Tags are a list, or parted by commas or semicolons."""
    style, kind, tags = (",".join(texts(cells.get(name))).lower() for name in _NOTES)
    tidy_tags = (" ".join(tag.split()) for tag in re.split("[,;]", tags))
    styles = tuple((caption, style) for caption in captions if style)
    return Notes(kind, tuple(filter(None, tidy_tags)), styles)


def _matching(header: Sequence[str], chosen: str | None, usual: re.Pattern[str]) -> list[int]:
    pattern = re.compile(re.escape(plain(chosen))) if chosen else usual
    return [i for i, name in enumerate(header) if pattern.fullmatch(plain(name))]


def texts(cell: Any) -> list[str]:
    """The captions in a cell: a text, an object such as {"raw": …}, or a list of either."""
    entries = cell if isinstance(cell, list) else [cell]
    unwrapped = (_text_in(entry) if isinstance(entry, dict) else entry for entry in entries)
    return [text.strip() for text in unwrapped if isinstance(text, str) and text.strip()]


def clipped(captions: Iterable[str]) -> tuple[str, ...]:
    """Compression can hide long or repeated texts. Enough is kept for the checks to refuse one."""
    return tuple(sys.intern(text[: MAX_CHARACTERS + 1]) for text in captions)


def _text_in(entry: dict[str, Any]) -> Any:
    return entry.get("raw") or entry.get("caption") or entry.get("text")


def split_in(cell: str, place: str) -> str | None:
    if cell and cell.lower() not in SPLIT_NAMES:
        raise CaptionerError(f"{place}: the split {cell[:30]!r} is not train, val or test")
    return SPLIT_NAMES.get(cell.lower())


def refuse_rival_captions(names: Sequence[str]) -> None:
    """`caption 1` and `caption 2` are all captions; `caption` and `description` are a choice."""
    if len({plain(name).rstrip("0123456789") for name in names}) > 1:
        raise ambiguous(names, "captions", "--caption-column")


def ambiguous(names: Sequence[str], what: str, flag: str) -> UsageError:
    listed = " and ".join(map(repr, names))
    return UsageError(f"the columns {listed} could each hold the {what}; choose with {flag} NAME")


def not_found(header: Sequence[str]) -> UsageError:
    listed = ", ".join(repr(name[:30]) for name in header[:12])
    return UsageError(
        f"cannot tell the photo and caption columns among {listed}; "
        "name them with --image-column and --caption-column"
    )
