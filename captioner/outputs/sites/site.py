"""All of a site's pages: which pictures lack alt text, and the pages with captions put in."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from captioner.errors import CaptionerError, name_all
from captioner.outputs.sites.addresses import Root, Unreachable
from captioner.outputs.sites.pages import Page, find_pages
from captioner.outputs.sites.pictures import Picture
from captioner.words.splitting import one_line

log = logging.getLogger(__name__)

SHOWN = 200  # characters of an address, which may hold a whole picture


class Site:
    """A page that cannot be used is reported and left alone, and the rest go on."""

    def __init__(self, paths: Sequence[Path], root: Path | None) -> None:
        self.root = Root(root) if root else Root.around(paths)
        self.pages = self._find(paths)
        self.failed = False
        self.lacking = 0  # pictures, counting each use
        self._to_fill: list[Path] = []

    def missing(self) -> Iterator[str]:
        """Each picture that lacks alt text, as `page:line: address`. No picture is opened."""
        for page in self._read(self.pages):
            self.lacking += len(page.lacking)
            yield from _places(page)

    def picture_files(self) -> list[Path]:
        """The file of each picture that lacks alt text, once. It lists those out of reach."""
        files: dict[Path, None] = {}
        for page in self._read(self.pages):
            self.lacking += len(page.lacking)
            self._to_fill += [page.path] * bool(page.lacking)
            for picture, place in zip(page.lacking, _places(page), strict=True):
                try:
                    files[self.root.locate(picture, page)] = None
                except Unreachable as reason:
                    log.warning("%s: %s", place, reason)
        return [*files]

    def edits(self, captions: Mapping[Path, str]) -> Iterator[tuple[Page, str, int]]:
        """Each page that gains alt text, its new text, and how many pictures gain it.

        Pages are read anew, so that what a person has typed while the model ran is kept.
        """
        for page in self._read(self._to_fill):
            texts: dict[Picture, str] = {}
            for picture in page.lacking:
                with suppress(Unreachable):
                    if text := one_line(captions.get(self.root.locate(picture, page), "")):
                        texts[picture] = text
            with self.reporting():
                if texts and (filled := page.filled(texts)) != page.text:
                    yield page, filled, len(texts)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except CaptionerError as error:
            log.error("%s", error)
            self.failed = True

    def _read(self, paths: Iterable[Path]) -> Iterator[Page]:
        for path in paths:
            with self.reporting():
                yield Page(path)

    def _find(self, paths: Sequence[Path]) -> list[Path]:
        """A page that has several names is read once, and not through a link if it need not be."""
        pages: dict[str, Path] = {}
        for named in paths:
            named_folder = Root(named)
            for page in find_pages(named):
                real = os.path.realpath(page)
                if not (page == named or named_folder.holds(real) or self.root.holds(real)):
                    log.warning("left out %s: the link leads out of the root", page)
                elif real not in pages or pages[real].is_symlink():
                    pages[real] = page
        if not pages:
            raise CaptionerError(f"{name_all(paths)}: no HTML or Markdown files here")
        return [*pages.values()]


def _places(page: Page) -> Iterator[str]:
    for picture, line in zip(page.lacking, page.lines(), strict=True):
        address = next(iter(picture.addresses), "")
        yield f"{page.path}:{line}: {address[:SHOWN]}{'…' * (len(address) > SHOWN)}"
