"""COCO's caption files (2014 and 2017), and Karpathy's split files."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO

from captioner.data.dataset import SPLIT_NAMES, Dataset, Hints, Photo, split_by_name
from captioner.data.locating import Locator
from captioner.errors import CaptionerError


def read_coco_or_karpathy(content: dict[str, Any], path: Path, hints: Hints) -> Dataset:
    try:
        if "annotations" in content:
            return Dataset(["coco"], _read_coco(content, path, hints))
        return Dataset(["karpathy"], _read_karpathy(content, path, hints))
    except (KeyError, TypeError, AttributeError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else "a value of the wrong type"
        raise CaptionerError(
            f"neither COCO captions nor a Karpathy split file ({detail})"
        ) from None


def _read_coco(content: dict[str, Any], path: Path, hints: Hints) -> list[Photo]:
    """The file's name gives the split and the photos' folder, as in `captions_train2017.json`."""
    coco = COCO()
    coco.dataset = {"images": content["images"], "annotations": content["annotations"]}
    with contextlib.redirect_stdout(io.StringIO()):  # it chats, and stdout is for results
        coco.createIndex()

    part = path.stem.removeprefix("captions_")
    words = re.findall("[a-z]+", part.lower())
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    locator = Locator(root, hints.images, [part, f"images/{part}"])
    photos = []
    for image_id, image in coco.imgs.items():
        file = locator.find(image["file_name"])
        captions = tuple(annotation["caption"].strip() for annotation in coco.imgToAnns[image_id])
        photos.append(Photo(file, captions, split or split_by_name(file), image_id))
    return photos


def _read_karpathy(content: dict[str, Any], path: Path, hints: Hints) -> list[Photo]:
    locator = Locator(path.parent, hints.images)
    return [
        Photo(
            locator.find(str(Path(image.get("filepath", ""), image["filename"]))),
            tuple(sentence["raw"].strip() for sentence in image["sentences"]),
            SPLIT_NAMES[image["split"]],
            image.get("cocoid", image["filename"]),
        )
        for image in content["images"]
    ]
