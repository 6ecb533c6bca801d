"""Which of a picture's writing is worth quoting, and a caption that quotes it.

A wrong quote does more harm than none, so each doubt ends in silence.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import regex

from captioner.inference.grounding import Grounding
from captioner.inference.recent import Later
from captioner.inference.results import Caption
from captioner.inference.writing import Line
from captioner.photos.regions import WHOLE, Box, Region, placed
from captioner.search.steering import Steering, within
from captioner.words.splitting import fold, folded_words, join_words

SURE = 0.9  # the least confidence of each line of a quote
LONGEST = 100  # characters
STEEPEST = 30  # degrees
ALIKE, ALIKE_IN_TYPE = 1.4, 1.12  # the most by which a title's lines differ, on a sign and a page
STANDS_OUT = 1.2  # times the size of a page's usual line
LARGE = 0.04  # the least size in a scene
TOP = 0.2  # the part of a page in which a title needs no larger type
RIM = 0.15  # the part of a scene, at its top and its foot, where photographers sign

PAGES = ("screenshot", "document", "chart", "diagram", "map")  # kinds that are full of writing

# Less than a word is as often an icon, a window or a twig.
_WORDY = regex.compile(r"(?:\p{L}[.&]?){3}|\p{Han}{2}|^\p{L}{2}\w+$")
_LEGIBLE = regex.compile(r"[\p{L}\p{N}].*[\p{L}\p{N}]|&")
_CREDIT = regex.compile(
    r"[©ⓒ]|\(c\)|copyright|all rights|\b(?:photo|image|picture)s? ?(?:by|credit|:)|shot on"
    r"|shutterstock|getty ?images|istock|alamy|dreamstime|depositphotos|123rf|adobe ?stock",
    regex.I,
)
_ADDRESS = regex.compile(r"https?:|www\.|\w\.(?:com|net|org)\b|@\w", regex.I)
_DATE = regex.compile(
    r"[\W\d]*(?:(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    r"|[ap]m|[年月日])[\W\d]*)+(?<=\d.*)",
    regex.I,
)
# A screen reader would spell out a path or a line of code, mark by mark.
_CODE = regex.compile(r"[{}=_]|\w\(\w|\w/\S*/|\p{L}\.\p{L}{2,}\.\p{L}")
_MENU_BAR = regex.compile(r"File(?:.*(?:Edit|View|Help).*)?|Edit|View|Help")

Title = list[Line]


def choose(writing: Sequence[Line], kind: str | None) -> Title:
    """The lines to quote, in their order. A picture of no known kind is taken for a scene."""
    lines = [line for line in writing if line.slant <= STEEPEST and _tells(line.text, kind)]
    wordy = [line for line in lines if _WORDY.search(line.text)]
    if not wordy:
        return []
    title = (_heading if kind in PAGES else _sign)(wordy, lines, kind)
    is_sure = all(line.confidence >= SURE for line in title)
    is_code = kind == "screenshot" and _CODE.search(wording(title))
    return title if is_sure and not is_code and len(wording(title)) <= LONGEST else []


def wording(title: Title) -> str:
    """A word that is broken after a hyphen gets no space."""
    text = regex.sub(r"(?<=\w-)\n", "", "\n".join(line.text for line in title))
    return join_words(text.split())


def _tells(text: str, kind: str | None) -> bool:
    """A credit, a date or an address says nothing of a picture, unless it is a logo's name."""
    is_address = kind != "logo" and _ADDRESS.search(text)
    is_stamp = is_address or _CREDIT.search(text) or _DATE.fullmatch(text)
    return bool(_LEGIBLE.search(text)) and not is_stamp


def _sign(wordy: Sequence[Line], lines: Sequence[Line], kind: str | None) -> Title:
    """The largest writing in a scene or a logo."""
    largest = max(wordy, key=lambda line: line.size)
    title = _title(largest, lines, ALIKE)
    left, top, right, bottom = _box_round(title)
    on_rim = top > 1 - RIM or bottom < RIM
    is_cut_off = (left == 0 or right == 1) and right - left < 0.5
    is_aside = kind != "logo" and (on_rim or is_cut_off)
    return title if largest.size >= LARGE and not is_aside else []


def _heading(wordy: Sequence[Line], lines: Sequence[Line], kind: str | None) -> Title:
    """Of a page: what is in larger type than the rest, or else what stands first."""
    first, largest = wordy[0], max(wordy, key=lambda line: line.size)
    if len(wordy) == 1 and kind == "screenshot":
        return _title(first, lines, ALIKE)
    if largest.size >= STANDS_OUT * median(line.size for line in wordy) and largest.box.top < 0.5:
        return _title(largest, lines, ALIKE_IN_TYPE)
    if kind in ("diagram", "map") or first.box.top > TOP or _MENU_BAR.fullmatch(first.text):
        return []
    title = _title(first, lines, ALIKE)
    if kind == "chart" or first is title[-1]:
        return title
    # What lies close under a window's title is its contents, unless a sentence runs on.
    return title if title[title.index(first) + 1].text[0].islower() else [first]


def _title(start: Line, lines: Sequence[Line], leeway: float) -> Title:
    """A line, and all those of about its size that run on from it or into it."""
    alike = [line for line in lines if 1 / leeway <= line.size / start.size <= leeway]
    title = [start]
    for member in title:  # which grows
        title += [line for line in alike if line not in title and _adjoin(member, line)]
    return sorted(title, key=lambda line: (_row_top(line, title), line.box.left))


def _row_top(line: Line, lines: Sequence[Line]) -> float:
    return min(other.box.top for other in lines if other is line or _share_a_row(line, other))


def _gaps(one: Line, other: Line) -> tuple[float, float]:
    """Across, in characters, and down, in lines. An overlap is a gap of less than 0."""
    a, b = one.box, other.box
    character = (a.right - a.left + b.right - b.left) / len(one.text + other.text)
    across = max(a.left, b.left) - min(a.right, b.right)
    down = max(a.top, b.top) - min(a.bottom, b.bottom)
    return across / character, down / min(a.bottom - a.top, b.bottom - b.top)


def _share_a_row(one: Line, other: Line) -> bool:
    across, down = _gaps(one, other)
    return across > -1.5 and down < -0.5


def _adjoin(one: Line, other: Line) -> bool:
    across, down = _gaps(one, other)
    return across < 1.5 if _share_a_row(one, other) else across < 0 and down < 0.5


def _box_round(lines: Sequence[Line]) -> Box:
    lefts, tops, rights, bottoms = zip(*(line.box for line in lines), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


def quoted(caption: Caption, writing: Sequence[Line], steering: Steering) -> Caption:
    """With the `writing` of its region, and ending in a quote if the user's demands allow one."""
    region, title = caption.region or WHOLE, choose(writing, caption.kind)
    caption = replace(
        caption, writing=[line._replace(box=placed(line.box, region)) for line in writing]
    )
    if not title:
        return caption
    lead = [*caption._language.before_a_quote([*map(fold, caption.words)])]
    quote = (f"“{wording(title)}”" if lead else f"(“{wording(title)}”)").split()
    said = tuple(folded_words(join_words([*caption.words, *lead, *quote])))
    if (
        steering.max_words
        and max(len(said), len(caption.words + lead + quote)) > steering.max_words
    ):
        return caption
    if any(within(phrase, said) for phrase in steering.exclude):
        return caption
    confidence = min(line.confidence for line in title)
    return _extended(caption, lead, quote, placed(_box_round(title), region), confidence)


def _extended(
    caption: Caption, lead: list[str], quote: list[str], box: Box, confidence: float
) -> Caption:
    """Each new word's maps lie evenly on the box. Scores and keywords stay those of the model."""
    count = len(lead + quote)
    cover = Region((box,)).cover(caption.attention.shape[1:])
    maps = np.tile(cover / cover.sum(), (count, 1, 1))
    added = Grounding(maps, [None] * len(lead) + [box] * len(quote), [False] * count)
    assert caption._ground
    return replace(
        caption,
        words=caption.words + lead + quote,
        probabilities=caption.probabilities + [1.0] * len(lead) + [confidence] * len(quote),
        attention=np.concatenate([caption.attention, maps]),
        unknown=caption.unknown + [False] * count,
        gates=caption.gates and caption.gates + [1.0] * count,
        _things=caption.words if caption._things is None else caption._things,
        _usable=caption.confidence,
        _ground=Later(partial(_joined, caption._ground, added)),
    )


def _joined(ground: Callable[[], Grounding], added: Grounding) -> Grounding:
    return Grounding.joined([ground(), added])
