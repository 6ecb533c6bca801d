"""A run's curves, by epoch."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

PANELS = {
    "Validation scores": {"val_cider": "CIDEr", "val_bleu4": "BLEU-4", "val_bleu": "BLEU"},
    "Training loss (nats a word)": {"nll": ""},
    "Entropy of attention (nats a word)": {"entropy": ""},
    "Doubly stochastic penalty": {"penalty": ""},
    "Reward (CIDEr-D of drawn captions)": {"reward": ""},
}


def curves(history: Sequence[Mapping[str, float]], best: float) -> Figure:
    figure = Figure((10, 6), dpi=120, layout="constrained")
    epochs = [row["epoch"] for row in history]
    panels = {title: keys for title, keys in PANELS.items() if keys.keys() & history[0].keys()}
    for place, (title, series) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, math.ceil(len(panels) / 2), place)
        for key, label in series.items():
            if key in history[0]:
                axes.plot(epochs, [row[key] for row in history], "o-", markersize=4, label=label)
        axes.axvline(best, color="grey", linestyle=":", label="best epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return figure
