"""A folder in which `dog.txt` or `dog.caption` beside `dog.jpg` holds its captions, one a line."""

import logging
from pathlib import Path

from captioner.datasets.dataset import SPLIT_NAMES, Dataset, Hints, Photo, Problem, split_by_name
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.errors import CaptionerError
from captioner.files import read_text
from captioner.photos.finding import find_photos, is_master

log = logging.getLogger(__name__)


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    folder, dataset, rivals = file.path, Dataset(["sidecar"]), 0
    suffixes = (".caption", ".txt") if hints.caption_column == "caption" else (".txt", ".caption")
    for photo in _photos(folder, suffixes):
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


def _photos(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Among ordinary photos, a RAW, JPEG XL or SVG file is a twin or an icon, and no example."""
    photos = find_photos(folder)
    if not (ordinary := [photo for photo in photos if not is_master(photo)]):
        return photos
    stems = {photo.with_suffix("") for photo in ordinary}
    alone = (photo for photo in photos if photo.with_suffix("") not in stems)
    if captioned := [photo for photo in alone if any(_beside(photo, end) for end in suffixes)]:
        more = f" and {len(captioned) - 1} more" * (len(captioned) > 1)
        advice = "list RAW, JPEG XL and SVG files in a CSV to use them along with other photos"
        log.warning("left out %s%s: %s", captioned[0], more, advice)
    return ordinary


def _beside(photo: Path, suffix: str) -> Path | None:
    names = photo.with_suffix(suffix), photo.with_suffix(suffix.upper()), Path(f"{photo}{suffix}")
    return next((name for name in names if name.is_file()), None)
