"""Going through a Parquet file page by page, in memory that does not depend on its size."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from captioner.datasets.shards import PAST_GROWTH, Packed, Shard, check_photo_size, grows_too_much
from captioner.errors import CaptionerError, cause


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    # By default it reads a whole row group at once, and that may be the whole file.
    with path.open("rb") as file:
        yield ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )


def group_starts(file: Any) -> list[int]:
    """The first row of each row group, and then the number of rows."""
    sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    return list(accumulate(sizes, initial=0))


def chunks(file: Any, group: int) -> list[Any]:
    """What the footer says of each column of a row group."""
    footer = file.metadata.row_group(group)
    return [footer.column(i) for i in range(footer.num_columns)]


def rows(file: Any, group: int, names: Sequence[str], size: int) -> Iterator[tuple[Any, int]]:
    """Each row of a row group, as a batch of `size` and a place in it. Many are only passed."""
    for chunk in chunks(file, group):
        if grows_too_much(chunk.total_compressed_size, chunk.total_uncompressed_size):
            raise CaptionerError(f"the row group {PAST_GROWTH}")
    for batch in file.iter_batches(size, [group], names, use_threads=False):
        yield from ((batch, i) for i in range(batch.num_rows))


def unwrapped(value: Any) -> Any:
    """The value in a struct of one field, or in a list of one item."""
    while isinstance(value, dict | list) and len(value) == 1:
        (value,) = value.values() if isinstance(value, dict) else value
    return value


class Parquet(Shard):
    """To reach a row, all of its row group that comes before it must be read."""

    @contextmanager
    def reader(self) -> Iterator[Callable[[Packed], bytes]]:
        with opened(self.path) as file:
            yield _Cursor(file, self.column).read


class _Cursor:
    def __init__(self, file: Any, column: str) -> None:
        self.file, self.column, self.starts = file, column, group_starts(file)
        self.group, self.row = -1, -1

    def read(self, photo: Packed) -> bytes:
        group = bisect_right(self.starts, photo.start) - 1
        if group != self.group or photo.start < self.row:
            chunk = next(c for c in chunks(self.file, group) if c.path_in_schema == self.column)
            check_photo_size(chunk.total_uncompressed_size // chunk.num_values)
            self.rows, self.fault = rows(self.file, group, [self.column], size=1), ""
            self.group, self.row = group, self.starts[group] - 1
        try:
            while self.row < photo.start and not self.fault:
                self.latest, self.row = next(self.rows), self.row + 1
        except Exception as error:  # each codec has its own
            self.fault = f"its row group cannot be read ({cause(error)})"
        if self.row < photo.start:
            raise CaptionerError(self.fault)
        batch, i = self.latest
        content = unwrapped(batch.column(0)[i].as_py())
        if not isinstance(content, bytes):
            raise CaptionerError(f"its row holds {'several photos' if content else 'no photo'}")
        check_photo_size(len(content))
        return content
