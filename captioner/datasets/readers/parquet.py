"""Parquet, with the photos inside as Hugging Face stores them, or with the names of files."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from captioner.datasets.dataset import Dataset, Hints, Photo, Problem, split_by_name
from captioner.datasets.fetching import fetch
from captioner.datasets.readers import columns, llava, tables
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.columns import Cell, Table
from captioner.datasets.readers.parquet_rows import (
    Parquet,
    chunks,
    group_starts,
    opened,
    rows,
    unwrapped,
)
from captioner.datasets.shards import Packed
from captioner.errors import CaptionerError, cause, missing_extra

MAX_ROWS = 10_000_000
SEEKABLE_BYTES = 32 << 20  # of the photos in a row group


class Record(NamedTuple):
    row: int  # from 0
    names: list[str]  # its cells in the columns that may name the photo
    captions: tuple[str, ...]
    split: str  # as it is written, or ""


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    named = file.path.suffix.lower() == ".parquet" and file.path.is_file()
    if not (named or file.head.startswith(b"PAR1\x15")):
        return None
    if not find_spec("pyarrow"):
        raise missing_extra("Parquet", "datasets")
    try:
        with opened(file.path) as parquet:
            if group_starts(parquet)[-1] > MAX_ROWS:
                raise CaptionerError(f"is past the limit of {MAX_ROWS:,} rows")
            header = parquet.schema_arrow.names
            if not (caption_keys := llava.caption_keys(header, hints)):
                raise columns.not_found(header)
            if column := _photo_column(parquet, hints):
                return _packed(parquet, column, caption_keys, file)
            return _listed(parquet, caption_keys, file, hints)
    except CaptionerError:
        raise
    except Exception as error:  # pyarrow has many
        fault = f"is damaged, or is not Parquet ({cause(error)})"
        return Dataset(["parquet"], problems=[Problem("shard", f"{file.path}: {fault}")])


def _photo_column(parquet: Any, hints: Hints) -> str | None:
    """The column of bytes, such as `image.bytes`, that is not empty."""
    leaves = (parquet.schema.column(i) for i in range(len(parquet.schema)))
    binary = [
        c.path for c in leaves if (c.physical_type, c.logical_type.type) == ("BYTE_ARRAY", "NONE")
    ]
    binary = [path for path in binary if not all(map(_is_empty, _chunks_of(parquet, path)))]
    names = [path.partition(".")[0] for path in binary]
    likely = columns.of_photos(names, hints) or range(0 if hints.image_column else len(names))
    if len(likely) > 1:
        raise columns.ambiguous([names[i] for i in likely], "photos", "--image-column")
    return binary[likely[0]] if likely else None


def _chunks_of(parquet: Any, path: str) -> Iterator[Any]:
    groups = (chunks(parquet, group) for group in range(parquet.num_row_groups))
    return (chunk for group in groups for chunk in group if chunk.path_in_schema == path)


def _is_empty(chunk: Any) -> bool:
    return bool(chunk.statistics and chunk.statistics.null_count == chunk.num_values)


def _paths(parquet: Any, names: Sequence[str]) -> list[str]:
    """Those of these columns' leaves that can name a photo: `file_name`, or `image.path`."""
    leaves = [parquet.schema.column(i) for i in range(len(parquet.schema))]
    plain = {c.path for c in leaves if c.logical_type.type != "NONE" or "INT" in c.physical_type}
    return [path for name in names for path in (name, f"{name}.path") if path in plain]


def _records(
    parquet: Any,
    names: Sequence[str],
    caption_keys: Sequence[str],
    file: CaptionFile,
    problems: list[Problem],
) -> Iterator[Record]:
    """The rows that can be read. The others are added to `problems`."""
    header, starts = parquet.schema_arrow.names, group_starts(parquet)
    split = "" if (i := columns.of_split(header)) is None else header[i]
    wanted = [name for name in dict.fromkeys([*names, *caption_keys, split]) if name]
    for group, row in enumerate(starts[:-1]):
        try:
            for batch, i in rows(parquet, group, wanted, size=16):
                try:
                    cells = {name: batch[name][i].as_py() for name in batch.schema.names}
                except UnicodeError as error:
                    problems.append(Problem("row", f"{file.path}: row {row + 1}: {cause(error)}"))
                else:
                    photo_names = [_name(cells[name.removesuffix(".path")]) for name in names]
                    captions = [
                        text for key in caption_keys for text in llava.captions(key, cells[key])
                    ]
                    stated_split = cells[split] if isinstance(cells.get(split), str) else ""
                    yield Record(row, photo_names, columns.clipped(captions), stated_split.strip())
                row += 1
        except Exception as error:  # each codec has its own
            lost = f"rows {row + 1} to {starts[group + 1]}"
            problems.append(Problem("shard", f"{file.path}: cannot read {lost} ({cause(error)})"))


def _name(cell: Any) -> str:
    value = unwrapped(cell)
    return str(value).strip()[-4096:] if isinstance(value, str | int) else ""


def _packed(parquet: Any, column: str, caption_keys: Sequence[str], file: CaptionFile) -> Dataset:
    """No photo is read here. The checks join the rows that hold the same one."""
    largest = max(chunk.total_uncompressed_size for chunk in _chunks_of(parquet, column))
    shard, dataset = Parquet(file.path, largest <= SEEKABLE_BYTES, column), Dataset(["parquet"])
    header = parquet.schema_arrow.names
    likely = (header[i] for i in columns.of_photos(header, Hints()))
    # A plain `id` counts rows, and two rows may hold one photo.
    others = sorted(
        (n for n in likely if n.lower() != "id"), key=lambda n: n.lower().endswith("id")
    )
    names = _paths(parquet, [column.partition(".")[0], *others])
    taken, unsplit = set(), []
    for record in _records(parquet, names, caption_keys, file, dataset.problems):
        row, name = record.row, next(filter(None, record.names), "")
        place = f"row {row + 1}"
        try:
            split = columns.split_in(record.split, place) or file.split
            if not record.captions:
                raise CaptionerError(f"{place} has no caption")
        except CaptionerError as error:
            dataset.problems.append(Problem("row", f"{file.path}: {error}"))
            continue
        short = re.sub(r"^\.*$|\0", "", PureWindowsPath(name).name)
        short = name if short == name else short  # one string in memory, not two
        path = file.path / (short if short and short not in taken else f"row-{row + 1}/{short}")
        taken.add(short)
        if not (split or short):
            unsplit.append(len(dataset.photos))
        packed = Packed(shard, row, name=name)
        dataset.photos.append(
            Photo(path, record.captions, split or split_by_name(path), path.name, packed)
        )
    # With no name, a photo's split follows from its bytes, so that its rows stay together.
    for i, (_, content) in zip(unsplit, fetch(dataset.photos[i] for i in unsplit), strict=True):
        if isinstance(content, bytes):
            split = split_by_name(Path(hashlib.sha256(content).hexdigest()))
            dataset.photos[i] = replace(dataset.photos[i], split=split)
    return dataset


def _listed(parquet: Any, caption_keys: Sequence[str], file: CaptionFile, hints: Hints) -> Dataset:
    header, problems = parquet.schema_arrow.names, list[Problem]()
    if not (names := _paths(parquet, [header[i] for i in columns.of_photos(header, hints)])):
        raise columns.not_found(header)
    table = Table([*(name.removesuffix(".path") for name in names), "caption", "split"], [])
    for record in _records(parquet, names, caption_keys, file, problems):
        cells: list[Cell] = [*record.names, list(record.captions), record.split]
        table.rows.append((f"row {record.row + 1}", cells))
    dataset = tables.from_table(table, "parquet", file, replace(hints, caption_column=None))
    dataset.problems += problems
    return dataset
