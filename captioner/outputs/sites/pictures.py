"""A picture on a page: whether it has alt text, and how a caption is written into it."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import unquote

from captioner.photos.finding import SUFFIXES
from captioner.words.splitting import one_line

Syntax = Literal["html", "html in markdown", "markdown", "shortcode"]

# What editors, cameras and screenshot tools fill in.
_PLACEHOLDER = re.compile(
    r"""  (alt|alt[ _-]?text|alt[ ]tag|image[ ](alt[ ]text|description)|todo|tbd|placeholder
            |enter[ ]image[ ]description[ ]here|undefined|null)
        | (image|img|picture|pic|photo|graphic|screen[ ]?shot|untitled|unnamed|pasted[ ]image
            |dscn?|dscf|pxl|cleanshot)
          ([ _(-]*\d([\d\s_.:()-]|at|[ap]m|@2x)*)?
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Character references mean the same to every generator, which backslashes do not. Braces would
# start a template, and a bar would end a table's cell.
_SPECIAL = {
    "html": re.compile(r"[&<>{}]"),
    "html in markdown": re.compile(r"[&<>{}|`*_\[\]\\$]"),
    "markdown": re.compile(r"[<>{}|$~^]|&(?=[#\w]+;)"),
}
_NAMED = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}


@dataclass(frozen=True)
class Picture:
    addresses: tuple[str, ...]  # as the page gives them, best first
    alt: str | None  # None if it has none; "" marks decoration
    syntax: Syntax
    start: int  # a caption replaces the page's text from here...
    end: int  # ...to here,
    before: str = ""  # between these
    after: str = ""

    @property
    def lacks_alt(self) -> bool:
        return self.alt is None or is_placeholder(self.alt, self.addresses)

    def written(self, caption: str) -> str:
        """What takes the place of `start:end`, so that the caption is only ever read as text."""
        text = one_line(caption)
        if self.syntax == "shortcode":  # Hugo escapes the HTML, and has no way to write a backslash
            return self.before + text.replace("\\", "＼").replace('"', '\\"') + self.after
        text = _SPECIAL[self.syntax].sub(lambda special: _reference(special[0]), text)
        if self.syntax == "markdown":
            text = re.sub(r"[\\\[\]*_`]", r"\\\g<0>", text)
        else:
            text = text.replace(self.after, _reference(self.after))
        return self.before + text + self.after


def _reference(character: str) -> str:
    return _NAMED.get(character, f"&#{ord(character)};")


def is_placeholder(alt: str, addresses: tuple[str, ...]) -> bool:
    """In doubt it is a person's: "Ada Lovelace" stays, though the file be `Ada Lovelace.jpg`."""
    if "\n" in alt or "\r" in alt or not (alt := alt.strip()):
        return False
    files = [PurePosixPath(unquote(re.split("[?#]", address)[0])) for address in addresses]
    if alt in addresses or any(alt.casefold() == file.name.casefold() for file in files):
        return True
    stem, dot, suffix = alt.rpartition(".")
    if dot and f".{suffix.lower()}" in (*SUFFIXES, ".svg"):
        return " " not in stem or bool(_PLACEHOLDER.fullmatch(stem))
    is_slug = " " not in alt and alt.isascii() and (alt.islower() or re.search(r"[\d_]", alt))
    is_stem = is_slug and any(alt == file.stem for file in files)
    return bool(is_stem or _PLACEHOLDER.fullmatch(alt))
