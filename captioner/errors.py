"""The errors that a user can cause and mend. Each is one line that names the file and the cause."""

from collections.abc import Iterable
from pathlib import Path


class CaptionerError(Exception):
    """Bad input: a photo, dataset, checkpoint or download that cannot be used."""


class UsageError(CaptionerError):
    """A wrong call: an unknown setting, or a value out of range."""


def refuse(rules: Iterable[tuple[object, str]]) -> None:
    """Each rule is a sign that the call is wrong, and what to say then."""
    for wrong, message in rules:
        if wrong:
            raise UsageError(message)


class UnmetDemands(UsageError):
    """No caption of one photo can meet the steering, though another photo's may."""


class EngineError(CaptionerError):
    """A model's ONNX graphs cannot be built or kept. It may still run on torch."""


def cause(error: BaseException) -> str:
    """A library's error as a short phrase, without the errno and path that OSError adds."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.strip().splitlines()[0]


def name_all(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))


def missing_extra(user: str, extra: str) -> UsageError:
    return UsageError(f'{user} needs {extra}: pip install ".[{extra}]" in the clone')


def unregistered(checkpoint: str, part: str, name: str) -> CaptionerError:
    """A checkpoint holds only a part's name: we never import code because a file says so."""
    return CaptionerError(
        f"{checkpoint}: needs the {part} {name!r}, which is not registered; call "
        f"captioner.register_{part} first, or upgrade if a newer captioner wrote it"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
