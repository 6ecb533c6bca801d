"""Alignment matrices: a row for each translated word, a column for each source word."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from captioner.visual.figures import text_style

CELL, MARGIN, WIDEST = 0.22, 1.3, 16.0  # inches
LARGEST_PANEL = 24.0
LONGEST_LABEL = 18  # characters


def alignments(
    source: Sequence[str],
    words: Sequence[str],
    panels: Sequence[tuple[str, np.ndarray]],  # a title, and weights (words, source)
) -> Figure:
    """All panels share one scale, from white at 0 to dark at 1."""
    cell = min(CELL, LARGEST_PANEL / max(len(source), len(words), 1))
    width, height = len(source) * cell + MARGIN / 4, len(words) * cell + MARGIN
    rows = math.ceil(len(panels) / max(1, int(WIDEST / width)))
    columns = math.ceil(len(panels) / rows)
    size = (columns * width + 1.5 * MARGIN, rows * height + MARGIN / 3)
    figure = Figure(size, dpi=130, layout="constrained", facecolor="white")
    style = text_style()
    small: dict[str, Any] = style | {"size": 45 * cell}

    for i, (title, weights) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, i + 1)
        if weights.size:
            axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set_xticks(range(len(source)), _clipped(source), rotation=90, **small)
        axes.set_yticks([] if i % columns else range(len(words)))
        if i % columns == 0:
            axes.set_yticklabels(_clipped(words), **small)
        axes.set_title(title, size=12, **style)
        axes.tick_params(length=0)
        axes.spines[:].set_color("#c8ccd4")
    return figure


def _clipped(words: Sequence[str]) -> list[str]:
    return [
        word if len(word) <= LONGEST_LABEL else word[: LONGEST_LABEL - 1] + "…" for word in words
    ]
