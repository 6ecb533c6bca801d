"""Image captioning that shows where it looked: Show, Attend and Tell."""

from importlib import import_module
from typing import TYPE_CHECKING

from captioner.errors import CaptionerError

if TYPE_CHECKING:
    from captioner.encoders.base import Encoder
    from captioner.encoders.table import register_encoder
    from captioner.evaluation.evaluate import evaluate
    from captioner.inference.captioning import Captioner
    from captioner.inference.forward import Pass
    from captioner.inference.results import Caption, Translation
    from captioner.inference.translating import Translator
    from captioner.model.family import register_head
    from captioner.model.heads import Head
    from captioner.training.train import train

__version__ = "0.1.0"
__all__ = [
    "Caption",
    "Captioner",
    "CaptionerError",
    "Encoder",
    "Head",
    "Pass",
    "Translation",
    "Translator",
    "evaluate",
    "register_encoder",
    "register_head",
    "train",
]

_HOMES = {
    "Caption": "inference.results",
    "Captioner": "inference.captioning",
    "Encoder": "encoders.base",
    "Head": "model.heads",
    "Pass": "inference.forward",
    "Translation": "inference.results",
    "Translator": "inference.translating",
    "evaluate": "evaluation.evaluate",
    "register_encoder": "encoders.table",
    "register_head": "model.family",
    "train": "training.train",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `captioner --help` does not wait for torch."""
    if name in _HOMES:
        return getattr(import_module(f"captioner.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
