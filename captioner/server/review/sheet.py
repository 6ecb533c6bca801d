"""Reading back the CSV that `captioner caption` wrote, even after a spreadsheet has saved it."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from captioner.datasets.readers.columns import plain, unguarded
from captioner.datasets.readers.locating import Locator
from captioner.errors import CaptionerError
from captioner.files import read_text
from captioner.formats.job_note import read_ledger
from captioner.formats.note import Fingerprint
from captioner.outputs.rows import name_key
from captioner.words.splitting import split_words

SAMPLE = 50  # photos that decide which folder their names start from
TITLE_LINES = 10  # how far down the header may be


class Row(NamedTuple):
    name: str  # as the file has it
    photo: str  # its absolute path
    captions: list[str]  # best first
    confidence: float | None
    truncated: bool
    error: str


class Known(NamedTuple):
    """Which photo a name has meant, to the job that captioned it or to a decision."""

    path: str
    file: Fingerprint | None

    def may_be(self, path: str | Path) -> bool:
        """With no fingerprint to go by, a photo is taken to move only with its whole folder."""
        if self.file:
            return self.file.fits(path)
        return self.path == str(path) or not os.path.isdir(os.path.dirname(self.path))


def read_table(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The columns' plain names, and each row's cells under those names."""
    lines = io.StringIO(read_text(path))
    header, separator, skipped = _header(path, lines)
    reader, rows = csv.reader(lines, delimiter=separator, strict=True), []
    try:
        for cells in filter(any, reader):
            if any(cells[len(header) :]):
                raise csv.Error("more cells than the header has")
            cells = [*map(unguarded, cells)]
            row = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
            is_header = row["image"].lstrip("\ufeff") == "image"  # joined files repeat it
            if not is_header:
                rows.append(row)
    except csv.Error as error:
        line = skipped + reader.line_num
        raise CaptionerError(f"{path}: line {line} is not valid CSV ({error})") from None
    return header, rows


def _header(path: Path, lines: Iterable[str]) -> tuple[list[str], str, int]:
    """With its separator and its line's number. Some spreadsheets put a title above it."""
    for number, line in enumerate(islice(lines, TITLE_LINES), 1):
        for separator in ",;\t":
            header = [*map(plain, line.split(separator))]
            if "image" in header and "caption" in header:
                return header, separator, number
    raise CaptionerError(f"{path}: not a CSV with the columns image and caption")


def read_rows(
    path: Path, images: Path | None, earlier: Sequence[str], known: Mapping[str, Known]
) -> tuple[list[Row], Path]:
    """One row for each photo, least confident first, and the folder that their names start from.

    `earlier` has the folders that they are known to have started from. `known` is by `name_key`.
    """
    header, records = read_table(path)
    if not (records := [record for record in records if record["image"]]):
        raise CaptionerError(f"{path}: lists no photos")
    folder = images.resolve() if images else _likeliest_folder(path, records, earlier, known)
    locator, real = Locator(folder, images and folder), cache(os.path.realpath)
    beams = [column for column in header if re.fullmatch(r"caption\d*", column)]

    ledger = read_ledger(path).values()
    rated = {(name_key(entry.image), entry.caption): entry.confidence for entry in ledger}
    listed = {os.path.join(folder, record["image"]) for record in records}

    def locate(name: str) -> str:
        """A photo that has gone is not to be mistaken for another of its name."""
        if os.path.isfile(direct := os.path.join(folder, name)):
            return direct
        located = str(locator.find(name))
        if (was := known.get(name_key(name))) and not was.may_be(located):
            return was.path
        return direct if located in listed else located

    rows: dict[str, Row] = {}
    for record in records:
        parent, file = os.path.split(locate(record["image"]))
        photo, captions = os.path.join(real(parent), file), [record[beam].strip() for beam in beams]
        if twin := rows.get(photo):  # listed twice, as in files that were joined
            captions = twin.captions + captions
        captions = [*filter(None, dict.fromkeys(captions))]
        if twin and twin.captions:
            rows[photo] = twin._replace(captions=captions)
        else:
            cut, error = record.get("truncated", "").lower(), record.get("error", "")
            in_ledger = rated.get((name_key(record["image"]), record["caption"].strip()))
            score = _confidence(record, in_ledger)
            rows[photo] = Row(record["image"], photo, captions, score, cut in ("true", "1"), error)
    if not any(map(os.path.isfile, rows)):
        raise CaptionerError(
            f"{path}: found none of its photos, such as {records[0]['image']}; "
            "name their folder with --images"
        )
    return sorted(rows.values(), key=_rank), folder


def _likeliest_folder(
    path: Path,
    records: Sequence[dict[str, str]],
    earlier: Sequence[str],
    known: Mapping[str, Known],
) -> Path:
    """The names start from wherever `captioner caption` ran, which may since have moved."""
    names = [record["image"] for record in records]
    sample = names[:: math.ceil(len(names) / SAMPLE)]
    witnesses = [*islice((name for name in names if name_key(name) in known), SAMPLE)]
    beside, *above = path.resolve().parents

    def merit(folder: Path) -> tuple[bool, bool, int, int]:
        find, is_earlier = Locator(folder, None).find, str(folder) in earlier
        present = [(known[name_key(name)], find(name)) for name in witnesses]
        same = [was.may_be(now) for was, now in present if os.path.isfile(now)]
        hits = sum(map(os.path.isfile, map(find, sample)))
        if is_earlier:  # its photos may have been replaced, or have gone
            return bool(hits), True, sum(same), hits
        # Elsewhere, the names alone prove nothing: every camera has an IMG_0001.JPG.
        is_proven = any(same) and all(same)
        return bool(hits) and (any(same) or not same), is_proven, sum(same), hits

    return max([beside, *map(Path, earlier), Path.cwd(), *above], key=merit)


def _rank(row: Row) -> tuple[bool, float]:
    """Captions without a score come after those with one, and photos without a caption last."""
    return not row.captions, math.inf if row.confidence is None else row.confidence


def _confidence(record: dict[str, str], in_ledger: float | None) -> float | None:
    if "confidence" in record and 0 <= (stated := _number(record["confidence"])) <= 1:
        return stated
    if in_ledger is not None:
        return in_ledger
    if (log_prob := _number(record.get("logprob", ""))) <= 0:  # as a model with no verifier has it
        text = record["caption"]
        words = text.split() if text.isascii() else split_words(text)  # some scripts have no spaces
        return math.exp(log_prob / (len(words) + 1))
    return None


def _number(cell: str) -> float:
    """As a spreadsheet shows it in any language, or else NaN."""
    try:
        number = float(cell.removesuffix("%").replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
    return number / 100 if cell.endswith("%") else number
