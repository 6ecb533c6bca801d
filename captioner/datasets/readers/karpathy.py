"""Karpathy's split files, such as `dataset_coco.json`."""

from pathlib import Path

from captioner.datasets.dataset import SPLIT_NAMES, Dataset, Hints, Photo
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.locating import Locator


@expecting("neither COCO captions nor a Karpathy split file")
def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    if not file.index or "annotations" in file.index:
        return None
    locator = Locator(file.path.parent, hints.images, within=file.within)
    # The three files come in one archive, and each dataset's photos in a folder of its name.
    named = (file.within or file.path.parent) / file.path.stem.removeprefix("dataset_")
    if named.is_dir() and not hints.images:
        locator.also(named)
    photos = [
        Photo(
            locator.find(str(Path(image.get("filepath", ""), image["filename"]))),
            tuple(sentence["raw"].strip() for sentence in image["sentences"]),
            SPLIT_NAMES[image["split"]],
            image.get("cocoid", image["filename"]),
        )
        for image in file.index["images"]
    ]
    return Dataset(["karpathy"], photos)
