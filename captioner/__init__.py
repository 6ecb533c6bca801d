"""Image captioning that shows where it looked: Show, Attend and Tell."""

from importlib import import_module
from typing import TYPE_CHECKING

from captioner.errors import CaptionerError

if TYPE_CHECKING:
    from captioner.api import Captioner
    from captioner.result import Caption, Translation
    from captioner.translation import Translator

__version__ = "0.1.0"
__all__ = ["Caption", "Captioner", "CaptionerError", "Translation", "Translator"]


def __getattr__(name: str) -> object:
    """Import on first use, so that `captioner --help` does not wait for torch."""
    if name in __all__:
        home = {"Captioner": "api", "Translator": "translation"}.get(name, "result")
        return getattr(import_module(f"captioner.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
