"""From a picture's address on a page to its file, which must be within the site's root."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from captioner.errors import CaptionerError
from captioner.outputs.sites.pages import Page
from captioner.outputs.sites.pictures import Picture

# Generators serve these folders, too, as `/`.
SERVED = ("", "static", "public", "docs", "content")

_STRING = r"""["'`](?P<path>[^"'`{}]+)["'`]"""
_BASE_URL = r"(?:\.?site\.(?:base_?url|url|github\.url)|base_url|base_path)"
# The templates whose meaning is the same on every site, and what each stands for.
_TEMPLATES = [
    (re.compile(template, re.IGNORECASE), meaning)
    for template, meaning in (
        (rf"(?:\{{\{{-?\s*{_BASE_URL}\s*-?\}}\}})++(?=\{{)", ""),
        (rf"(?:\{{\{{-?\s*{_BASE_URL}\s*-?\}}\}})++", "/"),
        (
            rf"\{{\{{-?\s*{_STRING}(?:\s*\|\s*(?:(?:relative_|absolute_|rel|abs)?url"
            rf"|prepend:\s*{_BASE_URL}))+\s*-?\}}\}}",
            r"/\g<path>",
        ),
        (rf"\{{\{{-?\s*(?:rel|abs)URL\s+{_STRING}\s*-?\}}\}}", r"/\g<path>"),
        (r"\{%-?\s*link\s+(?P<path>[^\s{}]+)\s*-?%\}", r"/\g<path>"),
        (rf"\{{\s*useBaseUrl\({_STRING}\)\s*\}}", r"/\g<path>"),
        (rf"\{{\s*(?:require\()?{_STRING}(?:\)(?:\.default)?|)\s*\}}", r"\g<path>"),
        (r"@site/|pathname://", "/"),
        (r"\{(?:static|attach)\}", ""),
    )
]
_ELSEWHERE = re.compile(r"[a-z][a-z\d+.-]*:|//", re.IGNORECASE)


class Unreachable(CaptionerError):
    """It says why, and leaves the naming of the page and the picture to its catcher."""


class Root:
    def __init__(self, folder: Path) -> None:
        self.folder = os.path.realpath(folder)
        self._real = cache(os.path.realpath)

    @classmethod
    def around(cls, paths: Sequence[Path]) -> "Root":
        """The deepest folder that holds them all."""
        folders = [os.path.realpath(path if path.is_dir() else path.parent) for path in paths]
        try:
            return cls(Path(os.path.commonpath(folders)))
        except ValueError:
            raise CaptionerError("the pages are on several drives; name one with --root") from None

    def holds(self, real_path: str) -> bool:
        return real_path.startswith(os.path.join(self.folder, ""))

    def locate(self, picture: Picture, page: Page) -> Path:
        """The real path of the first of its files that can be reached."""
        reasons = []
        for address in picture.addresses:
            try:
                return self._file(address, page)
            except Unreachable as reason:
                reasons.append(reason)
        raise reasons[0] if reasons else Unreachable("it has no address")

    def _file(self, address: str, page: Page) -> Path:
        outside = False
        for place in self._places(address, page):
            for spelling in (place, *(unicodedata.normalize(f, place) for f in ("NFC", "NFD"))):
                if not self.holds(real := self._real(spelling)):
                    outside = True
                elif os.path.isfile(real):
                    return Path(real)
        raise Unreachable("it is outside the root; see --root" if outside else "no such file")

    def _places(self, address: str, page: Page) -> Iterator[str]:
        name = _path(address)
        if page.base and not name.startswith("/"):
            folder, slash, _ = _path(page.base).rpartition("/")
            name = folder + slash + name
        if name.startswith("/"):
            yield from (os.path.join(self.folder, folder, name.lstrip("/")) for folder in SERVED)
            return
        beside = self._real(page.path.parent)
        yield os.path.normpath(os.path.join(beside, name))
        if page.is_markdown and name.startswith("../") and page.path.stem.lstrip("_") != "index":
            yield os.path.normpath(os.path.join(beside, name[3:]))  # a.md is served as a/index.html


def _path(address: str) -> str:
    for template, meaning in _TEMPLATES:
        if known := template.match(address):
            address = known.expand(meaning) + address[known.end() :]
            address = re.sub("^/+", "/", address)
    address = address.replace("\\", "/")
    if address.lower().startswith("data:"):
        raise Unreachable("it is embedded in the page")
    if _ELSEWHERE.match(address):
        raise Unreachable("it is not a local file, and nothing is fetched")
    if re.search(r"\{[{%]|^\{", address):
        raise Unreachable("a template gives its address")
    path = unquote(re.split("[?#]", address)[0])
    if "\0" in path or not path:
        raise Unreachable("it names no file")
    return path
