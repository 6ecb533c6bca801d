"""Score several models on one split, with intervals, and draw their attention side by side."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from captioner.cli import options
from captioner.errors import UsageError
from captioner.evaluation.metrics.scorer import HEADLINES
from captioner.formats.checkpoint import Checkpoint
from captioner.outputs.records import printable

if TYPE_CHECKING:
    from captioner.evaluation.compare import Comparison

FIGURES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="runs' folders, checkpoints or bundled models")
    options.add_held_out(parser)
    options.add_search(parser)
    options.add_style(parser)
    add("--figure", type=Path, metavar="FILE", help="draw one input's reference under each model")
    add("--example", type=int, default=1, metavar="N", help="which input to draw (default: 1)")
    add("--lengths", type=Path, metavar="FILE", help="plot BLEU against the source's length")
    add("--json", action="store_true", help="print one JSON object")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    changes = options.search_options(args)
    for path in (args.figure, args.lengths):
        if path and path.suffix.lower() not in FIGURES:
            raise UsageError(f"{path}: a figure's name must end in {' or '.join(FIGURES)}")

    saved = [Checkpoint.load(args.runs[0])]
    config = saved[0].config.updated({"data.limit": args.limit or 0})
    saved += [Checkpoint.load(name, config.task) for name in args.runs[1:]]
    for name, checkpoint in zip(args.runs, saved, strict=True):
        data = checkpoint.config.data
        if (data.source, data.target) != (config.data.source, config.data.target):
            raise UsageError(f"{name}: has other languages than {args.runs[0]}")

    from captioner.devices import choose_device
    from captioner.evaluation.compare import Comparison
    from captioner.evaluation.splits import read_split
    from captioner.inference.on_torch import TorchModel
    from captioner.visual.figures import save_figure

    device = choose_device(args.device)
    models = [TorchModel.load(checkpoint, device) for checkpoint in saved]
    split, held_out = read_split(args.data, options.hints(args), config, args.split)
    if args.lengths:
        held_out.source_lengths()  # refuses photos now, and not after the scoring
    if not 1 <= args.example <= len(held_out):
        raise UsageError(f"--example must be from 1 to {len(held_out)}, not {args.example}")

    comparison = Comparison(held_out, args.encoder_weights)
    bar = tqdm(models, "scoring", unit="model", leave=False, disable=None)
    for name, model in zip(args.runs, bar, strict=True):
        comparison.add(name, model, model.config.searching(**changes), args.style)
    _print(comparison, split, args.json)
    if args.figure:
        save_figure(comparison.figure(args.example - 1), args.figure)
    if args.lengths:
        save_figure(comparison.by_length(), args.lengths)
    return int(held_out.left_out > 0)


def _print(comparison: "Comparison", split: str, as_json: bool) -> None:
    rows, items = comparison.rows(), len(comparison.entries[0].held_out)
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
