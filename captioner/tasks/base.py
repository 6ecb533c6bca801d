"""What training and evaluation ask of a task."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from matplotlib.figure import Figure
from tqdm import tqdm

from captioner.config import Config, SearchConfig
from captioner.data.batches import Example, epoch_batches
from captioner.data.dataset import WHOLE, Hints
from captioner.data.inputs import InputSet
from captioner.data.prompting import Prompter
from captioner.data.stand_ins import StandIns
from captioner.encoders.base import Encoder
from captioner.errors import CaptionerError, UsageError, name_all
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.metrics.scorer import Scorer
from captioner.model.memory import Features, Inputs
from captioner.runtime.distributed import ALONE, World
from captioner.runtime.model import Model
from captioner.text.lexicon import Lexicon
from captioner.text.prompts import Prompt
from captioner.text.tokenizers import SPECIALS, Tokenizer

BEAMS_AT_ONCE = 300

Labelled = Sequence[tuple[str, np.ndarray]]  # an array for each model


class EvalSet(ABC):
    """Held-out inputs with their references. Validation, `evaluate` and `compare` all use it."""

    scorer: Scorer
    left_out: int = 0  # items that the dataset lists, and that cannot be used

    @abstractmethod
    def __len__(self) -> int: ...

    def prepared(
        self, model: Model, encoder_weights: PathLike | None, fast: bool | None = None
    ) -> Self:
        """With its inputs as this model takes them."""
        return self

    @abstractmethod
    def predict(
        self, model: Model, search: SearchConfig, items: Sequence[int], style: str | None = None
    ) -> list[str]:
        """The best caption or translation of each item."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What a report says of the set."""

    @abstractmethod
    def results_file(self, texts: Sequence[str]) -> str:
        """The texts as other tools for this task read them."""

    def more_scores(self, texts: Sequence[str], meteor: bool) -> dict[str, float]:
        """Those that validation does without."""
        return {}

    @abstractmethod
    def reference_maps(self, model: Model, search: SearchConfig, item: int) -> np.ndarray:
        """Where the model looks as it follows an item's first reference."""

    @abstractmethod
    def maps_figure(self, item: int, maps: Labelled) -> Figure: ...

    # Only one task has each of these.

    def read_predictions(self, source: Any, hints: Hints) -> list[str]:
        raise UsageError("--predictions takes captions of photos")

    def read_boxes(self, path: Path, split: str) -> Any:
        raise UsageError("--boxes are for photos, and this model translates")

    def source_lengths(self) -> np.ndarray:
        raise UsageError("--lengths is for translation models")

    def label_scores(self, texts: Sequence[str]) -> dict[str, float]:
        """In place of all other scores, where the references are labels."""
        raise NotImplementedError

    def invention_scores(self, texts: Sequence[str], boxes: Any) -> dict[str, Any]:
        """On what `read_boxes` gave."""
        raise NotImplementedError

    def map_scores(self, model: Model, boxes: Any, location: str) -> dict[str, Any]:
        """On what `read_boxes` gave."""
        raise NotImplementedError


@dataclass(frozen=True)
class Corpus:
    """What the trainer consumes."""

    origin: Checkpoint  # the model to train: its settings, vocabularies and encoder, and no weights
    inputs: InputSet
    examples: list[Example]
    validation: EvalSet
    fingerprint: dict[str, str]  # tells other data from the same data in another folder
    record: dict[str, Any]  # what a checkpoint says of its data
    encoder: Encoder | None = None
    texts: StandIns | None = None  # captions with no photos
    prompter: Prompter | None = None  # for a model that has styles, or copies
    photos: torch.Tensor | None = None  # the inputs' embeddings, by which they retrieve names

    def batches(self, epoch: int) -> list[list[Example]]:
        """A batch has photos or stand-ins, as their grids differ. Those follow the `inputs`."""
        train, data = self.origin.config.train, self.origin.config.data
        seed = f"{train.seed}/{epoch}"
        batches = epoch_batches(self.examples, train.batch_size, seed)
        if texts := self.texts:
            count = min(data.text_per_epoch or len(texts), len(texts))
            order = np.random.default_rng(train.seed).permutation(len(texts))
            items = order.take(range(epoch * count, (epoch + 1) * count), mode="wrap").tolist()
            own = [texts.example(i)._replace(item=len(self.inputs) + i) for i in items]
            batches += epoch_batches(own, train.batch_size, seed)
            random.Random(seed).shuffle(batches)
        return batches

    def batch(self, items: Sequence[int], epoch: int) -> Inputs:
        if self.texts and items[0] >= len(self.inputs):
            return self.texts.batch([item - len(self.inputs) for item in items], epoch)
        return self.inputs.batch(items, epoch)

    def prompted(
        self, examples: list[Example], inputs: Inputs, epoch: int
    ) -> tuple[list[Example], Prompt | None]:
        if not self.prompter:
            return examples, None
        if isinstance(inputs, Features):
            return self.prompter(examples, inputs.values[:, -1], epoch)
        items = [example.item for example in examples]  # pixels are yet to be encoded
        return self.prompter(examples, None if self.photos is None else self.photos[items], epoch)


@dataclass(frozen=True)
class Extras:
    """The files that a photo model may be trained with, beside its dataset."""

    boxes: Sequence[Path] = ()
    texts: Sequence[Path] = ()
    wordnet: Path | None = None
    encoder_weights: PathLike | None = None
    lexicon: Lexicon | None = None  # that of a run that resumes
    names: Path | None = None  # those that the word bank is to hold
    styles: Sequence[str] = ()  # one for each of the `texts`
    labelled: bool = True  # false for a run that began before models learnt kinds and tags
    verdicts: Path | None = None


NO_EXTRAS = Extras()


class Task(ABC):
    """Making one reads its dataset, so that a wrong path is refused before any slow work."""

    unit: ClassVar[str]
    tokenizer: ClassVar[Tokenizer]  # with no words yet
    splits: list[str]  # those that the dataset has

    def __init__(
        self, paths: Sequence[Path], hints: Hints, config: Config, styles: Sequence[str] = ()
    ) -> None:
        self.paths, self.hints, self.config = paths, hints, config

    @abstractmethod
    def corpus(
        self,
        parent: Checkpoint | None = None,
        device: torch.device | str = "cpu",
        world: World = ALONE,
        extras: Extras = NO_EXTRAS,
    ) -> Corpus:
        """`parent` has the words and the encoder of the model that training starts from."""

    @abstractmethod
    def eval_set(self, split: str) -> EvalSet: ...

    def choose_split(self, wanted: str | None) -> str:
        """The default is test, or else val."""
        split = wanted or ("test" if "test" in self.splits else "val")
        if split not in self.splits and not (split == WHOLE and self.splits):
            advice = f"; try --split {' or '.join(self.splits)}" if self.splits else ""
            raise self.error(f"has no {split} split{advice}")
        return split

    def extend(self, known: Tokenizer | None, texts: Iterable[Sequence[str]]) -> Tokenizer:
        limits = self.config.data
        found = (known or self.tokenizer).extended(texts, limits.min_count, limits.max_vocabulary)
        if found.vocabulary == SPECIALS:
            raise self.error(f"no word occurs {limits.min_count} times; lower data.min_count")
        return found

    def record(self, **counts: int) -> dict[str, Any]:
        return {"data": [path.resolve().name for path in self.paths], **counts}

    def check_splits(self, train: int, val: int) -> None:
        if not (train and val):
            needs = f"training needs {self.unit} to learn from and to validate on"
            raise self.error(f"{needs}, and found {train} and {val}")

    def error(self, cause: str) -> CaptionerError:
        return CaptionerError(f"{name_all(self.paths)}: {cause}")


def fingerprint(train: object, val: object) -> dict[str, str]:
    parts = {"training data": train, "validation data": val}
    return {name: hashlib.sha256(repr(part).encode()).hexdigest() for name, part in parts.items()}


def search_batches(items: Sequence[int], search: SearchConfig) -> Iterator[Sequence[int]]:
    size = max(1, BEAMS_AT_ONCE // search.beam_size)
    for first in tqdm(range(0, len(items), size), "decoding", leave=False, disable=None):
        yield items[first : first + size]
