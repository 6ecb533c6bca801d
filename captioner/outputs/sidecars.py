"""A `.txt` file beside each photo, which holds its caption; and who may use a name like that."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from captioner import files
from captioner.errors import CaptionerError
from captioner.photos.finding import UNREADABLE, is_photo


class Sidecars:
    def __init__(self, images: Sequence[str], overwrite: bool) -> None:
        """dog.jpg and dog.png would share dog.txt: it is the first one's."""
        self.owners = {os.path.splitext(image)[0]: image for image in reversed(images)}
        self.overwrite = overwrite

    def write(self, image: str, caption: str, outdated: str = "") -> None:
        """`outdated` is a caption of ours that may be replaced."""
        stem = os.path.splitext(image)[0]
        path, owner, text = Path(f"{stem}.txt"), self.owners[stem], caption + "\n"
        if owner != image or path == Path(image):
            raise CaptionerError(f"{image}: gets no sidecar, as {path} belongs to {owner}")
        is_free = self.overwrite or not os.path.lexists(path)
        if not (is_free or files.read_text(path) in (text, outdated + "\n")):
            raise CaptionerError(f"{path}: already exists and was kept; --overwrite replaces it")
        files.write(path, text)


class Namesakes:
    """The other pictures that `dog.xmp` could describe, whether or not they are being captioned."""

    def __init__(self) -> None:
        self._by_stem = cache(_by_stem)

    def of(self, photo: Path) -> list[Path]:
        same = self._by_stem(photo.parent).get(photo.stem.casefold(), [])
        return [path for path in same if path != photo and (_is_raw(path) or is_photo(path))]

    def comes_first(self, photo: Path) -> bool:
        """After any RAW file, they go by name."""
        others = self.of(photo)
        return not any(_is_raw(path) or path < photo or path.name == photo.stem for path in others)


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """`dog.jpg` is also under its whole name, as `dog.jpg.png` must leave it `dog.jpg.xmp`."""
    paths = defaultdict(list)
    for name in next(os.walk(folder), ("", [], []))[2]:  # none if it cannot be listed
        for stem in {name, os.path.splitext(name)[0]}:
            paths[stem.casefold()].append(folder / name)
    return paths


def _is_raw(path: Path) -> bool:
    return path.suffix.lower() in UNREADABLE
