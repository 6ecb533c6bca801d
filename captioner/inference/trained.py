"""What `Captioner` and `Translator` share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from captioner.config import SearchConfig
from captioner.errors import UsageError
from captioner.inference.model import Model
from captioner.inference.on_onnx import OnnxModel
from captioner.search.result import Result
from captioner.words.splitting import given_words
from captioner.words.tokenizers import Tokenized

if TYPE_CHECKING:
    from torch import nn

    from captioner.inference.on_torch import TorchModel

R = TypeVar("R", bound=Result)


class Trained:
    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def _torch(self) -> "TorchModel":
        if isinstance(self._model, OnnxModel):
            raise UsageError("an exported file can only caption; load the checkpoint")
        return cast("TorchModel", self._model)

    @property
    def decoder(self) -> "nn.Module":
        """All the trained layers. The attention head is its `attention`."""
        return self._torch.decoder

    @property
    def vocabulary(self) -> list[str]:
        """The token that each logit stands for."""
        return [*self._model.tokenizer.vocabulary]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint with the decoder's weights as they now are."""
        self._torch.snapshot().save(Path(path))

    def _search(self, top: int, beam_size: int | None, **changes: Any) -> SearchConfig:
        return self._model.config.searching(top, beam_size, **changes)

    def _given(self, text: str) -> Tokenized:
        return self._model.read(given_words(text, self._model.tokenizer.split))

    def _one_each(self, inputs: Any, texts: Sequence[str]) -> list[Tokenized]:
        if isinstance(texts, str) or is_one(inputs) or not 0 < len(inputs) == len(texts):
            raise UsageError("forward takes a list of inputs, and a list with one text for each")
        return [*map(self._given, texts)]


def ranked(results: Iterable[R]) -> R:
    best, *others = results
    return replace(best, alternatives=[*others])


def is_one(inputs: object) -> bool:
    """Rather than a list of them. A batch of photos as one array has four axes."""
    if hasattr(inputs, "ndim") and getattr(getattr(inputs, "dtype", 0), "kind", "f") in "biuf":
        return bool(inputs.ndim != 4)
    return isinstance(inputs, str | bytes | os.PathLike) or hasattr(inputs, "getpixel")
