"""Flickr8k, in its official layout and in Kaggle's."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from captioner.data.dataset import Photo, image_folder, split_by_name
from captioner.errors import CaptionerError
from captioner.files import read_text

SPLIT_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
# The official archive does spell it "Flicker".
FOLDERS = (
    "Images",
    "images",
    "Flicker8k_Dataset",
    "Flickr8k_Dataset/Flicker8k_Dataset",
    "Flickr8k_Dataset",
)


def read_tokens(path: Path, images: Path | None) -> list[Photo]:
    """`Flickr8k.token.txt`: lines of `name#number<TAB>caption`."""
    pairs = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        name, tab, caption = line.partition("\t")
        if tab:
            pairs.append((name.rsplit("#", 1)[0], caption))
        elif line.strip():
            raise CaptionerError(f"{path}: line {number} is not `photo#0<TAB>caption`")
    return _photos(pairs, path, images)


def read_kaggle(path: Path, images: Path | None) -> list[Photo]:
    """`captions.txt`: CSV under the header `image,caption`."""
    reader = csv.reader(io.StringIO(read_text(path)), skipinitialspace=True, strict=True)
    try:
        rows = [row for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise CaptionerError(f"{path}: line {reader.line_num}: {error}") from None
    if not rows or [cell.strip().lower() for cell in rows[0]] != ["image", "caption"]:
        raise CaptionerError(f"{path}: the first line is not the header `image,caption`")
    # Some copies leave the commas within a caption unquoted.
    return _photos(((name, ",".join(rest)) for name, *rest in rows[1:]), path, images)


def _photos(pairs: Iterable[tuple[str, str]], path: Path, images: Path | None) -> list[Photo]:
    captions = defaultdict(list)
    for name, caption in pairs:
        captions[name.strip()].append(caption.strip())

    lists = {split: path.parent / name for split, name in SPLIT_LISTS.items()}
    if any(file.exists() for file in lists.values()):
        splits = [(name, split) for split in lists for name in read_text(lists[split]).split()]
    else:
        splits = [(name, split_by_name(name)) for name in captions]

    root = path.parent.parent if path.parent.name == "Flickr8k_text" else path.parent
    folder = images or image_folder(root, *FOLDERS)
    return [Photo(folder / name, tuple(captions[name]), split, name) for name, split in splits]
