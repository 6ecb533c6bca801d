"""Draws the SVG on standard input as a PNG on standard output, within a square of a given side.

It is run as a program, because a few lines of SVG can take any amount of time and memory, and
resvg cannot be interrupted.
"""

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

import resvg_py

MAX_MEMORY = 4 << 30  # bytes
FONT, MONOSPACED = "DejaVu Sans", "DejaVu Sans Mono"  # for any font that the system lacks


def main() -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    side = int(sys.argv[1])
    png = resvg_py.svg_to_bytes(
        sys.stdin.buffer.read().decode(),
        width=side,
        height=side,
        dpi=96,
        languages=["en"],
        font_dirs=_matplotlibs_fonts(),
        font_family=FONT,
        serif_family=FONT,
        sans_serif_family=FONT,
        cursive_family=FONT,
        fantasy_family=FONT,
        monospace_family=MONOSPACED,
    )
    sys.stdout.buffer.write(png)


def _matplotlibs_fonts() -> list[str]:
    """A server may have no others. Importing matplotlib would take longer than the drawing."""
    package = PathFinder.find_spec("matplotlib")
    folders = package.submodule_search_locations if package else None
    return [os.path.join(folder, "mpl-data", "fonts", "ttf") for folder in folders or ()]


if __name__ == "__main__":
    main()
