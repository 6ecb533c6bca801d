"""TextCaps: one record for each caption, which also repeats all the captions of its photo."""

from pathlib import PurePosixPath

from captioner.datasets.dataset import Dataset, Hints, Photo, split_by_name, split_named_in
from captioner.datasets.readers import columns
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.locating import Locator

# `image_path` says `train/`, but the archives unpack to these. Validation photos are in the first.
FOLDERS = ("train_images", "train_val_images/train_images", "test_images")


@expecting("not TextCaps' records")
def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    marked = {"caption_str", "reference_strs", "set_name"}.intersection(file.keys)
    if not marked or columns.candidates(file.keys, hints):
        return None
    locator = Locator(file.path.parent, hints.images, FOLDERS, file.within)
    records: dict[str, list[dict[str, str]]] = {}
    for _, record in file.records:
        records.setdefault(record.get("image_path") or record["image_id"], []).append(record)
    dataset = Dataset(["textcaps"])
    for name, own in records.items() if marked != {"set_name"} else ():  # test has no captions
        path = locator.find(name if locator.has(name) else PurePosixPath(name).name)
        captions = columns.texts([record.get("caption_str") for record in own])
        captions = captions or columns.texts(own[0].get("reference_strs"))
        split = split_named_in(f"{own[0].get('set_name')} {file.path.stem}") or split_by_name(path)
        dataset.photos.append(Photo(path, tuple(captions), split, own[0].get("image_id", name)))
    return dataset
