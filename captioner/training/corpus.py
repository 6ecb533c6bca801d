"""What a run is given, and the corpus that is made from it."""

import hashlib
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from captioner.config import Config
from captioner.datasets.batches import Example, epoch_batches
from captioner.datasets.dataset import Hints
from captioner.datasets.feature_cache import Backlog
from captioner.datasets.inputs import InputSet
from captioner.datasets.prompting import Prompter
from captioner.datasets.stand_ins import StandIns
from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.errors import CaptionerError, name_all
from captioner.evaluation.held_out import EvalSet
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.model.memory import Inputs
from captioner.training.distributed import ALONE, World
from captioner.words.bank import WordBank
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import SPECIALS, Tokenizer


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
            stand_ins = [texts.example(i)._replace(item=len(self.inputs) + i) for i in items]
            batches += epoch_batches(stand_ins, train.batch_size, seed)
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
class Setup:
    """All that a corpus is made from, beside its dataset."""

    paths: Sequence[Path]  # of the dataset
    config: Config
    hints: Hints = field(default_factory=Hints)
    parent: Checkpoint | None = None  # the model that training starts from
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    world: World = ALONE
    encoder_weights: PathLike | None = None
    boxes: Sequence[Path] = ()
    verdicts: Path | None = None
    texts: Sequence[Path] = ()  # of captions with no photos
    text_styles: Sequence[str] = ()
    wordnet: Path | None = None
    names: Path | None = None  # those that the word bank is to hold
    word_bank: WordBank | None = None  # that of a run that resumes
    labelled: bool = True  # false for a run that began before models learnt kinds and tags
    abroad: Config | None = None  # in place of `config`, if the language is not the parent's
    preview: Callable[[Corpus, Backlog], None] | None = None  # of a draft, before a long encoding

    def extended(self, known: Tokenizer, texts: Iterable[Sequence[str]]) -> Tokenizer:
        limits = self.config.data
        tokenizer = known.extended(texts, limits.min_count, limits.max_vocabulary)
        if tokenizer.vocabulary == SPECIALS:
            raise self.error(f"no word occurs {limits.min_count} times; lower data.min_count")
        return tokenizer

    def record(self, **counts: int) -> dict[str, Any]:
        return {"data": [path.resolve().name for path in self.paths], **counts}

    def check_splits(self, unit: str, train: int, val: int) -> None:
        if not (train and val):
            needs = f"training needs {unit} to learn from and to validate on"
            raise self.error(f"{needs}, and found {train} and {val}")

    def error(self, cause: str) -> CaptionerError:
        return CaptionerError(f"{name_all(self.paths)}: {cause}")


def fingerprint(train: object, val: object) -> dict[str, str]:
    sides = {"training data": train, "validation data": val}
    return {name: hashlib.sha256(repr(data).encode()).hexdigest() for name, data in sides.items()}
