"""Another system's captions, matched to a dataset's photos."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from captioner.config import MAX_CHARACTERS
from captioner.datasets.dataset import Hints, Photo, tails
from captioner.datasets.readers.layouts import read_captions
from captioner.errors import CaptionerError


def predictions_for(
    photos: Sequence[Photo], source: str | os.PathLike[str] | Mapping[Any, str], hints: Hints
) -> list[str]:
    """Each photo's first caption in a dataset of any layout, or in a mapping.

    A photo is named by its path or the end of it, by its name without the suffix, or by its id.
    """
    if isinstance(source, Mapping):
        name, predicted = "predictions", [(Path(str(key)), text) for key, text in source.items()]
    else:
        name, captioned = os.fspath(source), read_captions(Path(source), Hints(hints.images)).photos
        predicted = [(photo.path, photo.captions[0]) for photo in captioned if photo.captions]
    by_path = {os.path.realpath(path): text for path, text in predicted}
    by_name: dict[str, list[tuple[Path, str]]] = defaultdict(list)
    for path, text in predicted:
        if not (isinstance(text, str) and len(text) <= MAX_CHARACTERS):
            limit = f"{MAX_CHARACTERS:,} characters"
            raise CaptionerError(
                f"{name}: the caption of {path.name} is not a text of up to {limit}"
            )
        by_name[PureWindowsPath(path).name].append((path, text))
    namesakes = Counter(key for photo in photos for key in _names(photo))
    shared_tails = Counter(tail for photo in photos for tail in tails(photo.path))

    @cache
    def by_tail(key: str) -> dict[str, set[str]]:
        texts = defaultdict(set)
        for path, text in by_name[key]:
            for tail in tails(PureWindowsPath(path)):
                texts[tail].add(text)
        return texts

    def caption(photo: Photo) -> str | None:
        if (text := by_path.get(os.path.realpath(photo.path))) is not None:
            return text
        key = next((key for key in _names(photo) if key in by_name), None)
        if key is None:
            return None
        unshared = [key] if namesakes[key] == 1 else []
        unshared += [tail for tail in tails(photo.path) if shared_tails[tail] == 1]
        for tail in unshared:
            if len(texts := by_tail(key).get(tail, ())) == 1:
                return min(texts)
        raise CaptionerError(f"{name}: several photos are called {key}; give their whole paths")

    texts = [*map(caption, photos)]
    if missing := [photo for photo, text in zip(photos, texts, strict=True) if text is None]:
        raise CaptionerError(
            f"{name}: has no caption for {len(missing)} of the split's {len(photos)} photos, "
            f"such as {missing[0].path.name}"
        )
    return [text or "" for text in texts]


def _names(photo: Photo) -> list[str]:
    return [*dict.fromkeys((photo.path.name, str(photo.id), photo.path.stem))]
