"""Parquet, with the photos inside as Hugging Face stores them, or with the names of files."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from typing import Any

from captioner.datasets.dataset import Dataset, Hints, Photo, Problem, split_by_name
from captioner.datasets.fetching import fetch
from captioner.datasets.readers import columns, llava, tables
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.delimited import Table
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
            if not (texts := llava.caption_keys(header, hints)):
                raise columns.not_found(header)
            if column := _photo_column(parquet, hints):
                return _packed(parquet, column, texts, file)
            return _listed(parquet, texts, file, hints)
    except CaptionerError:
        raise
    except Exception as error:  # pyarrow has many
        fault = f"is damaged, or is not Parquet ({cause(error)})"
        return Dataset(["parquet"], problems=[Problem("shard", f"{file.path}: {fault}")])


def _photo_column(parquet: Any, hints: Hints) -> str | None:
    """The column of bytes, such as `image.bytes`, that is not empty."""
    leaves = (parquet.schema.column(i) for i in range(len(parquet.schema)))
    found = [
        c.path for c in leaves if (c.physical_type, c.logical_type.type) == ("BYTE_ARRAY", "NONE")
    ]
    found = [path for path in found if not all(map(_is_empty, _chunks_of(parquet, path)))]
    names = [path.partition(".")[0] for path in found]
    likely = columns.of_photos(names, hints) or range(0 if hints.image_column else len(names))
    if len(likely) > 1:
        raise columns.ambiguous([names[i] for i in likely], "photos", "--image-column")
    return found[likely[0]] if likely else None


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
    parquet: Any, names: Sequence[str], texts: Sequence[str], file: CaptionFile, to: list[Problem]
) -> Iterator[tuple[int, list[str], tuple[str, ...], str]]:
    """Each row's number from 0, its cells under `names`, its captions and its split."""
    header, starts = parquet.schema_arrow.names, group_starts(parquet)
    split = "" if (i := columns.of_split(header)) is None else header[i]
    wanted = [name for name in dict.fromkeys([*names, *texts, split]) if name]
    for group, row in enumerate(starts[:-1]):
        try:
            for batch, i in rows(parquet, group, wanted, size=16):
                try:
                    cells = {name: batch[name][i].as_py() for name in batch.schema.names}
                except UnicodeError as error:
                    to.append(Problem("row", f"{file.path}: row {row + 1}: {cause(error)}"))
                else:
                    own = [_name(cells[name.removesuffix(".path")]) for name in names]
                    captions = [text for key in texts for text in llava.captions(key, cells[key])]
                    given = cells[split] if isinstance(cells.get(split), str) else ""
                    yield row, own, columns.clipped(captions), given.strip()
                row += 1
        except Exception as error:  # each codec has its own
            lost = f"rows {row + 1} to {starts[group + 1]}"
            to.append(Problem("shard", f"{file.path}: cannot read {lost} ({cause(error)})"))


def _name(cell: Any) -> str:
    value = unwrapped(cell)
    return str(value).strip()[-4096:] if isinstance(value, str | int) else ""


def _packed(parquet: Any, column: str, texts: Sequence[str], file: CaptionFile) -> Dataset:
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
    for row, own, captions, given in _records(parquet, names, texts, file, dataset.problems):
        place, name = f"row {row + 1}", next(filter(None, own), "")
        try:
            split = columns.split_in(given, place) or file.split
            if not captions:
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
            Photo(path, captions, split or split_by_name(path), path.name, packed)
        )
    # With no name, a photo's split follows from its bytes, so that its rows stay together.
    for i, (_, content) in zip(unsplit, fetch(dataset.photos[i] for i in unsplit), strict=True):
        if isinstance(content, bytes):
            split = split_by_name(Path(hashlib.sha256(content).hexdigest()))
            dataset.photos[i] = replace(dataset.photos[i], split=split)
    return dataset


def _listed(parquet: Any, texts: Sequence[str], file: CaptionFile, hints: Hints) -> Dataset:
    header, problems = parquet.schema_arrow.names, list[Problem]()
    if not (names := _paths(parquet, [header[i] for i in columns.of_photos(header, hints)])):
        raise columns.not_found(header)
    table = Table([*(name.removesuffix(".path") for name in names), "caption", "split"], [])
    for row, own, captions, split in _records(parquet, names, texts, file, problems):
        table.rows.append((f"row {row + 1}", [*own, list(captions), split]))
    dataset = tables.from_table(table, "parquet", file, replace(hints, caption_column=None))
    dataset.problems += problems
    return dataset
