"""Show what a dataset or a checkpoint holds, and what is wrong with it."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from captioner.cli import options
from captioner.config import Config, DataConfig
from captioner.datasets.dataset import SPLITS, Dataset
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.errors import UsageError, refuse
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import is_checkpoint
from captioner.outputs.records import printable
from captioner.training.settings import language_conflicts
from captioner.words.tokenizers import SPECIALS, UNKNOWN, Tokenizer

WEIGHTS = (".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".pkl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a dataset, a checkpoint, a run's folder, or a model's name")
    options.add_layout(parser)
    options.add_languages(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print one JSON object")
    form("--dump", action="store_true", help="print each photo's path and caption")


def run(args: argparse.Namespace) -> int:
    from captioner.datasets.checks import checked, warn_of
    from captioner.datasets.readers.layouts import read_datasets

    if is_checkpoint(args.path) or _holds_weights(Path(args.path)):
        if args.dump:
            raise UsageError(f"{args.path}: --dump takes a dataset, and this is a checkpoint")
        _print(_checkpoint_facts(args.path), args.json)
        return 0

    if args.source or args.target:
        _show_pairs(args)
        return 0

    dataset = checked(read_datasets([Path(args.path)], options.hints(args)))
    if args.dump:
        warn_of(dataset.problems)
        for photo in dataset.photos:
            for caption in photo.captions:
                print(f"{printable(str(photo.path.absolute()))}\t{printable(caption)}")
    else:
        _print(_dataset_facts(dataset), args.json)
    return int(any(problem.kind != "duplicate" for problem in dataset.problems))


def _holds_weights(path: Path) -> bool:
    """People call torch's zips and pickles `.pth.tar`, or just `.tar`, as a shard is called."""
    if path.suffix.lower() != ".tar":
        return path.suffix.lower() in WEIGHTS
    is_zip_or_pickle = CaptionFile(path).head.startswith((b"PK\x03\x04", b"\x80"))
    return is_zip_or_pickle or path.stem.lower().endswith(WEIGHTS)


def _show_pairs(args: argparse.Namespace) -> None:
    from captioner.datasets.readers.parallel import read_pairs

    config = Config().updated({"data.source": args.source or "", "data.target": args.target or ""})
    refuse(language_conflicts(config.data))
    splits = read_pairs([Path(args.path)], config.data)
    if args.dump:
        for pair in chain(*splits.values()):
            print("\t".join(map(printable, pair)))
    else:
        counts = {split: len(pairs) for split, pairs in splits.items()}
        _print(
            {"format": "line-aligned", "pairs": sum(counts.values()), "splits": counts}, args.json
        )


def _dataset_facts(dataset: Dataset) -> dict[str, Any]:
    def words(split: str) -> Iterator[list[str]]:
        """Anew each time, as they would take more memory than all the rest."""
        return (Tokenizer.split(text) for photo in dataset.split(split) for text in photo.captions)

    lengths = [len(caption) for split in SPLITS for caption in words(split)] or [0]
    config = DataConfig()
    vocabulary = Tokenizer().extended(words("train"), config.min_count, config.max_vocabulary)
    coverage = {}
    for split in SPLITS:
        tokens = Counter(
            chain.from_iterable(vocabulary.encode(caption).tokens for caption in words(split))
        )
        if tokens:
            coverage[split] = round(1 - tokens[UNKNOWN] / tokens.total(), 4)
    return {
        "format": ", ".join(dataset.formats),
        "images": len(dataset.photos),
        "captions": sum(len(photo.captions) for photo in dataset.photos),
        "splits": {split: len(dataset.split(split)) for split in SPLITS},
        "lengths": {"shortest": min(lengths), "median": median(lengths), "longest": max(lengths)},
        "vocabulary": {"words": len(vocabulary) - len(SPECIALS), "min_count": config.min_count},
        "coverage": coverage,
        "problems": [problem._asdict() for problem in dataset.problems],
    }


def _checkpoint_facts(name: str) -> dict[str, Any]:
    model = Checkpoint.load(name)
    reads: dict[str, Any] = {"encoder": {**model.encoder, "stored": bool(model.encoder_weights)}}
    if model.source_tokenizer:
        reads = {"source_vocabulary": {"words": len(model.source_tokenizer) - len(SPECIALS)}}
    return {
        "format": "checkpoint",
        "task": model.config.task,
        "parameters": model.parameters,
        "vocabulary": {"words": len(model.tokenizer) - len(SPECIALS)},
        **reads,
        "training": model.training,
        "config": model.config.settings(),
    }


def _print(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if name == "problems":
            head, lines = str(len(value)), [f"{p['kind']}: {p['message']}" for p in value]
        elif isinstance(value, dict):
            lines = [f"{k} {round(v, 4) if isinstance(v, float) else v}" for k, v in value.items()]
            head, lines = (", ".join(lines), []) if len(lines) <= 3 else ("", lines)
        else:
            head, lines = str(value), []
        print(printable(f"{name:<11} {head}".rstrip()))
        for line in lines:
            print(f"  {printable(line)}")
