"""COCO's caption files (2014 and 2017), and Karpathy's split files."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO

from captioner.data.dataset import Photo, image_folder, split_by_name
from captioner.data.flickr import FOLDERS
from captioner.errors import CaptionerError
from captioner.files import read_json

KARPATHY_SPLITS = {"train": "train", "restval": "train", "val": "val", "test": "test"}


def read_json_captions(path: Path, images: Path | None) -> list[Photo]:
    content = read_json(path)
    try:
        reader = _read_coco if "annotations" in content else _read_karpathy
        return reader(content, path, images)
    except (KeyError, TypeError, AttributeError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else "a value of the wrong type"
        raise CaptionerError(
            f"{path}: neither COCO captions nor a Karpathy split file ({detail})"
        ) from None


def _read_coco(content: Any, path: Path, images: Path | None) -> list[Photo]:
    """The file's name gives the split and the photos' folder, as in `captions_train2017.json`."""
    coco = COCO()
    coco.dataset = {"images": content["images"], "annotations": content["annotations"]}
    with contextlib.redirect_stdout(io.StringIO()):  # it chats, and stdout is for results
        coco.createIndex()

    part = path.stem.removeprefix("captions_")
    named = re.search(r"(?<![a-z])(train|val|test)(?:id|idation)?(?![a-z])", part.lower())
    root = images or (path.parent.parent if path.parent.name == "annotations" else path.parent)
    folder = image_folder(root, part, f"images/{part}", "images")
    return [
        Photo(
            folder / image["file_name"],
            tuple(annotation["caption"].strip() for annotation in coco.imgToAnns[image_id]),
            named[1] if named else split_by_name(image["file_name"]),
            image_id,
        )
        for image_id, image in coco.imgs.items()
    ]


def _read_karpathy(content: Any, path: Path, images: Path | None) -> list[Photo]:
    folder = images or image_folder(path.parent, *FOLDERS)
    return [
        Photo(
            folder / image.get("filepath", "") / image["filename"],
            tuple(sentence["raw"].strip() for sentence in image["sentences"]),
            KARPATHY_SPLITS[image["split"]],
            image.get("cocoid", image["filename"]),
        )
        for image in content["images"]
    ]
