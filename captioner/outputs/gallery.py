"""The --html file of a job: it gathers each result's entry, and is written at the end."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from captioner import files
from captioner.errors import CaptionerError, UsageError
from captioner.inference.results import Caption, Translation
from captioner.visual.entries import PHOTO_PIXELS, Entry, alignment_entry, error_entry, photo_entry
from captioner.visual.page import MARK, page
from captioner.visual.scene import View

log = logging.getLogger(__name__)

MAX_PHOTOS = 5000
MANY, MANY_PIXELS = 250, 500  # past this many photos each is kept smaller: 1,000 fit in 40 MB


class Gallery:
    def __init__(
        self,
        path: Path,
        images: Sequence[str],
        overwrite: bool,
        model: str,
        text: str | None = None,
        sentence: bool = False,
        view: View | None = None,
    ) -> None:
        """Refuses now, and not after the last photo, what it could not write."""
        if len(images) > MAX_PHOTOS:
            raise UsageError(f"{path}: a page holds {MAX_PHOTOS:,} photos, not {len(images):,}")
        if os.path.realpath(path) in map(os.path.realpath, images):
            raise UsageError(f"{path}: is one of the photos; choose another --html")
        if path.exists() and not (_is_ours(path) or overwrite):
            raise UsageError(f"{path}: already exists and is not captioner's; add --overwrite")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise CaptionerError(f"{path}: cannot write it ({folder} is not a writable folder)")
        self.path, self.model, self.text, self.sentence = path, model, text, sentence
        self.view = view
        self.pixels = MANY_PIXELS if len(images) > MANY else PHOTO_PIXELS
        self.entries: list[Entry] = []

    def add(self, image: str, result: Caption) -> None:
        entry = photo_entry(image, image, result, self.pixels, self.text, self.sentence)
        self.entries.append(entry | {"model": self.model})

    def add_translation(self, result: Translation) -> None:
        self.entries.append(alignment_entry(result.source, result) | {"model": self.model})

    def add_error(self, name: str, error: CaptionerError) -> None:
        self.entries.append(error_entry(name, str(error)))

    def write(self) -> None:
        """A call in which every input failed leaves the earlier page alone."""
        if any("error" not in entry for entry in self.entries):
            files.write(self.path, page(self.entries, self.view))
            log.info("wrote %s", self.path)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(1024)
