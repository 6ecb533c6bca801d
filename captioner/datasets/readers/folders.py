"""The files in a dataset's folder, and the ways to choose among several of one layout."""

import logging
import os
import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from captioner.datasets.dataset import split_named_in
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.errors import CaptionerError
from captioner.photos.finding import SUFFIXES

log = logging.getLogger(__name__)

DEPTH = 4  # as in `data/english/train/0000.parquet`
MAX_TRIED = 16  # files that are read to see which has the captions

Fits = Callable[[str], bool]  # whether a file is a dataset whose photos are there
Choice = Callable[[Path, list[str], Fits], list[str]]


def listing(folder: Path) -> list[str]:
    """The paths of the files that are not photos, nor hidden."""
    paths = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        steps = Path(parent).relative_to(folder).parts
        folders[:] = [name for name in folders if name[0] != "." and len(steps) < DEPTH - 1]
        visible = (name for name in names if not name.startswith((".", "~$")))
        paths += ["/".join((*steps, n)) for n in visible if not n.lower().endswith(SUFFIXES)]
    return sorted(paths)


def only_one(folder: Path, names: list[str], fits: Fits) -> list[str]:
    if len(names) > 1:
        raise _several(folder, names)
    return names


def of_one_year(folder: Path, names: list[str], fits: Fits) -> list[str]:
    """COCO's years hold the same photos under other splits."""
    if len({year for name in names for year in re.findall(r"(\d{4})\.json", name)}) > 1:
        raise _several(folder, names)
    return names


def by_split(folder: Path, names: list[str], fits: Fits) -> list[str]:
    """All of them, unless only some belong to a split."""
    named = [name for name in names if CaptionFile(folder / name, folder).split]
    # `english/train-0.parquet` and `german/train-0.parquet` are two datasets.
    above = {
        tuple(takewhile(lambda step: not split_named_in(step), name.split("/")[:-1]))
        for name in named
    }
    if len(above) > 1:
        raise _several(folder, named)
    if named and (others := sorted({*names} - {*named})):
        log.warning("%s: not read, as they name no split: %s", folder, _some(others))
    return named or names


def with_photos(folder: Path, names: list[str], fits: Fits) -> list[str]:
    """The one whose photos are there, as Karpathy's three files come together."""
    if len(names) == 1:
        return names
    fitting = [*filter(fits, names)] if len(names) <= MAX_TRIED else []
    if len(fitting) != 1:
        raise _several(folder, fitting or names)
    log.info("%s: reading %s, and not %s", folder, fitting[0], _some(sorted({*names} - {*fitting})))
    return fitting


def _several(folder: Path, names: list[str]) -> CaptionerError:
    return CaptionerError(
        f"{folder}: holds several datasets ({_some(names)}); name the file to use"
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
