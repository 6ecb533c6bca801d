"""Label Studio's exports: JSON, with every annotation whole, and the flat JSON-MIN and CSV."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from captioner.datasets.dataset import Dataset, Hints
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.columns import Table, is_photo
from captioner.datasets.readers.delimited import from_delimited
from captioner.datasets.readers.locating import Locator

log = logging.getLogger(__name__)


class Task(NamedTuple):
    place: str
    data: dict[str, Any]  # what the annotators were shown
    texts: dict[str, list[str]]  # what they wrote, by field


@expecting("not a Label Studio export")
def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    annotated = {"annotations", "completions"}.intersection(file.keys)
    whole = annotated and "data" in file.keys and not columns.of_photos(_keys_but_id(file), hints)
    names = file.keys or re.findall(r"\w+", file.text[:10_000].partition("\n")[0])
    if not (whole or {"annotation_id", "annotator"} <= set(names)):
        return None
    locator = tables.locator_for(file, hints)
    if whole:
        tasks = [Task(place, task["data"], _written(task)) for place, task in file.records]
    else:
        rows = file.records or _csv_rows(file, hints, names, locator)
        tasks = [
            Task(place, row, {key: _flat(cell) for key, cell in row.items()}) for place, row in rows
        ]

    fields = list({field: None for task in tasks for field in task.texts})
    chosen = [fields[i] for i in columns.of_captions(fields, hints)]
    if not chosen and len(fields) > (not hints.caption_column):
        raise columns.not_found(fields)
    columns.refuse_rival_captions(chosen)
    if whole and not hints.caption_column and 0 < len(chosen) < len(fields):
        others = ", ".join(repr(field) for field in fields if field not in chosen)
        log.warning("%s: the text areas %s are not read as captions", file.path, others)
    table = Table(["image", "caption", "split"], [])
    for place, data, texts in tasks:
        captions = [text for field in chosen or fields for text in texts.get(field, [])]
        photo = _photo(data, hints, locator)
        table.rows.append((place, [photo, captions, str(data.get("split") or "")]))
    return tables.from_table(table, "label-studio", file, Hints(hints.images))


def _keys_but_id(file: CaptionFile) -> list[str]:
    """A table that happens to have an export's columns also has one for its photos."""
    return [key for key in file.keys if key != "id"]


def _written(task: dict[str, Any]) -> dict[str, list[str]]:
    """What people wrote of the whole photo: no skipped task, region, draft or prediction."""
    texts: dict[str, list[str]] = {}
    for annotation in task.get("annotations") or task.get("completions") or []:
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if result.get("type") == "textarea" and not {"x", "points"} & result["value"].keys():
                field = result.get("from_name", "caption")
                texts.setdefault(field, []).extend(columns.texts(result["value"]["text"]))
    return texts


def _csv_rows(
    file: CaptionFile, hints: Hints, names: list[str], locator: Locator
) -> list[tuple[str, Any]]:
    if "captioning" in names:  # what the template for captions calls the photo
        hints = replace(hints, image_column=hints.image_column or "captioning")
    header, rows = from_delimited(file.text, hints, locator.has)
    return [(place, dict(zip(header, cells, strict=True))) for place, cells in rows]


def _flat(cell: Any) -> list[str]:
    """Several texts come as a list or as {"text": […]}, which CSV writes as JSON."""
    if isinstance(cell, str) and cell.startswith(('["', '{"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return columns.texts(cell.get("text") if isinstance(cell, dict) else cell)


def _photo(data: dict[str, Any], hints: Hints, locator: Locator) -> str:
    keys = list(data)
    likely = [keys[i] for i in columns.of_photos(keys, hints)]
    addresses = (data[key] for key in likely + ([] if hints.image_column else keys))
    names = [_path_in(address) for address in addresses if isinstance(address, str)]
    name = next(filter(is_photo, names), names[0] if names and likely else "")
    # An upload's name gains eight digits, and loses its spaces.
    upload = re.fullmatch(r"(.*/upload/(?:\d+/)?[0-9a-f]{8})-([^/]+)", name)
    originals = (f"{upload[1]}/{upload[2].replace('_', gap)}" for gap in "_ " if upload)
    return name if locator.has(name) else next(filter(locator.has, originals), name)


def _path_in(address: str) -> str:
    """From `/data/local-files/?d=a.jpg`, `/data/upload/1/a.jpg` or a URL, which is not opened."""
    if re.match(r"/data/|\w+://", address):
        with suppress(ValueError):
            url = urlsplit(address)
            local = parse_qs(url.query.replace("+", "%2B")).get("d")
            return "/" + (local[0] if local else unquote(url.path)).lstrip("/")
    return address
