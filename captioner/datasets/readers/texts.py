"""Captions that have no photos: one a line, or a table of ids and captions."""

import bz2
import gzip
import logging
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from captioner import files
from captioner.config import MAX_CHARACTERS
from captioner.datasets.dataset import Hints, Photo
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import TITLE_ROWS, CaptionFile, naming, unfenced
from captioner.datasets.readers.columns import Table, is_photo
from captioner.datasets.readers.delimited import SEPARATORS, cells_of, table_under
from captioner.errors import CaptionerError, cause
from captioner.words.splitting import folded_words, has_words

log = logging.getLogger(__name__)

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
HEADER = ["id", "caption"]  # of a file that has none
_SCENE = re.compile(r"(scene|key|uu?id|number|no)(id)?")  # besides the names of a photo's column
_NUMBERED = re.compile(r"[!-~]*\d[!-~]*")  # in ASCII, as a Chinese caption has no spaces either

Row = tuple[str, str, str]  # a place such as "line 7", an id or "", and a caption


class Scene(NamedTuple):
    """The captions that share an id, and so describe one photo."""

    id: str  # or "", for a caption alone on its line
    captions: list[str]


def read_texts(paths: Sequence[Path]) -> list[Scene]:
    return [scene for path in paths for scene in _scenes(path)]


class _File(CaptionFile):
    @cached_property
    def text(self) -> str:
        if not (opener := OPENERS.get(self.path.suffix.lower())):
            return super().text
        try:
            with opener(self.path) as stream:
                return unfenced(files.read_stream(stream, self.path))
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise CaptionerError(f"{self.path}: {cause(error)}") from None


def _scenes(path: Path) -> list[Scene]:
    scenes: dict[str | int, Scene] = {}
    with naming(path):
        for number, (place, scene_id, caption) in enumerate(_rows(_File(path))):
            if len(caption) > MAX_CHARACTERS:
                raise CaptionerError(f"{place} is past {MAX_CHARACTERS:,} characters")
            if has_words(caption):
                scene_id = _plain_id(scene_id)
                scenes.setdefault(scene_id or number, Scene(scene_id, [])).captions.append(caption)
        if not scenes:
            raise CaptionerError("holds no captions")
    return [*scenes.values()]


def _rows(file: CaptionFile) -> Iterator[Row]:
    suffixes = {suffix.lower() for suffix in file.path.suffixes}
    if file.json:
        return _cells(tables.from_records(file.records))
    if suffixes & {".json", ".jsonl"}:
        raise CaptionerError('holds no JSON objects, such as {"id": 1, "caption": "A dog"}')
    lines = enumerate(file.text.split("\n", TITLE_ROWS)[:TITLE_ROWS], 1)
    top = {number: line for number, line in lines if line.strip(SEPARATORS + " ")}
    for number, line in top.items():
        for separator in SEPARATORS:
            if _is_header(line, separator, number == min(top)):
                return _under(cells_of(line, separator), file.text, separator, number)
    if separator_of_ids := _separator(top):
        return _under(HEADER, file.text, separator_of_ids, 0)
    if ".csv" in suffixes and "\t" not in file.text:
        if len(top) > 1 and all(re.match(r'[^",;]+[,;]\S', line) for line in top.values()):
            raise CaptionerError("has several columns, but no header calls one `caption`")
        return _under(HEADER[1:], file.text, "\t", 0)
    tabbed = [number for number, line in top.items() if "\t" in line]
    if 1 < len(tabbed) < len(top) and [*top][-len(tabbed) :] == tabbed:
        log.warning("%s: what stands above line %d is taken for a title", file.path, tabbed[0])
        return islice(_lines(file.text), tabbed[0] - 1, None)
    return _lines(file.text)


def _separator(top: dict[int, str]) -> str | None:
    """Of a table with no header, from its first lines by number. Plain lines have none."""
    lines = top.values()
    if any("\t" in line for line in lines):
        quoted = any(re.search(r'(^|\t)"', line) for line in lines)
        return "\t" if quoted and max(len(cells_of(line, "\t")) for line in lines) == 2 else None
    for separator in SEPARATORS:
        without = [number for number, line in top.items() if not _has_id(line, separator)]
        if 2 * len(without) < len(top):
            if without:
                raise CaptionerError(
                    f"line {without[0]} has no id, though most lines have; "
                    f"put the header id{separator}caption above the captions"
                )
            return separator
    return None


def _lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        *ids, caption = (field.strip() for field in line.rstrip().split("\t"))
        if len(ids) > 1:
            raise CaptionerError(f"line {number} is neither a caption nor id<TAB>caption")
        if ids or "\t" not in line or not _is_id(caption):  # or it is an id with no caption
            yield f"line {number}", "".join(ids), caption


def _under(header: list[str], text: str, separator: str, skip: int) -> Iterator[Row]:
    """The rows below a header. A column that is alone has no separator to split its captions."""
    separator = separator if len(header) > 1 else "\t"
    table = table_under(text, separator, header, skip, Hints(), exists=_is_id)
    for place, scene_id, caption in _cells(table):
        alone = separator == "\t" and not caption and not _is_id(scene_id)
        yield (place, "", scene_id) if alone else (place, scene_id, caption)


def _cells(table: Table) -> Iterator[Row]:
    captions, ids = columns.of_captions(table.header, Hints()), _id_columns(table.header)
    names = [table.header[i] for i in captions]
    if len({columns.plain(name).rstrip("0123456789") for name in names}) != 1:
        listed = ", ".join(repr(name[:30]) for name in table.header[:12])
        raise CaptionerError(f"cannot tell which of {listed} has the captions; name it `caption`")
    if not ids and captions == [1] and len(table.header) == 2:
        ids = [0]
    for place, cells in table.rows:
        scene_id = str(cells[ids[0]]) if ids else ""
        texts = [text for i in captions for text in columns.texts(cells[i])]
        yield from ((place, scene_id, text) for text in texts or [""])


def _id_columns(header: list[str]) -> list[int]:
    """The likeliest first: beside `image_id`, `id` only numbers the captions."""
    names = [*map(columns.plain, header)]
    likely = columns.of_photos(header, Hints())
    likely += [i for i, name in enumerate(names) if _SCENE.fullmatch(name)]
    return sorted(likely, key=lambda i: names[i] == "id")


def _is_header(line: str, separator: str, is_first: bool) -> bool:
    """A caption may be "a sign, text". So a header has to name the ids, or else look like one."""
    cells = cells_of(line, separator)
    terse = is_first and (separator == "\t" or not any(" " in cell for cell in cells))
    return bool(columns.of_captions(cells, Hints()) and (terse or _id_columns(cells)))


def _has_id(line: str, separator: str) -> bool:
    first, *rest = cells_of(line, separator)
    return bool(rest) and _is_id(first) and not re.match(r"\d{1,3},\d{3}\b", line)


def _plain_id(cell: str) -> str:
    """Flickr8k numbers a photo's captions, as `dog.jpg#0`, and a spreadsheet may save 7 as 7.0."""
    number = re.fullmatch(r"(\d+)(\.0+)?", cell)
    return unicodedata.normalize("NFKC", number[1]) if number else re.sub(r"\b#\d+$", "", cell)


def _is_id(cell: str) -> bool:
    return is_photo(cell) or bool(_NUMBERED.fullmatch(cell))


def share_out(
    scenes: Sequence[Scene], train: Sequence[Photo], held_out: Sequence[Photo]
) -> tuple[list[Photo], list[Scene]]:
    """The training photos with the captions that the text adds to them, and the other scenes.

    A scene is a photo's if it has that photo's id or name, and one of its captions. Those of the
    held-out photos are dropped, as is a caption with no id that a held-out photo has.
    """

    def spelt(captions: Sequence[str]) -> dict[tuple[str, ...], str]:
        return {tuple(folded_words(caption)): caption for caption in captions}

    by_id: dict[str, list[Photo]] = {}
    for photo in (*train, *held_out):
        for name in {str(photo.id), photo.path.name, photo.path.stem}:
            by_id.setdefault(name, []).append(photo)
    secret = spelt([caption for photo in held_out for caption in photo.captions])
    grown, rest = {photo.path: photo for photo in train}, []
    for scene in scenes:
        namesakes = by_id.get(scene.id, [])
        spellings = spelt(scene.captions) if namesakes or not scene.id else {}
        owner = next((p for p in namesakes if spellings.keys() & spelt(p.captions).keys()), None)
        if owner and owner.path in grown:
            known = spelt((photo := grown[owner.path]).captions)
            new = (caption for words, caption in spellings.items() if words not in known)
            grown[owner.path] = replace(photo, captions=(*photo.captions, *new))
        elif not owner and (scene.id or not spellings.keys() & secret.keys()):
            rest.append(scene)
    return [*grown.values()], rest
