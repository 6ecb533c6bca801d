"""Score several models on one split, with intervals, and draw their attention side by side."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from captioner.cli import options
from captioner.cli.console import printable
from captioner.errors import UsageError

if TYPE_CHECKING:
    from captioner.evaluation.comparison import Comparison

FIGURES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="runs' folders, checkpoints or bundled models")
    options.add_held_out(parser)
    options.add_search(parser)
    add("--figure", type=Path, metavar="FILE", help="draw one input's reference under each model")
    add("--example", type=int, default=1, metavar="N", help="which input to draw (default: 1)")
    add("--lengths", type=Path, metavar="FILE", help="plot BLEU against the source's length")
    add("--json", action="store_true", help="print one JSON object")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    changes, limit = options.search_options(args), options.limit(args)
    for path in (args.figure, args.lengths):
        if path and path.suffix.lower() not in FIGURES:
            raise UsageError(f"{path}: a figure's name must end in {' or '.join(FIGURES)}")

    from captioner.checkpoint import Checkpoint
    from captioner.evaluation.comparison import Comparison
    from captioner.evaluation.heldout import HeldOut
    from captioner.model.devices import choose_device
    from captioner.visual.figures import save_figure

    device = choose_device(args.device)
    models = [Checkpoint.load(args.runs[0])]
    config = models[0].config
    models += [Checkpoint.load(name, config.task) for name in args.runs[1:]]
    for name, model in zip(args.runs, models, strict=True):
        ours, first = model.config.data, config.data
        if (ours.source, ours.target) != (first.source, first.target):
            raise UsageError(f"{name}: has other languages than {args.runs[0]}")
    if args.lengths and not config.translates:
        raise UsageError("--lengths is for translation models")
    held = HeldOut(args.data, options.hints(args), config, limit, args.split)
    if not 1 <= args.example <= held.usable:
        raise UsageError(f"--example must be from 1 to {held.usable}, not {args.example}")

    comparison = Comparison()
    bar = tqdm(models, "scoring", unit="model", leave=False, disable=None)
    for name, model in zip(args.runs, bar, strict=True):
        model.decoder.to(device)
        exam = held.exam(model, args.encoder_weights)
        comparison.add(name, model, exam, model.config.searching(**changes))
    _print(comparison, held.split, args.json)
    if args.figure:
        save_figure(comparison.figure(args.example - 1), args.figure)
    if args.lengths:
        save_figure(comparison.by_length(), args.lengths)
    return int(held.usable < held.listed)


def _print(comparison: "Comparison", split: str, as_json: bool) -> None:
    from captioner.evaluation.metrics import HEADLINES

    rows, items = comparison.rows(), len(comparison.entries[0].exam)
    if as_json:
        print(json.dumps({"split": split, "items": items, "runs": rows}))
        return
    metrics = [metric for metric in HEADLINES if metric in rows[0]]
    titles = [title for metric in metrics for title in (HEADLINES[metric], "difference")]
    table = [["run", "attention", *titles, "parameters", "training"]]
    for row in rows:
        cells = [printable(row["run"]), row["attention"]]
        for metric in metrics:
            gap = _interval(row[metric]["difference"], "+") if row is not rows[0] else ""
            cells += [_interval(row[metric]["score"]), gap]
        seconds = row["training_seconds"]
        time = "unknown" if seconds is None else f"{math.ceil(seconds / 60)} min"
        table.append([*cells, f"{row['parameters'] / 1e6:.2f} M", time])
    print(f"{split}: {items} items, 95% intervals, and paired differences from the first run")
    _print_aligned(table)


def _interval(estimate: dict[str, Any], sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.1f}" for number in estimate.values())
    return f"{value} [{low}, {high}]"


def _print_aligned(table: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
