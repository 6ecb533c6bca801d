"""List what the cache holds, or delete some of it. All of it is made again when it is needed."""

import argparse
import re
import time
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from captioner.errors import UsageError
from captioner.files import SCRAPS, cache_root
from captioner.onnx.cache import MANIFEST, built_files
from captioner.outputs.records import printable

# The names that we give each kind's entries. The cache may be a folder that others use too.
KINDS = {
    "features": r".+-[0-9a-f]{12}",
    "engines": r".+-[0-9a-f]{12}(-int8|-abridged)?",
    "words": r".+-[0-9a-f]{12}-v\d+\.db",
    "fast": r".+-[0-9a-f]{12}-[0-9a-f]{8}-v[\d-]+\.onnx",  # earlier releases' int8 graphs
}
FEATURE_FILES = re.compile(r"keys|rows|part-\d+-of-\d+\.lock")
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
    paths = (path for kind in KINDS for path in sorted(root.glob(f"{kind}/*")))
    entries = {path.relative_to(root): files for path in paths if (files := _our_files(path))}
    wanted = {*map(Path, args.names)}
    if unknown := sorted(wanted - {*entries, *map(Path, KINDS)}):
        raise UsageError(f"{unknown[0]}: not in the cache; `captioner cache` lists what is")
    for entry, files in entries.items():
        size, days = _size_and_age(files)
        is_named = not wanted or entry in wanted or entry.parent in wanted
        if not is_named or days < (args.older_than or 0):
            continue
        if args.prune:
            _delete(root / entry, files)
        print(f"{printable(entry.as_posix())}\t{_bytes(size)}\t{days} days unused")
        total += size
    print(f"{_bytes(total)} {'deleted from' if args.prune else 'in'} {printable(str(root))}")
    return 0


def _our_files(entry: Path) -> list[Path]:
    """Those that we made. A link is never ours, and neither is what it leads to."""
    kind = entry.parent.name
    if entry.is_symlink() or not re.fullmatch(KINDS[kind], entry.name):
        return []
    if kind in ("words", "fast"):
        return [entry] if entry.is_file() else []
    inside = [path for path in entry.glob("*") if path.is_file() and not path.is_symlink()]
    if kind == "features":
        ours = [path for path in inside if FEATURE_FILES.fullmatch(path.name)]
    else:
        built = built_files(entry)
        ours = [path for path in inside if path.name in built or path.match(SCRAPS)]
    locks = [path for path in inside if path.name == "lock"]
    return ours + locks if ours else []


def _size_and_age(paths: list[Path]) -> tuple[int, int]:
    """In bytes, and in whole days since one of them was last read or written."""
    stats = [path.stat() for path in paths]
    # Listing the cache reads each manifest, which is no use of its engine.
    read = [path.stat().st_atime for path in paths if path.name != MANIFEST]
    used = max(*read, *(stat.st_mtime for stat in stats), 0)
    return sum(stat.st_size for stat in stats), max(0, int((time.time() - used) // DAY))


def _delete(entry: Path, files: list[Path]) -> None:
    for path in files:
        path.unlink()
    with suppress(OSError):  # it was a file, or holds someone else's
        entry.rmdir()


def _bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B") if size else "0B"
