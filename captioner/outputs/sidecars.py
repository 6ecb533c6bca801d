"""A `.txt` file beside each photo, which holds its caption."""

import os
from collections.abc import Sequence
from pathlib import Path

from captioner import files
from captioner.errors import CaptionerError
from captioner.photos.finding import is_master


class Sidecars:
    def __init__(self, images: Sequence[str], overwrite: bool) -> None:
        """dog.jpg and dog.png would share dog.txt: it is the first one's, and dog.nef's last."""
        by_claim = sorted(images, key=is_master)
        self.owners = {os.path.splitext(image)[0]: image for image in reversed(by_claim)}
        self.overwrite = overwrite

    def write(self, image: str, caption: str, outdated: str = "") -> None:
        """`outdated` is a caption of ours that may be replaced."""
        stem = os.path.splitext(image)[0]
        path, owner, text = Path(f"{stem}.txt"), self.owners[stem], caption + "\n"
        if owner != image and is_master(image):
            return  # its twin is the same picture, and has the file
        if owner != image or path == Path(image):
            raise CaptionerError(f"{image}: gets no sidecar, as {path} belongs to {owner}")
        is_free = self.overwrite or not os.path.lexists(path)
        if not (is_free or files.read_text(path) in (text, outdated + "\n")):
            raise CaptionerError(f"{path}: already exists and was kept; --overwrite replaces it")
        files.write(path, text)
