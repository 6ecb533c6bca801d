"""The figures of a training run and of `captioner compare`."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from captioner.visual.figures import bare_axes, text_style
from captioner.visual.light import spotlight
from captioner.visual.overlay import draw_map

PANEL, GAP, LEFT, TOP = 0.95, 0.04, 1.35, 0.35  # inches
DPI = 110
MARKERS = "os^Dv<>PX*"
CURVES = {
    "Validation scores": {"val_cider": "CIDEr", "val_bleu4": "BLEU-4", "val_bleu": "BLEU"},
    "Training loss (nats a word)": {"nll": ""},
    "Entropy of attention (nats a word)": {"entropy": ""},
    "Doubly stochastic penalty": {"penalty": ""},
    "Reward (CIDEr-D of sampled captions)": {"reward": ""},
}


def curves(history: Sequence[Mapping[str, float]], best: float) -> Figure:
    """A run's figures by epoch. Epoch 0, its starting model, has only scores."""
    figure = Figure((10, 6), dpi=120, layout="constrained")
    panels = {title: keys for title, keys in CURVES.items() if keys.keys() & history[-1].keys()}
    for place, (title, series) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, math.ceil(len(panels) / 2), place)
        for key, label in series.items():
            if points := [(row["epoch"], row[key]) for row in history if key in row]:
                axes.plot(*zip(*points, strict=True), "o-", markersize=4, label=label)
        axes.axvline(best, color="grey", linestyle=":", label="best epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return figure


def maps_by_model(
    photo: Image.Image,
    words: Sequence[str],
    models: Sequence[tuple[str, np.ndarray]],  # a label, and maps (words, rows, columns)
) -> Figure:
    """A row for each model and a column for each word."""
    side = round(2 * DPI * PANEL)
    pixels = np.asarray(photo.resize((side, side), Image.Resampling.LANCZOS))  # as models see it
    step = PANEL + GAP
    width, height = LEFT + step * len(words), TOP + step * len(models)
    figure = Figure((width, height), dpi=DPI, facecolor="white")
    for row, (label, maps) in enumerate(models):
        for column, (word, weights) in enumerate(zip(words, maps, strict=True)):
            left, bottom = LEFT + column * step, height - TOP - row * step - PANEL
            axes = bare_axes(figure, left, bottom, PANEL, PANEL)
            draw_map(axes, pixels, spotlight(weights, (side, side)))
            if row == 0:
                axes.set_title(word, size=11, pad=4, **text_style())
            if column == 0:
                name = textwrap.fill(label, 14, break_on_hyphens=False)
                axes.set_ylabel(name, rotation=0, ha="right", va="center", size=11, **text_style())
    return figure


def length_plot(
    groups: Sequence[np.ndarray],  # the source lengths in each group of sentences
    models: Sequence[tuple[str, Sequence[float]]],  # a label, and each group's BLEU
) -> Figure:
    figure = Figure((7.5, 4.2), dpi=DPI, layout="constrained")
    axes = figure.add_subplot()
    places = range(len(groups))
    lines = [
        axes.plot(places, scores, marker=MARKERS[i % len(MARKERS)])[0]
        for i, (_, scores) in enumerate(models)
    ]
    axes.set_xticks(
        places, [f"{lengths.min()}–{lengths.max()}\n({len(lengths)})" for lengths in groups]
    )
    axes.set(xlabel="source length in tokens (sentences)", ylabel="BLEU")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e6ea")
    legend = figure.legend(lines, [label for label, _ in models], loc="outside right upper")
    legend.set_frame_on(False)
    for text in legend.get_texts():
        text.set(**text_style())
    return figure
