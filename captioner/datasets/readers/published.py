"""The files in which the research datasets come: COCO's, Karpathy's, TextCaps' and Flickr8k's."""

import contextlib
import io
import logging
from pathlib import Path, PurePosixPath
from typing import Any

from pycocotools.coco import COCO

from captioner.datasets.dataset import (
    SPLIT_NAMES,
    Dataset,
    Hints,
    Photo,
    Problem,
    split_by_name,
    split_named_in,
)
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.locating import Locator
from captioner.files import read_text

log = logging.getLogger(__name__)

# `image_path` says `train/`, but the archives unpack to these. Validation photos are in the first.
TEXTCAPS_FOLDERS = ("train_images", "train_val_images/train_images", "test_images")
FLICKR8K_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


@expecting("not COCO's captions")
def read_coco(file: CaptionFile, hints: Hints) -> Dataset | None:
    """COCO's captions, of 2014 and 2017, and VizWiz's, which have the same shape.

    The file's name gives the split and the photos' folder, as in `captions_train2017.json`.
    """
    if "annotations" not in file.index:
        # A test split whose captions are kept secret.
        images = file.index.get("images")
        unlabelled = images and isinstance(images[0], dict) and "file_name" in images[0]
        return Dataset(["coco"]) if unlabelled else None
    coco, path = COCO(), file.path
    coco.dataset = {key: file.index[key] for key in ("images", "annotations")}
    with contextlib.redirect_stdout(io.StringIO()):  # it chats, and stdout is for results
        coco.createIndex()

    part = path.stem.removeprefix("captions_")
    split = split_named_in(part) or file.split
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    locator = Locator(root, hints.images, [part, f"images/{part}"], file.within)
    dataset, shared, flagged = Dataset(["coco"]), set(), 0
    for image in coco.dataset["images"]:
        if (name := image["file_name"]) != (other := coco.imgs[image["id"]]["file_name"]):
            fault = f"{name} and {other} share the id {image['id']}, and so their captions"
            dataset.problems.append(Problem("row", f"{path}: {fault}"))
            shared.add(image["id"])
    for image_id, image in coco.imgs.items() if coco.dataset["annotations"] else ():
        photo, annotations = locator.find(image["file_name"]), coco.imgToAnns[image_id]
        good = [annotation for annotation in annotations if not _is_flagged(annotation)]
        flagged += len(annotations) - len(good)
        if (good or not annotations) and image_id not in shared:
            captions = tuple(annotation["caption"].strip() for annotation in good)
            dataset.photos.append(Photo(photo, captions, split or split_by_name(photo), image_id))
    if flagged:
        log.info("%s: left out %d captions that it marks as rejected or canned", path, flagged)
    return dataset


def _is_flagged(annotation: dict[str, Any]) -> bool:
    """VizWiz marks spam, and the stock sentence for a photo that is too poor to describe."""
    return bool(annotation.get("is_rejected") or annotation.get("is_precanned"))


@expecting("neither COCO captions nor a Karpathy split file")
def read_karpathy(file: CaptionFile, hints: Hints) -> Dataset | None:
    """The split files, such as `dataset_coco.json`."""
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


@expecting("not TextCaps' records")
def read_textcaps(file: CaptionFile, hints: Hints) -> Dataset | None:
    """One record for each caption, which also repeats all the captions of its photo."""
    marked = {"caption_str", "reference_strs", "set_name"}.intersection(file.keys)
    if not marked or columns.candidates(file.keys, hints):
        return None
    locator = Locator(file.path.parent, hints.images, TEXTCAPS_FOLDERS, file.within)
    by_photo: dict[str, list[dict[str, str]]] = {}
    for _, record in file.records:
        by_photo.setdefault(record.get("image_path") or record["image_id"], []).append(record)
    dataset = Dataset(["textcaps"])
    if marked == {"set_name"}:  # the test split has no captions
        return dataset
    for name, records in by_photo.items():
        first = records[0]
        path = locator.find(name if locator.has(name) else PurePosixPath(name).name)
        captions = columns.texts([record.get("caption_str") for record in records])
        captions = captions or columns.texts(first.get("reference_strs"))
        split = split_named_in(f"{first.get('set_name')} {file.path.stem}") or split_by_name(path)
        dataset.photos.append(Photo(path, tuple(captions), split, first.get("image_id", name)))
    return dataset


def read_flickr8k(file: CaptionFile, hints: Hints) -> Dataset | None:
    """A table of captions, with the official lists of each split's photos beside it.

    The photos come in the lists' order, and those that they do not name take no part.
    """
    lists = {split: file.path.parent / name for split, name in FLICKR8K_LISTS.items()}
    if not (any(path.exists() for path in lists.values()) and file.text) or file.index:
        return None
    locator = tables.locator_for(file, hints)
    dataset, captions = tables.read_captions(file, hints, locator)
    names = {split: read_text(path).split() for split, path in lists.items()}
    listed = [(locator.find(name), split) for split in names for name in names[split]]
    if not any((photo, None) in captions for photo, _ in listed):
        return None
    dataset.formats = ["flickr8k"]
    in_splits: tables.Captions = {
        (photo, split): captions.get((photo, None), []) for photo, split in listed
    }
    return tables.with_photos(dataset, in_splits)
