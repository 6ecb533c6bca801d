"""From a dataset's paths to the split that is scored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captioner.config import Config
from captioner.datasets.checks import usable
from captioner.datasets.dataset import SPLITS, WHOLE, Hints
from captioner.datasets.readers.layouts import read_datasets
from captioner.datasets.readers.parallel import read_pairs
from captioner.errors import CaptionerError, name_all
from captioner.evaluation.held_out import EvalSet
from captioner.evaluation.photo_set import PhotoSet
from captioner.evaluation.sentence_set import SentenceSet


def read_split(
    paths: Sequence[Path], hints: Hints, config: Config, wanted: str | None = None
) -> tuple[str, EvalSet]:
    """Its name and its items. The default is test, or else val."""
    read = read_sentences if config.task == "translation" else read_photos
    return read(paths, hints, config, wanted)


def read_photos(
    paths: Sequence[Path], hints: Hints, config: Config, wanted: str | None = None
) -> tuple[str, PhotoSet]:
    dataset = read_datasets(paths, hints, config.data.limit)
    split = _chosen(wanted, [*filter(dataset.split, SPLITS)], paths)
    listed = dataset.split(split)
    kept = usable(replace(dataset, photos=listed))
    if not kept.photos:
        raise CaptionerError(f"{name_all(paths)}: no photo of the {split} split can be used")
    return split, PhotoSet(kept.photos, len({photo.path for photo in listed}) - kept.repeats)


def read_sentences(
    paths: Sequence[Path], hints: Hints, config: Config, wanted: str | None = None
) -> tuple[str, SentenceSet]:
    pairs = read_pairs(paths, config.data)
    split = _chosen(wanted, [*filter(pairs.__getitem__, SPLITS)], paths)
    kept = [pair for name in SPLITS if split in (name, WHOLE) for pair in pairs[name]]
    return split, SentenceSet(kept, config.data)


def _chosen(wanted: str | None, present: Sequence[str], paths: Sequence[Path]) -> str:
    split = wanted or ("test" if "test" in present else "val")
    if split not in present and not (split == WHOLE and present):
        advice = f"; try --split {' or '.join(present)}" if present else ""
        raise CaptionerError(f"{name_all(paths)}: has no {split} split{advice}")
    return split
