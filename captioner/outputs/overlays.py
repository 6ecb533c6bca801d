"""Saving overlays under their photos' names, without ever replacing another file."""

import hashlib
import os
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from matplotlib.figure import Figure

from captioner import files
from captioner.inference.results import Caption
from captioner.photos.finding import OVERLAY_MARK
from captioner.photos.loading import load_photo
from captioner.visual.animation import WIDTH, animation
from captioner.visual.figures import save_figure
from captioner.visual.scene import Scene, View

LONGEST_STEM = 200  # bytes; most file systems allow 255 for the whole name


class OverlayFolder:
    def __init__(self, folder: Path, suffix: str, inputs: Iterable[str]) -> None:
        self.folder, self.suffix = folder, suffix
        self.inputs = {os.path.realpath(path) for path in inputs}

    def save(self, figure: Figure, photo: str) -> Path:
        path, mark = self.place(photo)
        save_figure(figure, path, creator=mark)
        return path

    def animate(self, result: Caption, photo: str, view: View) -> Path:
        path, mark = self.place(photo)
        files.write(path, animation(load_photo(photo, WIDTH), Scene.of(result, view), mark))
        return path

    def place(self, photo: str) -> tuple[Path, str]:
        """`dog.jpg` gives `dog.png`, or `dog-1a2b3c4d.png` where that name is taken.

        The mark, for the file's metadata, says which photo it shows, so a later call redraws it.
        """
        tag = hashlib.sha256(os.fsencode(os.path.realpath(photo))).hexdigest()[:8]
        mark = f"{OVERLAY_MARK} {tag}"
        stem = os.fsencode(Path(photo).stem)[:LONGEST_STEM].decode(errors="ignore")
        stems = chain([stem, f"{stem}-{tag}"], (f"{stem}-{tag}-{n}" for n in count(2)))
        paths = (self.folder / f"{name}.{self.suffix}" for name in stems)
        return next(path for path in paths if self._may_write(path, mark)), mark

    def _may_write(self, path: Path, mark: str) -> bool:
        if not os.path.lexists(path):
            return True
        try:
            return os.path.realpath(path) not in self.inputs and mark.encode() in path.read_bytes()
        except OSError:
            return False
