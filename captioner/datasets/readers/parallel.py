"""Reading pairs of line-aligned files: line n of one translates line n of the other."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from captioner.config import MAX_CHARACTERS, MAX_WORDS, DataConfig
from captioner.datasets.dataset import SPLITS, split_named_in
from captioner.errors import CaptionerError, name_all
from captioner.files import read_text
from captioner.words.splitting import split_sentence

log = logging.getLogger(__name__)

HELD_OUT = 20  # where files name no split, one pair in this many validates, and one tests


class Pair(NamedTuple):
    source: str
    target: str


def read_pairs(paths: Sequence[Path], config: DataConfig) -> dict[str, list[Pair]]:
    """Each split's pairs, as written. `config` has the languages and the limit."""
    splits: dict[str, list[Pair]] = {split: [] for split in SPLITS}
    aligned = _find_files(paths, config.source, config.target)
    named = {split_named_in(source.stem) for source, _ in aligned}
    for source, target in aligned:
        split = split_named_in(source.stem) or "train"
        for pair in _read(source, target):
            short = split == "train" and not named >= {"val", "test"}
            held = _split_by_text(pair.source) if short else split
            splits[split if held in named else held].append(pair)
    return {split: pairs[: config.limit or None] for split, pairs in splits.items()}


def _find_files(paths: Sequence[Path], source: str, target: str) -> list[tuple[Path, Path]]:
    """A path is a folder of `NAME.source` and `NAME.target`, one of these, or `NAME` itself.

    Two files that are named otherwise are the source and the target, in that order.
    """
    endings = f".{source}", f".{target}"
    if len(paths) == 2 and all(p.is_file() and not p.name.endswith(endings) for p in paths):
        return [(paths[0], paths[1])]
    stems: dict[Path, None] = {}
    for path in paths:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        named = [f.with_suffix("") for f in files if f.name.endswith(endings) and f.name[0] != "."]
        if path.is_dir() and not named:
            raise CaptionerError(f"{path}: holds no files named like train{' and '.join(endings)}")
        stems |= dict.fromkeys(named or [path])
    return [(Path(f"{stem}{endings[0]}"), Path(f"{stem}{endings[1]}")) for stem in stems]


def _split_by_text(source: str) -> str:
    """It follows from the sentence alone, so its repeats stay in one split."""
    digest = hashlib.sha256(" ".join(split_sentence(source)).lower().encode()).digest()
    return {0: "val", 1: "test"}.get(int.from_bytes(digest[:4]) % HELD_OUT, "train")


def _read(source: Path, target: Path) -> list[Pair]:
    sources, targets = (read_text(path).rstrip().split("\n") for path in (source, target))
    if len(sources) != len(targets):
        raise CaptionerError(
            f"{source} has {len(sources):,} lines and {target} has {len(targets):,}; "
            "line-aligned files must have as many"
        )
    pairs = [Pair(*lines) for lines in zip(sources, targets, strict=True)]
    bad = [number for number, pair in enumerate(pairs, 1) if not all(map(_usable, pair))]
    if bad:
        log.warning(
            "%s: left out %d pairs with a side that is empty or past %d words, first at line %d",
            name_all([source, target]),
            len(bad),
            MAX_WORDS,
            bad[0],
        )
    left_out = set(bad)
    return [pair for number, pair in enumerate(pairs, 1) if number not in left_out]


def _usable(line: str) -> bool:
    return len(line) <= MAX_CHARACTERS and 0 < len(split_sentence(line)) <= MAX_WORDS
