"""Reading the split that `evaluate` and `compare` score models on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.boxes import Grounded, read_boxes
from captioner.data.checks import checked, warn_of
from captioner.data.dataset import SPLITS, Hints
from captioner.data.features import FeatureCache
from captioner.data.parallel import read_pairs
from captioner.data.readers import read_datasets
from captioner.errors import CaptionerError, name_all
from captioner.evaluation.exams import PhotoExam, TranslationExam
from captioner.model.fast import FastEncoder


class HeldOut:
    """`config` gives the task and the languages. The default split is test, or else val."""

    def __init__(
        self, paths: Sequence[Path], hints: Hints, config: Config, limit: int, split: str | None
    ) -> None:
        if config.translates:
            pairs = read_pairs(paths, replace(config.data, limit=limit))
            self.split = _choose([name for name in SPLITS if pairs[name]], split, paths)
            self.pairs = pairs[self.split]
            self.listed = self.usable = len(self.pairs)
            return
        dataset = read_datasets(paths, hints, limit)
        self.split = _choose([name for name in SPLITS if dataset.split(name)], split, paths)
        self.listed = len({photo.path for photo in dataset.split(self.split)})
        dataset = checked(replace(dataset, photos=dataset.split(self.split)))
        warn_of(dataset.problems)
        if not dataset.photos:
            raise CaptionerError(
                f"{name_all(paths)}: no photo of the {self.split} split can be used"
            )
        self.photos, self.usable = dataset.photos, len(dataset.photos)

    def boxes(self, path: Path) -> dict[Path, list[Grounded]]:
        if not (found := read_boxes(path, self.photos)):
            advice = "; try --split val" * (self.split != "val")
            raise CaptionerError(f"{path}: has no boxes for the {self.split} split{advice}")
        return found

    def exam(
        self, model: Checkpoint, encoder_weights: str | None = None, fast: bool = False
    ) -> PhotoExam | TranslationExam:
        if model.config.translates:
            return TranslationExam(self.pairs)
        loaded = model.load_encoder(encoder_weights)
        encoder = FastEncoder(loaded) if fast else loaded.to(model.device)
        return PhotoExam(FeatureCache(encoder, encoder.identity()).features(self.photos))


def _choose(present: Sequence[str], wanted: str | None, paths: Sequence[Path]) -> str:
    split = wanted or ("test" if "test" in present else "val")
    if split not in present:
        advice = f"; try --split {' or '.join(present)}" if present else ""
        raise CaptionerError(f"{name_all(paths)}: has no {split} split{advice}")
    return split
