"""What all figures share. None goes through pyplot, so none needs a screen."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from captioner.files import replacing

INK = "#1b1b1f"

# matplotlib ships DejaVu alone; these supply the scripts that it lacks, where they are installed.
_FALLBACKS = (
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


@cache
def font_families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACKS if name in installed)]


def text_style() -> dict[str, Any]:
    """For users' words: any script, and a `$` is not mathematics."""
    return {"family": font_families(), "parse_math": False, "color": INK}


def bare_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """For a picture. Its place is in inches."""
    across, down = figure.get_size_inches()
    box = (left / across, bottom / down, width / across, height / down)
    return figure.add_axes(box, frameon=False, xticks=[], yticks=[])


def centred_lines(widths: Sequence[float], room: float) -> list[tuple[int, float]]:
    """Each word's line, and its left edge from the middle. A width includes a space."""
    lines: list[list[float]] = [[]]
    for width in widths:
        if lines[-1] and sum(lines[-1]) + width > room:
            lines.append([])
        lines[-1].append(width)
    return [
        (row, sum(line[:i]) - sum(line) / 2)
        for row, line in enumerate(lines)
        for i in range(len(line))
    ]


def save_figure(figure: Figure, path: Path, creator: str = "captioner") -> None:
    """PNG, PDF or SVG, by the suffix. Text stays text, in the font type that publishers ask for."""
    style = matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"})
    with style, replacing(path) as scratch:
        figure.savefig(scratch, metadata={"Creator": creator})
