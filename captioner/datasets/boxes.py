"""Phrases with their boxes: from Flickr30k Entities (Plummer et al. 2015), or from COCO's."""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path, PurePath
from typing import NamedTuple
from xml.etree import ElementTree

import regex

from captioner import files
from captioner.config import MAX_WORDS
from captioner.datasets.dataset import Photo
from captioner.datasets.instances import (
    Instances,
    instance_files,
    read_with_categories,
    within_photo,
)
from captioner.errors import CaptionerError, cause
from captioner.photos.regions import Box, Region
from captioner.words.english.categories import mentions
from captioner.words.splitting import folded_words

PHRASE = regex.compile(r"\[/EN#([^\s/\]]+)[^\s\]]* ([^\[\]]*)\]")  # [/EN#chain/type its words]
EDGES = ("xmin", "ymin", "xmax", "ymax")
MAX_BOXES = 256  # of a photo
MAX_BYTES = 4 << 20  # of a file in a zip, once it is unpacked


class Phrase(NamedTuple):
    words: range  # its places in the caption
    region: Region


class Grounded(NamedTuple):
    """A caption, and those of its phrases that have boxes."""

    words: list[str]
    phrases: list[Phrase]


def is_coco(path: Path) -> bool:
    """Whether these are COCO's boxes, which belong to categories and not to phrases."""
    return bool(instance_files(path))


def read_boxes(path: Path, photos: Sequence[Photo]) -> dict[Path, list[Grounded]]:
    """Of either kind, for those of the photos that have a phrase with boxes."""
    if is_coco(path):
        return tie_to_captions(read_with_categories(path, photos), photos)
    return _read_entities(path, photos)


def tie_to_captions(instances: Instances, photos: Sequence[Photo]) -> dict[Path, list[Grounded]]:
    """A phrase is a caption's name for a category in its photo, and gets all of its boxes."""
    grounded: dict[Path, list[Grounded]] = {}
    for photo in photos:
        things = instances.things.get(photo.path, {})
        for caption in photo.captions if things else ():
            words = folded_words(caption)[:MAX_WORDS]
            named = mentions(words, instances.categories)
            if phrases := [Phrase(span, things[name]) for span, name in named if name in things]:
                grounded.setdefault(photo.path, []).append(Grounded(words, phrases))
    return grounded


def _read_entities(path: Path, photos: Sequence[Photo]) -> dict[Path, list[Grounded]]:
    """From a zip or a folder, for those of the photos that it covers. No other photo's are read.

    A photo's files are named after it, or after the part of its name before `_`.
    """
    grounded = {}
    with _listed(path) as (members, read):
        index = {member.parts[-2:]: member for member in members}
        if not any(key[0] == "Sentences" for key in index):
            kinds = "Sentences/ID.txt beside Annotations/ID.xml, and no instances_*.json"
            raise CaptionerError(f"{path}: holds no {kinds}")
        for photo in photos:
            stems = photo.path.stem, photo.path.stem.partition("_")[0]
            stem = next((s for s in stems if ("Sentences", f"{s}.txt") in index), None)
            if stem is None:
                continue
            if not (xml := index.get(("Annotations", f"{stem}.xml"))):
                raise CaptionerError(f"{path}: has Sentences/{stem}.txt, but no Annotations for it")
            regions = _regions(read(xml), path / xml)
            text = index["Sentences", f"{stem}.txt"]
            captions = (_grounded(line, regions, path / text) for line in read(text).splitlines())
            if with_boxes := [caption for caption in captions if caption.phrases]:
                grounded[photo.path] = with_boxes
    return grounded


def matched(words: Sequence[str], grounded: Sequence[Grounded]) -> list[Phrase]:
    """The phrases of the most alike caption that stand whole in this one, at their places here."""

    def likeness(caption: Grounded) -> float:
        return len({*words} & {*caption.words}) / len({*words} | {*caption.words})

    twin = max(grounded, key=likeness)
    blocks = SequenceMatcher(None, twin.words, words, autojunk=False).get_matching_blocks()
    return [
        Phrase(range(span.start - there + here, span.stop - there + here), region)
        for there, here, length in blocks
        for span, region in twin.phrases
        if there <= span.start and span.stop <= there + length
    ]


@contextmanager
def _listed(path: Path) -> Iterator[tuple[list[PurePath], Callable[[PurePath], str]]]:
    """The files in a folder or a zip, and a way to read one."""
    if path.is_dir():
        members = [PurePath(file.relative_to(path)) for file in sorted(path.rglob("*.*"))]
        yield members, lambda member: files.read_text(path / member)
        return
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None

    def read(member: PurePath) -> str:
        if archive.getinfo(names[member]).file_size > MAX_BYTES:
            raise CaptionerError(f"{path / member}: is past the limit for a file in a zip, 4 MB")
        try:
            with archive.open(names[member]) as file:
                # Asking for more would unpack more, if the zip understates the size.
                return files.read_stream(io.BytesIO(file.read(MAX_BYTES)), path / member)
        except CaptionerError:
            raise
        except Exception as error:  # each of a zip's codecs has its own
            raise CaptionerError(f"{path / member}: {cause(error)}") from None

    with archive:
        names = {PurePath(name): name for name in archive.namelist()}
        yield list(names), read


def _regions(xml: str, name: Path) -> dict[str, Region]:
    """Each chain's boxes. One box may belong to several chains."""
    boxes: dict[str, list[Box]] = {}
    try:
        root = ElementTree.fromstring(xml.lstrip())
        width, height = (_number(root, f"size/{side}") for side in ("width", "height"))
        if min(width, height) <= 0:
            raise ValueError("the photo's size must be above 0")
        things = root.findall("object[bndbox]")
        if len(things) > MAX_BOXES:
            raise ValueError(f"past the limit of {MAX_BOXES} boxes")
        for thing in things:
            left, top, right, bottom = (_number(thing, f"bndbox/{edge}") for edge in EDGES)
            # Pixels count from 1, and a box includes its last one.
            box = within_photo(
                Box((left - 1) / width, (top - 1) / height, right / width, bottom / height)
            )
            if not box:
                raise ValueError("a box is empty, or outside the photo")
            for chain in thing.findall("name"):
                boxes.setdefault((chain.text or "").strip(), []).append(box)
    except (ElementTree.ParseError, ValueError) as error:
        raise CaptionerError(f"{name}: {cause(error)}") from None
    return {chain: Region(tuple(of_chain)) for chain, of_chain in boxes.items()}


def _number(element: ElementTree.Element, path: str) -> float:
    text = element.findtext(path, "").strip()
    if not regex.fullmatch(r"-?\d{1,9}(\.\d*)?", text):
        raise ValueError(f"{path} is not a number")
    return float(text)


def _grounded(line: str, regions: dict[str, Region], name: Path) -> Grounded:
    pieces = PHRASE.split(line)  # plain text, then a chain, its phrase and plain text in turn
    if any("[/EN#" in plain for plain in pieces[::3]):
        raise CaptionerError(f"{name}: a phrase is not written as [/EN#chain/type its words]")
    words, phrases, before = folded_words(pieces[0]), [], pieces[0].strip()

    def extend(text: str) -> range:
        nonlocal before
        first, joins = len(words), before[-1:].isalnum()
        # Unless a mark follows it, the last word is split again, as a clitic may join it.
        words[first - joins :] = folded_words(" ".join([*words[first - joins :], text.strip()]))
        before = text.strip() or before
        return range(first, len(words))

    for chain, phrase, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if (places := extend(phrase)) and chain in regions:
            phrases.append(Phrase(places, regions[chain]))
        extend(plain)
    if len(words) > MAX_WORDS:
        raise CaptionerError(f"{name}: a caption is past the limit of {MAX_WORDS} words")
    return Grounded(words, phrases)
