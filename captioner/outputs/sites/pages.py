"""A page's file: finding it, reading it, and changing nothing in it but alt text."""

import codecs
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import chardet

from captioner import files
from captioner.errors import CaptionerError, cause
from captioner.outputs.sites.html_pictures import Tags, may_lack_alt
from captioner.outputs.sites.markdown_pictures import markdown_pictures
from captioner.outputs.sites.masking import Masked
from captioner.outputs.sites.pictures import Picture

log = logging.getLogger(__name__)

HTML = (".html", ".htm", ".xhtml")
MARKDOWN = (".md", ".markdown", ".mdown", ".mkd", ".mdx")
NOT_THE_USERS = ("node_modules", "site-packages", "_site")  # installed, or built from the rest
MAX_BYTES = 32 << 20

_MAY_HAVE_PICTURES = re.compile(r"!\[|<img|\{\{[<%]\s*figure", re.IGNORECASE)
_CHARSET = re.compile(
    rb"""<(?:meta|\?xml)\b[^<>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.I
)
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def find_pages(path: Path) -> Iterator[Path]:
    """A file itself, or those under a folder, in a stable order."""
    if not path.is_dir():
        yield path
        return

    def refuse(error: OSError) -> None:
        raise CaptionerError(f"{error.filename}: {cause(error)}")

    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in NOT_THE_USERS
        )
        for name in folders:
            if os.path.islink(link := os.path.join(folder, name)):
                log.warning("left out %s: links to folders are not followed", link)
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith(HTML + MARKDOWN):
                yield Path(folder, name)


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_markdown = path.suffix.lower() in MARKDOWN
        self.base = ""  # from <base href>
        self._data = _read(path)
        self.encoding = _encoding(self._data, self.is_markdown)
        try:
            self.text = self._data.decode(self.encoding, "surrogateescape")
        except UnicodeError as error:
            raise CaptionerError(f"{path}: {cause(error)}") from None
        if "\0" in self.text:
            raise CaptionerError(f"{path}: not a text file; save it as UTF-8")
        self._pictures = self._parse(self.text, quickly=True)
        self.lacking = [picture for picture in self._pictures if picture.lacks_alt]

    def lines(self) -> Iterator[int]:
        """The line of each picture that is `lacking`."""
        line, done = 1, 0
        for picture in self.lacking:
            line += self.text.count("\n", done, picture.start)
            done = picture.start
            yield line

    def filled(self, captions: Mapping[Picture, str]) -> str:
        """The text with these captions in it. It is parsed again, to be sure they did no harm."""
        if self.encoded(self.text) != self._data:
            raise CaptionerError(f"{self.path}: {self.encoding} would change it; save it as UTF-8")
        pieces: list[str] = []
        done = 0
        for picture in filter(captions.__contains__, self.lacking):
            pieces += self.text[done : picture.start], self._spelt(picture, captions[picture])
            done = picture.end
        text = "".join(pieces) + self.text[done:]
        if not _same_but_for(captions, self._pictures, self._parse(text)):
            raise CaptionerError(f"{self.path}: left as it is, as alt text would change its markup")
        return text

    def encoded(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")

    def save(self, text: str) -> None:
        if not os.access(self.path, os.W_OK):
            raise CaptionerError(f"{self.path}: cannot write it (it is read-only)")
        files.write(self.path.resolve(), self.encoded(text))  # a link stays a link

    def _spelt(self, picture: Picture, caption: str) -> str:
        """Unless the encoding is surely Unicode, character references are the safe spelling."""
        written = picture.written(caption)
        if self.encoding.startswith("utf") or picture.syntax == "shortcode":
            return written
        return written.encode("ascii", "xmlcharrefreplace").decode()

    def _parse(self, text: str, quickly: bool = False) -> list[Picture]:
        """With `quickly`, a page on which no picture lacks alt text may give none at all."""
        if not _MAY_HAVE_PICTURES.search(text):
            return []
        masked = Masked(text, jsx=self.is_markdown)
        if self.is_markdown:
            return markdown_pictures(text, masked, mdx=self.path.suffix.lower() == ".mdx")
        if quickly and not may_lack_alt(masked):
            return []
        tags = Tags(masked.text, text, masked, "html")
        self.base = tags.base
        return tags.pictures


def _same_but_for(
    captions: Mapping[Picture, str], before: Sequence[Picture], after: Sequence[Picture]
) -> bool:
    return len(before) == len(after) and all(
        old.addresses == new.addresses
        and (bool(new.alt) if old in captions else old.alt == new.alt)
        for old, new in zip(before, after, strict=True)
    )


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CaptionerError(f"{path}: is past the limit for a page, 32 MB")
        if not path.is_file() or path.suffix.lower() not in HTML + MARKDOWN:
            raise CaptionerError(f"{path}: not an HTML or Markdown file")
        return path.read_bytes()
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None


def _encoding(data: bytes, is_markdown: bool) -> str:
    """One that gives the same bytes back, with their byte-order mark, which `read_text` does not.

    As in a browser, the mark counts first, and a guess comes last.
    """
    for encoding in ("utf-8", *_WIDE):
        if data.startswith("\ufeff".encode(encoding)):
            return encoding
    declared = ""
    if not is_markdown and (charset := _CHARSET.search(data, 0, 4096)):
        with suppress(LookupError, UnicodeError):
            if "<".encode(name := charset[1].decode()) == b"<":
                declared = codecs.lookup(name).name
    if data.isascii():
        return declared or ("utf-8" if is_markdown else "ascii")
    with suppress(UnicodeError):
        data.decode()
        return "utf-8" if declared in ("", "utf-8") else declared
    if declared not in ("", "utf-8"):
        return declared
    return (chardet.detect(data)["encoding"] or "ascii").lower()
