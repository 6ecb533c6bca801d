"""A folder in which `dog.txt` or `dog.caption` beside `dog.jpg` holds its captions, one a line."""

import logging
from pathlib import Path

from captioner.datasets.dataset import SPLIT_NAMES, Dataset, Hints, Photo, Problem, split_by_name
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.errors import CaptionerError
from captioner.files import read_text
from captioner.photos.finding import find_photos

log = logging.getLogger(__name__)


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    folder, dataset, rivals = file.path, Dataset(["sidecar"]), 0
    suffixes = (".caption", ".txt") if hints.caption_column == "caption" else (".txt", ".caption")
    for photo in find_photos(folder):
        sidecars = [sidecar for suffix in suffixes if (sidecar := _beside(photo, suffix))]
        rivals += len(sidecars) > 1
        try:
            if not sidecars:
                raise CaptionerError(f"{photo}: has no .txt beside it")
            lines = tuple(filter(None, map(str.strip, read_text(sidecars[0]).split("\n"))))
        except CaptionerError as error:
            dataset.problems.append(Problem("caption", str(error)))
            continue
        split = SPLIT_NAMES.get(photo.relative_to(folder).parts[0].lower())
        dataset.photos.append(Photo(photo, lines, split or split_by_name(photo), photo.name))
    if rivals and not hints.caption_column:
        log.warning(
            "%s: %d photos have both a .txt and a .caption; the .txt is read, "
            "unless you give --caption-column caption",
            folder,
            rivals,
        )
    return dataset if dataset.photos else None


def _beside(photo: Path, suffix: str) -> Path | None:
    names = photo.with_suffix(suffix), photo.with_suffix(suffix.upper()), Path(f"{photo}{suffix}")
    return next((name for name in names if name.is_file()), None)
