"""Image captioning that shows where it looked: Show, Attend and Tell."""

from typing import TYPE_CHECKING

from captioner.errors import CaptionerError

if TYPE_CHECKING:
    from captioner.api import Captioner
    from captioner.result import Caption

__version__ = "0.1.0"
__all__ = ["Caption", "Captioner", "CaptionerError"]


def __getattr__(name: str) -> object:
    """Import on first use, so that `captioner --help` does not wait for torch."""
    if name in __all__:
        from captioner import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
