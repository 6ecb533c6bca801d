"""Things with their boxes, in the layout of COCO's `instances_*.json` (Lin et al. 2014)."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from captioner.datasets.dataset import Photo, split_named_in
from captioner.errors import CaptionerError, cause
from captioner.photos.regions import Box, Region

PATTERNS = ("instances*.json", "annotations/instances*.json")


class Instances(NamedTuple):
    categories: frozenset[str]  # with those that none of the photos holds
    things: dict[Path, dict[str, Region]]  # each photo's categories, each with all its boxes


Things = dict[str, dict[str, Region]]  # as in `Instances`, but by a photo's file name


def instance_files(path: Path) -> list[Path]:
    """Empty if the path is of another kind."""
    if path.is_dir():
        return sorted(file for pattern in PATTERNS for file in path.glob(pattern))
    return [path] if path.suffix.lower() == ".json" else []


def read_instances(path: Path, photos: Sequence[Photo]) -> dict[Path, dict[str, Region]]:
    """From a file or a folder of them, for the photos whose file names they list."""
    return read_with_categories(path, photos).things


def read_with_categories(path: Path, photos: Sequence[Photo]) -> Instances:
    if not (files := instance_files(path)):
        raise CaptionerError(f"{path}: is not an instances_*.json, nor a folder that holds one")
    # The photos' own split comes first. It settles namesakes, and COCO's other files are huge.
    splits = {photo.split for photo in photos}
    files.sort(key=lambda file: split_named_in(file.stem) not in splits)
    wanted, categories = {photo.path.name for photo in photos}, set[str]()
    by_name: Things = {}
    for file in files:
        if missing := wanted - by_name.keys():
            names, things = _read(file, missing)
            categories.update(names)
            by_name |= things
    listed = (photo.path for photo in photos if photo.path.name in by_name)
    return Instances(frozenset(categories), {path: by_name[path.name] for path in listed})


def _read(file: Path, wanted: Collection[str]) -> tuple[list[str], Things]:
    try:
        index = json.loads(file.read_bytes())
    except OSError as error:
        raise CaptionerError(f"{file}: {cause(error)}") from None
    except (ValueError, RecursionError) as error:
        raise CaptionerError(f"{file}: not JSON ({cause(error)})") from None
    try:
        return _parse(index, wanted)
    except KeyError as error:
        fault = f"{error} is missing"
    except (TypeError, AttributeError, OverflowError):
        fault = "a field is of the wrong type"
    except ValueError as error:
        fault = cause(error)
    raise CaptionerError(f"{file}: not COCO's boxes ({fault})")


def _parse(index: Any, wanted: Collection[str]) -> tuple[list[str], Things]:
    categories = {category["id"]: category["name"].strip() for category in index["categories"]}
    named = ((PureWindowsPath(image["file_name"]).name, image) for image in index["images"])
    images = {image["id"]: (name, image) for name, image in named if name in wanted}
    boxes: dict[Any, dict[str, list[Box]]] = {key: defaultdict(list) for key in images}
    for thing in index["annotations"]:
        if thing["image_id"] in images and not thing.get("iscrowd"):
            if thing["category_id"] not in categories:
                raise ValueError(f"no category has the id {thing['category_id']!r}")
            if box := _box(thing["bbox"], *images[thing["image_id"]]):
                boxes[thing["image_id"]][categories[thing["category_id"]]].append(box)
    things = {
        name: {category: Region(tuple(alike)) for category, alike in boxes[key].items()}
        for key, (name, _) in images.items()
    }
    return [*filter(None, categories.values())], things


def _box(bbox: Sequence[float], name: str, image: Any) -> Box | None:
    """None for one with no area inside the photo: COCO itself has a few."""
    width, height = image["width"], image["height"]
    if not (width > 0 and height > 0):
        raise ValueError(f"the size of {name} must be above 0")
    if len(bbox) != 4 or not all(map(math.isfinite, bbox)):
        raise ValueError(f"a bbox of {name} is not four numbers")
    x, y, across, down = bbox
    return within_photo(Box(x / width, y / height, (x + across) / width, (y + down) / height))


def within_photo(box: Box) -> Box | None:
    """The part of a box that is inside the photo, if it has any area."""
    box = Box(*(min(1.0, max(0.0, share)) for share in box))
    return box if box.left < box.right and box.top < box.bottom else None
