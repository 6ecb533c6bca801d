"""A trained model as one safetensors file that describes itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from captioner import files
from captioner.config import RETIRED, Config
from captioner.errors import CaptionerError, UsageError
from captioner.formats import tensors
from captioner.formats.paths import find_checkpoint, is_bundled, is_exported
from captioner.formats.tensors import NEWER, RENAMED_IN_2, Arrays, Format, prefixed, under
from captioner.words.bank import WordBank
from captioner.words.english import ENGLISH, language_of
from captioner.words.language import UNKNOWN_LANGUAGE, Language
from captioner.words.tokenizers import SPECIALS, TOKENIZERS, Tokenizer

FORMAT = Format("checkpoint", 4, {2: RENAMED_IN_2})


class Labels(NamedTuple):
    """What a model has learnt from its data's other columns."""

    styles: tuple[str, ...] = ()  # the first is the default
    kinds: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    """A model reads photos through an `encoder`, or sentences through a `source_tokenizer`."""

    config: Config
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer | None = None
    encoder: Mapping[str, Any] = field(default_factory=dict)  # its identity
    encoder_weights: Arrays = field(default_factory=dict)  # if it was tuned, or on request
    weights: Arrays = field(default_factory=dict)  # the decoder's
    training: Mapping[str, Any] = field(default_factory=dict)  # the data, epoch and scores
    name: str = ""  # the file that it was read from, for messages
    word_bank: WordBank | None = None
    labels: Labels = Labels()
    language: Language = ENGLISH  # that it writes

    @property
    def parameters(self) -> int:
        return sum(value.size for value in self.weights.values())

    def digest(self) -> str:
        """A hash of the decoder's weights, under the names that version 1 gave them."""
        first_names = {new: old for old, new in RENAMED_IN_2.items()}
        return tensors.weights_hash(tensors.renamed(self.weights, first_names))

    def save(self, path: Path) -> None:
        files.write(path, self.as_bytes())

    def as_bytes(self) -> bytes:
        """The decoder is stored in half precision."""
        halves = {k: v.astype("f2") if v.dtype.kind == "f" else v for k, v in self.weights.items()}
        return FORMAT.as_bytes(prefixed("decoder.", halves) | self.untrained(), self.header())

    def untrained(self) -> dict[str, np.ndarray]:
        """The arrays that are not the decoder's."""
        bank = self.word_bank.arrays() if self.word_bank else {}
        return prefixed("encoder.", self.encoder_weights) | prefixed("lexicon.", bank)

    def header(self) -> dict[str, Any]:
        sides = {"source": self.source_tokenizer, "target": self.tokenizer}
        return {
            "task": self.config.task,
            "config": self.config.settings(),
            "vocabularies": {side: words.vocabulary for side, words in sides.items() if words},
            "tokenizer": {"name": self.tokenizer.name, "settings": self.tokenizer.settings},
            "encoders": [self.encoder] if self.encoder else [],
            "training": self.training,
            "language": self.language.code,
            "labels": self.labels._asdict(),
            **({"names": self.word_bank.words[len(self.tokenizer) :]} if self.word_bank else {}),
        }

    @classmethod
    def load(cls, name_or_path: files.PathLike, task: str | None = None) -> "Checkpoint":
        """With a `task`, a model for the other one is refused."""
        path = find_checkpoint(name_or_path)
        if is_exported(path):
            raise UsageError(f"{path}: an exported file can only caption; give the checkpoint")
        with FORMAT.read(path) as (arrays, header):
            checkpoint = cls.parse(arrays, header, path)
        if is_bundled(path):  # what a user's own model says is up to the user
            config = checkpoint.config.updated({"search.discreet": True})
            checkpoint = replace(checkpoint, config=config)
        if task not in (None, checkpoint.config.task):
            raise UsageError(f"{path}: a model for {checkpoint.config.task}, not for {task}")
        return checkpoint

    @classmethod
    def parse(cls, arrays: Arrays, header: Mapping[str, Any], path: Path) -> "Checkpoint":
        config, kind = read_config(header, path), TOKENIZERS.get(header["tokenizer"]["name"])
        settings = header["tokenizer"]["settings"]
        if not kind or settings != kind.settings or header["task"] != config.task:
            raise CaptionerError(f"{path}: {NEWER}")
        vocabularies, source, encoder = header["vocabularies"], None, {}
        if config.data.source:
            source = kind(_vocabulary(vocabularies["source"]))
        else:
            (encoder,) = map(dict, header["encoders"])
        weights, stored = under("decoder.", arrays), under("encoder.", arrays)
        if not all(np.isfinite(value).all() for value in weights.values()):
            raise ValueError("its weights are not finite")
        tokenizer, training = kind(_vocabulary(vocabularies["target"])), dict(header["training"])
        word_bank, language = None, _language(header, tokenizer)
        if config.model.word_bank:
            words = [*tokenizer.vocabulary, *header["names"]]
            word_bank = WordBank.checked(words, under("lexicon.", arrays), language)
        columns = header.get("labels", {})
        labels = Labels(**{column: tuple(map(str, names)) for column, names in columns.items()})
        return cls(
            config,
            tokenizer,
            source_tokenizer=source,
            encoder=encoder,
            encoder_weights=stored,
            weights=weights,
            training=training,
            name=str(path),
            word_bank=word_bank,
            labels=labels,
            language=language,
        )


def read_config(header: Mapping[str, Any], path: Path) -> Config:
    """A setting that the file lacks takes its default."""
    settings = {key: value for key, value in header["config"].items() if key not in RETIRED}
    if not settings.keys() <= Config().settings().keys():
        raise CaptionerError(f"{path}: {NEWER}")
    return Config().updated(settings)


def _language(header: Mapping[str, Any], tokenizer: Tokenizer) -> Language:
    """Before version 4 it was not recorded. A word's count is then guessed from its rank."""
    if "language" in header:
        return ENGLISH if header["language"] == ENGLISH.code else UNKNOWN_LANGUAGE
    words = tokenizer.vocabulary[len(SPECIALS) :]
    return language_of({word: 1 / rank for rank, word in enumerate(words, 1)})


def _vocabulary(words: list[str]) -> tuple[str, ...]:
    if tuple(words[: len(SPECIALS)]) != SPECIALS:
        raise ValueError("its vocabulary lacks the special tokens")
    if len(words) == len(SPECIALS) or {*map(type, words)} != {str}:
        raise ValueError("its vocabulary is not a list of words")
    return tuple(words)
