"""Everything that is wrong with a dataset's photos and captions, found at once before long work."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from captioner.config import MAX_CHARACTERS
from captioner.datasets.dataset import SPLITS, Dataset, Photo, Problem
from captioner.datasets.fetching import Fetched, fetch, storage_order
from captioner.datasets.progress import tracked
from captioner.errors import CaptionerError, cause
from captioner.photos.loading import load_photo
from captioner.prefetch import ahead
from captioner.words.splitting import has_words

log = logging.getLogger(__name__)

SHOWN = 5  # problems of each kind, where they are not the point of the command
AHEAD = 64  # photos


Finding = bytes | Problem  # the digest of a photo that decodes, or why it does not


def examine(photos: Sequence[Photo]) -> list[Finding]:
    results = ahead(_examine, fetch(photos), AHEAD)
    return list(tracked(results, "checking", len(photos), unit="photo"))


def checked(
    dataset: Dataset, examine: Callable[[Sequence[Photo]], list[Finding]] = examine
) -> Dataset:
    """The dataset that training and evaluation use, with all its problems.

    A photo that is in two splits, under any name, stays only in the one that is more held out.
    """
    problems = list(dataset.problems)
    photos = [kept for photo in dataset.photos if (kept := _with_good_captions(photo, problems))]

    digests = {}
    distinct = sorted({photo.path: photo for photo in photos}.values(), key=storage_order)
    for photo, finding in zip(distinct, examine(distinct), strict=True):
        if isinstance(finding, Problem):
            problems.append(finding)
        else:
            digests[photo.path] = finding
    readable = [photo for photo in photos if photo.path in digests]
    photos, repeats = _with_rows_joined(readable, digests)
    return Dataset(dataset.formats, _without_leaks(photos, digests, problems), problems, repeats)


def usable(
    dataset: Dataset, examine: Callable[[Sequence[Photo]], list[Finding]] = examine
) -> Dataset:
    """`checked`, with a warning of the first problems of each kind."""
    dataset = checked(dataset, examine)
    warn_of(dataset.problems)
    return dataset


def warn_of(problems: Sequence[Problem]) -> None:
    seen: Counter[str] = Counter()
    for kind, message in problems:
        seen[kind] += 1
        if seen[kind] <= SHOWN:
            log.warning("%s", message)
    if more := sum(max(0, count - SHOWN) for count in seen.values()):
        log.warning("and %d more problems; `captioner inspect` lists them all", more)


def _with_good_captions(photo: Photo, problems: list[Problem]) -> Photo | None:
    good = []
    for text in photo.captions or ("",):
        if len(text) > MAX_CHARACTERS:
            fault = f"a caption is past the limit of {MAX_CHARACTERS:,} characters"
        elif not has_words(text):
            fault = f"the caption {text!r} has no words" if text else "a caption is empty"
        else:
            good.append(text)
            continue
        problems.append(Problem("caption", f"{photo.path}: {fault}"))
    if not good:
        return None
    return photo if len(good) == len(photo.captions) else replace(photo, captions=tuple(good))


def _with_rows_joined(photos: list[Photo], digests: dict[Path, bytes]) -> tuple[list[Photo], int]:
    """A shard with one caption to a row repeats the photo. Also gives the number of such rows."""
    kept: list[Photo] = []
    firsts: dict[bytes, Photo] = {}
    later: dict[Path, dict[Path, Photo]] = {}
    for photo in photos:
        if photo.packed:
            label = f"{photo.split}/{photo.packed.name}".encode(errors="backslashreplace")
            first = firsts.setdefault(digests[photo.path] + label, photo)
            if first.path != photo.path:
                later.setdefault(first.path, {})[photo.path] = photo
                continue
        kept.append(photo)
    for i, photo in enumerate(kept):
        if rows := later.get(photo.path):
            more = (text for row in rows.values() for text in row.captions)
            kept[i] = replace(photo, captions=(*photo.captions, *more))
    return kept, sum(map(len, later.values()))


def _without_leaks(
    photos: list[Photo], digests: dict[Path, bytes], problems: list[Problem]
) -> list[Photo]:
    """Each path once, with all its captions. A copy within one split is named, but stays."""
    originals: dict[bytes, Photo] = {}
    for photo in sorted(photos, key=lambda photo: -SPLITS.index(photo.split)):
        originals.setdefault(digests[photo.path], photo)
    kept: dict[Path, Photo] = {}
    for photo in photos:
        original = originals[digests[photo.path]]
        if photo.split != original.split:
            fault = f"left out of {photo.split}: it is {original.path} in {original.split}"
            problems.append(Problem("leaked", f"{photo.path}: {fault}"))
            continue
        restyled = photo.path == original.path and photo.notes.styles != original.notes.styles
        if photo is not original and not restyled:
            fault = f"the same photo as {original.path}"
            problems.append(Problem("duplicate", f"{photo.path}: {fault}"))
        if earlier := kept.get(photo.path):
            new = tuple(text for text in photo.captions if text not in earlier.captions)
            notes = earlier.notes.joined(photo.notes)
            photo = replace(earlier, captions=earlier.captions + new, notes=notes)
        kept[photo.path] = photo
    return list(kept.values())


def _examine(photo: Fetched) -> Finding:
    path, source = photo
    if isinstance(source, Path) and not os.path.isfile(path):
        return Problem("missing", f"{path}: no such photo")
    try:
        photo.load(load_photo, 1)
        if isinstance(source, bytes):
            return hashlib.sha256(source).digest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except CaptionerError as error:
        return Problem("unreadable", str(error))
    except OSError as error:
        return Problem("unreadable", f"{path}: {cause(error)}")
