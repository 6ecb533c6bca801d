"""What all figures share. None goes through pyplot, so none needs a screen."""

from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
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


def save_figure(figure: Figure, path: Path, creator: str = "captioner") -> None:
    """PNG, PDF or SVG, by the suffix. Text stays text, in the font type that publishers ask for."""
    style = matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"})
    with style, replacing(path) as scratch:
        figure.savefig(scratch, metadata={"Creator": creator})
