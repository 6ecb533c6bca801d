"""What the trainer consumes, whether it comes from photos or from sentences."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from captioner.checkpoint import NO_WORDS
from captioner.config import DataConfig
from captioner.data.batches import Example
from captioner.data.loading import Inputs
from captioner.data.text import SPECIALS, Vocabulary
from captioner.errors import CaptionerError, name_all
from captioner.evaluation.exams import Exam
from captioner.model.encoder import Encoder


@dataclass(frozen=True)
class Corpus:
    paths: Sequence[Path]  # the datasets' folders or files
    inputs: Inputs
    examples: list[Example]
    validation: Exam
    fingerprint: dict[str, str]  # tells other data from the same data in another folder
    vocabulary: Vocabulary
    source_vocabulary: Vocabulary = NO_WORDS
    encoder: Encoder | None = None


def fingerprint(train: object, val: object) -> dict[str, str]:
    parts = {"training data": train, "validation data": val}
    return {name: hashlib.sha256(repr(part).encode()).hexdigest() for name, part in parts.items()}


def build_vocabulary(
    texts: Iterable[Sequence[str]], config: DataConfig, paths: Sequence[Path], known: Vocabulary
) -> Vocabulary:
    """`known` has the words of the model that training starts from, if there is one."""
    vocabulary = known.extended(Vocabulary.build(texts, config.min_count, config.max_vocabulary))
    if len(vocabulary) == len(SPECIALS):
        raise CaptionerError(
            f"{name_all(paths)}: no word occurs {config.min_count} times; lower data.min_count"
        )
    return vocabulary


def check_splits(train: int, val: int, what: str, paths: Sequence[Path]) -> None:
    if not (train and val):
        raise CaptionerError(
            f"{name_all(paths)}: training needs {what} to learn from and to validate on, "
            f"and found {train} and {val}"
        )
