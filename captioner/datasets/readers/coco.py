"""COCO's caption files, of 2014 and 2017, and VizWiz's, which have the same shape."""

import contextlib
import io
import logging

from pycocotools.coco import COCO

from captioner.datasets.dataset import Dataset, Hints, Photo, Problem, split_by_name, split_named_in
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.locating import Locator

log = logging.getLogger(__name__)


@expecting("not COCO's captions")
def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    """The file's name gives the split and the photos' folder, as in `captions_train2017.json`."""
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
        found, own = locator.find(image["file_name"]), coco.imgToAnns[image_id]
        # VizWiz marks spam, and the stock sentence for a photo that is too poor to describe.
        good = [a for a in own if not (a.get("is_rejected") or a.get("is_precanned"))]
        flagged += len(own) - len(good)
        if (good or not own) and image_id not in shared:
            captions = tuple(annotation["caption"].strip() for annotation in good)
            dataset.photos.append(Photo(found, captions, split or split_by_name(found), image_id))
    if flagged:
        log.info("%s: left out %d captions that it marks as rejected or canned", path, flagged)
    return dataset
