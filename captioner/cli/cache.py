"""List what the cache holds, or delete some of it. All of it is made again when it is needed."""

import argparse
import shutil
import time
from pathlib import Path

from tqdm import tqdm

from captioner.errors import UsageError
from captioner.files import cache_root
from captioner.outputs.records import printable

KINDS = ("features", "engines", "words", "fast")  # earlier releases kept int8 graphs in the last
DAY = 86_400  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a kind such as engines, or one entry as listed")
    add("--prune", action="store_true", help="delete the entries, and do not only list them")
    add("--older-than", type=int, metavar="DAYS", help="only those that have lain unused so long")


def run(args: argparse.Namespace) -> int:
    if args.older_than is not None and args.older_than < 0:
        raise UsageError(f"--older-than must be at least 0, not {args.older_than}")
    root, total = cache_root(), 0
    entries = [path.relative_to(root) for kind in KINDS for path in sorted(root.glob(f"{kind}/*"))]
    wanted = {*map(Path, args.names)}
    if unknown := sorted(wanted - {*entries, *map(Path, KINDS)}):
        raise UsageError(f"{unknown[0]}: not in the cache; `captioner cache` lists what is")
    for entry in entries:
        size, days = _size_and_age(root / entry)
        if (wanted and not wanted & {entry, entry.parent}) or days < (args.older_than or 0):
            continue
        if args.prune:
            _delete(root / entry)
        print(f"{printable(entry.as_posix())}\t{_bytes(size)}\t{days} days unused")
        total += size
    print(f"{_bytes(total)} {'deleted from' if args.prune else 'in'} {printable(str(root))}")
    return 0


def _size_and_age(entry: Path) -> tuple[int, int]:
    """In bytes, and in whole days since a file of it was last read or written."""
    paths = [*entry.iterdir()] if entry.is_dir() else [entry]
    found = [path.lstat() for path in paths]
    used = max((max(own.st_atime, own.st_mtime) for own in found), default=entry.lstat().st_mtime)
    return sum(own.st_size for own in found), max(0, int((time.time() - used) // DAY))


def _delete(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()


def _bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B") if size else "0B"
