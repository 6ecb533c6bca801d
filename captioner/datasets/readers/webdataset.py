"""WebDataset: a tar in which `0001.txt` or `0001.json` holds the captions of `0001.jpg`."""

import json
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from tarfile import TarInfo
from typing import NamedTuple

from captioner.datasets.dataset import SPLIT_NAMES, Dataset, Hints, Photo, Problem, split_by_name
from captioner.datasets.readers import columns, llava
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.tar_members import GZIP, MAX_TEXT_BYTES, Tar
from captioner.datasets.shards import Packed
from captioner.errors import CaptionerError, UsageError, cause
from captioner.photos.finding import SUFFIXES

TEXTS = ("txt", "text", "caption", "json")  # the first of these that a sample has is read

Captions = tuple[str, ...] | CaptionerError


class Text(NamedTuple):
    rank: int  # of its kind: the lowest wins
    captions: Captions


def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    named = file.path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))
    if not (file.head[257:262] == b"ustar" or (named and file.path.is_file())):
        return None
    tar, dataset = Tar(file.path, not file.head.startswith(GZIP)), Dataset(["webdataset"])
    # The usual samples are neighbours, but `tar -c` on a folder mixes them.
    photos: list[Packed] = []
    texts: dict[str, Text] = {}
    kinds = (hints.caption_column.lower().lstrip("."), "json") if hints.caption_column else TEXTS
    for member, content in _members(tar, kinds, dataset.problems):
        name = member.name.removeprefix("./")
        if _is_photo(name, hints):
            photos.append(Packed(tar, member.offset_data, member.size, name))
        elif kind := _kind(name, kinds):
            stem, rank = name[: -len(kind) - 1], kinds.index(kind)
            if stem not in texts or rank < texts[stem].rank:
                texts[stem] = Text(rank, _captions(member, content, hints))
    _pair(photos, texts, file, dataset)
    if not (dataset.photos or any(problem.kind == "shard" for problem in dataset.problems)):
        fault = "holds no photo with a .txt or .json of its name; if it is no WebDataset, unpack it"
        dataset.problems.insert(0, Problem("shard", f"{file.path}: {fault}"))
    return dataset


def _members(
    tar: Tar, kinds: tuple[str, ...], problems: list[Problem]
) -> Iterator[tuple[TarInfo, bytes]]:
    def report(fault: str) -> None:
        problems.append(Problem("shard", f"{tar.path}: {fault}"))

    try:
        for member, content in tar.members(lambda name: bool(_kind(name, kinds)), report):
            if not member.name.rpartition("/")[2].startswith("."):  # such as macOS adds
                yield member, content
    except (CaptionerError, OSError, EOFError, zlib.error, RecursionError, OverflowError) as error:
        report(f"cannot be read to its end: {cause(error)}")


def _is_photo(name: str, hints: Hints) -> bool:
    suffix = hints.image_column
    return name.lower().endswith(f".{suffix.lower().lstrip('.')}" if suffix else SUFFIXES)


def _kind(name: str, kinds: tuple[str, ...]) -> str | None:
    return next((kind for kind in kinds if name.lower().endswith(f".{kind}")), None)


def _captions(member: TarInfo, content: bytes, hints: Hints) -> Captions:
    """A fault counts only if no better file of the sample turns up."""
    try:
        if member.size > MAX_TEXT_BYTES:
            raise ValueError("is past the limit for a text in a tar, 1 MB")
        text = content.decode("utf-8-sig")
        if not member.name.lower().endswith(".json"):
            return columns.clipped(columns.texts(text.splitlines()))
        if not isinstance(record := json.loads(text), dict):
            return columns.clipped(columns.texts(record))
        keys = llava.caption_keys(list(record), hints)
        return columns.clipped([t for key in keys for t in llava.captions(key, record[key])])
    except (ValueError, RecursionError, UsageError) as error:
        return CaptionerError(f"{member.name}: {cause(error)}")


def _pair(
    photos: list[Packed], texts: dict[str, Text], file: CaptionFile, dataset: Dataset
) -> None:
    """A text goes to the photo of its name, or else to the one whose name begins alike."""
    stems = {photo.name.rpartition(".")[0] for photo in photos}
    spare: dict[str, str] = {}
    for other in sorted((s for s in texts if s not in stems), key=lambda s: texts[s].rank):
        spare.setdefault(_key(other), other)
    used, names = set(), set()
    for packed in photos:
        name, path = packed.name, file.path / packed.name.lstrip("/")
        likeliest_first = name.rpartition(".")[0], name, spare.get(_key(name))
        stem = next((stem for stem in likeliest_first if stem in texts), None)
        captions = texts[stem].captions if stem else ()
        if name in names:
            captions = CaptionerError("the shard has two photos of this name")
        names.add(name)
        used.add(stem)
        if isinstance(captions, CaptionerError) or not captions:
            dataset.problems.append(Problem("row", f"{path}: {captions or 'has no caption'}"))
            continue
        folder = SPLIT_NAMES.get(name.partition("/")[0].lower())
        split = file.split or folder or split_by_name(path)
        dataset.photos.append(Photo(path, captions, split, path.name, packed))
    lone = [stem for stem in spare.values() if stem not in used and texts[stem].captions]
    keys = {_key(name) for name in names} if lone else set()
    for stem in (stem for stem in lone if _key(stem) not in keys and not stem.startswith("__")):
        dataset.problems.append(Problem("row", f"{file.path}: the sample {stem} has no photo"))


def _key(name: str) -> str:
    """The format names a sample by the path up to the first dot of the file's name."""
    path = PurePosixPath(name)
    return str(path.parent / path.name.partition(".")[0])
