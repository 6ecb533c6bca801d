"""The pictures of a page of HTML."""

import re
from bisect import bisect
from html import unescape
from html.parser import HTMLParser
from typing import NamedTuple

from captioner.outputs.sites.masking import MARKED, Masked
from captioner.outputs.sites.pictures import Picture, Syntax

RAW_TEXT = ("script", "style", "textarea", "title", "xmp", "iframe", "noembed", "noframes")
CODE = ("pre", "code")
# Where scripts that load pictures late keep the address. `src` is then only a stand-in.
LAZY = ("data-src", "data-lazy-src", "data-original", "data-srcset")
# A name that is given in another way, or bound by a framework.
LABELS = ("aria-label", "aria-labelledby", ":alt", "v-bind:alt", "[alt]", "[attr.alt]", "th:alt")

_NAMES = "|".join(("img", "picture", "source", "base", *CODE, *RAW_TEXT))
_OF_INTEREST = re.compile(rf"</?(?:{_NAMES})[\s/>]", re.IGNORECASE)
# A run of other tags, written so plainly that there is one way to read them, with their text.
_PLAIN_RUN = re.compile(
    rf"""(?:(?!{_OF_INTEREST.pattern})</?[a-z]\w*+(?: [\w-]++="[^"<>]*+")*+>[^<]*+)++""",
    re.IGNORECASE | re.ASCII,
)
_COMMENT_END = re.compile("(?<=<!--)-?>|--!?>")
_IMG = re.compile(r"<img[\s/>]", re.IGNORECASE)
# html.parser gives a tag's position, but not those of its attributes. This is the standard's rule.
_ATTRIBUTE = re.compile(
    r"""[\s/]*+([^\s/>][^\s/>=]*+)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|[^\s>]*+))?""", re.ASCII
)
_CANDIDATE = re.compile(r"[\s,]*+(\S*[^\s,])(?:,+|\s+(\d++(?:\.\d++)?)[wx]|\s|$)")


class _Attribute(NamedTuple):
    text: str
    quote: str
    start: int  # of its value, with the quotes
    end: int


class Tags(HTMLParser):
    """Reads `source`, which is the masked page or as much of it as is HTML."""

    CDATA_CONTENT_ELEMENTS = RAW_TEXT  # type: ignore[misc]

    def __init__(self, source: str, page: str, masked: Masked, syntax: Syntax) -> None:
        super().__init__()
        self._page, self._masked, self._syntax = page, masked, syntax
        self._pictures: list[Picture] = []
        self._at = 0
        self._sources: list[str] | None = None  # within a <picture>
        self._open_code: list[int] = []
        self._code: list[int] = []  # where each stretch of code starts and ends, in turn
        self.base = ""
        # It is not closed: like a browser, it stops at a tag or a comment that never ends.
        self.feed(source)

    @property
    def pictures(self) -> list[Picture]:
        return [picture for picture in self._pictures if not self.is_code(picture.start)]

    def is_code(self, position: int) -> bool:
        return bisect(self._code, position) % 2 == 1

    def parse_starttag(self, i: int) -> int:
        """Most of a parser's time would go on other tags and their attributes."""
        self._at = i
        if run := _PLAIN_RUN.match(self.rawdata, i):
            return run.end()
        if _OF_INTEREST.match(self.rawdata, i):
            return super().parse_starttag(i)
        return self.check_for_whole_start_tag(i)

    def parse_endtag(self, i: int) -> int:
        self._at = i
        if _OF_INTEREST.match(self.rawdata, i):
            return super().parse_endtag(i)
        return self.rawdata.find(">", i) + 1 or -1

    def parse_comment(self, i: int, report: bool = True) -> int:
        """Older Pythons miss the ends that browsers also take."""
        end = _COMMENT_END.search(self.rawdata, i + 4)
        if end:
            self._add_code(i, end.end())
        return end.end() if end else -1

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # older Pythons raise on `<![anything else]>`

    def updatepos(self, i: int, j: int) -> int:
        return j  # lines need not be counted

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in CODE:
            self._open_code.append(self._at)
        elif tag == "picture":
            self._sources = []
        elif tag in ("img", "source", "base"):
            attributes = _attributes(self.rawdata, self._at + 1 + len(tag))
            if tag == "img":
                self._add_picture(attributes)
            elif tag == "source" and self._sources is not None:
                self._sources += _addresses(attributes)
            elif tag == "base" and "href" in attributes and not self.base:
                self.base = self._masked.restored(attributes["href"].text)

    def handle_endtag(self, tag: str) -> None:
        if tag == "picture":
            self._sources = None
        elif tag in CODE and self._open_code:
            self._add_code(self._open_code.pop(), self._at)

    def _add_code(self, start: int, end: int) -> None:
        del self._code[bisect(self._code, start) :]  # what it encloses
        self._code += start, end

    def _add_picture(self, attributes: dict[str, _Attribute]) -> None:
        addresses = tuple(
            map(self._masked.restored, _addresses(attributes) + (self._sources or []))
        )
        is_shortcode = self._page[self._at] != "<"
        syntax: Syntax = "shortcode" if is_shortcode else self._syntax
        if alt := attributes.get("alt"):
            quote = alt.quote or '"'
            text = self._masked.restored(alt.text)
            self._pictures.append(
                Picture(addresses, text, syntax, alt.start, alt.end, quote, quote)
            )
        elif addresses and not _needs_none(attributes, is_shortcode):
            src = attributes.get("src")
            end = src.end if src and src.text else self._at + len("<img")
            quote = (src and src.quote) or '"'
            self._pictures.append(
                Picture(addresses, None, syntax, end, end, f" alt={quote}", quote)
            )


def may_lack_alt(masked: Masked) -> bool:
    """A quick look at all that could be an `img`, in code or not, spares most pages the parser."""
    reached = 0
    for tag in _IMG.finditer(masked.text):
        if tag.start() < reached:
            return True
        attributes = _attributes(masked.text, tag.end() - 1)
        reached = max((attribute.end for attribute in attributes.values()), default=0)
        if "alt" not in attributes:
            return True
        addresses = tuple(map(masked.restored, _addresses(attributes)))
        if Picture(addresses, attributes["alt"].text, "html", 0, 0).lacks_alt:
            return True
    return False


def _attributes(source: str, position: int) -> dict[str, _Attribute]:
    """Of two with one name, the first counts."""
    attributes: dict[str, _Attribute] = {}
    while attribute := _ATTRIBUTE.match(source, position):
        written, position = attribute[2] or "", attribute.end()
        quote = written[:1] if written[:1] in ("'", '"') else ""
        text = unescape(written[1:-1] if quote else written)
        start = position - len(written)
        attributes.setdefault(attribute[1].lower(), _Attribute(text, quote, start, position))
    return attributes


def _addresses(attributes: dict[str, _Attribute]) -> list[str]:
    given = {name: found.text.strip() for name, found in attributes.items() if found.text.strip()}
    names = [name for name in LAZY if name in given] or [n for n in ("src", "srcset") if n in given]
    return [
        address
        for name in names
        for address in (_largest_first(given[name]) if name.endswith("set") else [given[name]])
    ]


def _largest_first(srcset: str) -> list[str]:
    sizes = {
        address: float(size or 1) for address, size in _CANDIDATE.findall(srcset.rstrip(", \t\r\n"))
    }
    return sorted(sizes, key=lambda address: -sizes[address])


def _needs_none(attributes: dict[str, _Attribute], is_shortcode: bool) -> bool:
    """It is hidden from screen readers, or named otherwise, perhaps by a template."""
    said = {name: attribute.text.lower() for name, attribute in attributes.items()}
    return (
        said.get("role") in ("presentation", "none")
        or said.get("aria-hidden") == "true"
        or any(said.get(name) for name in LABELS)
        or any(map(MARKED.search, said))
        or (is_shortcode and bool(said.get("caption")))  # Hugo uses that as the alt text
    )
