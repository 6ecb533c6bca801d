"""Finding the photo that a caption file means, wherever and however its name was written."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from captioner.photos.finding import SUFFIXES

# Where photos lie, seen from their caption file. Flickr8k's archive does spell it "Flicker".
USUAL_FOLDERS = (
    "images",
    "photos",
    "Flicker8k_Dataset",
    "Flickr8k_Dataset",
    "Flickr8k_Dataset/Flicker8k_Dataset",
    "flickr30k_images",
    "flickr30k-images",
)


def loose(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


class Locator:
    def __init__(
        self,
        root: Path,
        images: Path | None,
        folders: Sequence[str] = (),
        within: Path | None = None,
    ) -> None:
        """Looks in `images` if given, else in `root`, and in the likely folders inside it.

        `within` is the folder that the user named, which is looked in last.
        """
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._origins: dict[Path, str] = {}
        self._user_named_folder = images is not None
        base = images or root
        likely = self._inside(base, folders)
        self._roots = [*likely, base] if folders else [base, *likely]
        self._likeliest = likely[0] if likely else base
        if within and within != root and not images:
            self.also(within, folders)

    def also(self, base: Path, folders: Sequence[str] = ()) -> None:
        self._roots += [*self._inside(base, folders), base]

    def find(self, name: str) -> Path:
        """The photo's path or, if there is none, the place where it was expected."""
        for root in self._roots:
            if os.path.isfile(root / name):
                return root / name
        parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]
        # A path from another machine, or into a moved folder, is right only towards its end.
        foreign = self._user_named_folder or bool(PureWindowsPath(name).anchor)
        for first in range(len(parts) if foreign else 1):
            for root in self._roots:
                if (path := self._walk(root, parts[first:])) and os.path.isfile(path):
                    # One `1.jpg` cannot stand in for both `/a/1.jpg` and `/b/1.jpg`.
                    origin = loose(parts[first - 1]) if first else ""
                    if not origin or self._origins.setdefault(path, origin) == origin:
                        return path
        return self._likeliest / name

    def has(self, name: str) -> bool:
        return os.path.isfile(self.find(name))

    def is_under(self, folder: Path, name: str) -> bool:
        """Whether the name leads from that very folder to a file, however it is spelt."""
        path = self._walk(folder, [part for part in name.split("/") if part not in ("", ".")])
        return path is not None and os.path.isfile(path)

    def _inside(self, base: Path, folders: Sequence[str]) -> list[Path]:
        inside = (self._walk(base, name.split("/")) for name in (*folders, *USUAL_FOLDERS))
        return [folder for folder in inside if folder and folder.is_dir()]

    def _walk(self, folder: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            matches = [part] if part == ".." else self._listing(folder).get(loose(part), [])
            if part not in matches and len(matches) != 1:
                return None
            folder /= part if part in matches else matches[0]
        return folder

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        """A folder's entries by loose name; a photo also answers to its name without a suffix."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            _, folders, files = next(os.walk(folder), ("", [], []))  # empty if it cannot be listed
            for entry in folders + files:
                stem, suffix = os.path.splitext(key := loose(entry))
                for name in (key, stem) if suffix in SUFFIXES else (key,):
                    listing.setdefault(name, []).append(entry)
        return self._listings[folder]
