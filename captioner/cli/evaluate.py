"""Score a model's captions or translations against a dataset's."""

import argparse
import json
from pathlib import Path
from typing import Any

from captioner.cli import options
from captioner.evaluation.evaluate import evaluate
from captioner.outputs.records import printable

LABELS = {f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)}
LABELS |= {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr-D", "bleu": "BLEU"}
WORDING = {"named": "name the thing", "bad_endings": "end badly", "repeats": "repeat themselves"}
WORDING |= {"named_twice": "name a thing twice", "distinct": "distinct"}
CORRECTNESS = {
    "best_word": "in the box, best word",
    "last_word": "in the box, last word",
    "word_blind": "  word-blind map",
    "uniform": "  uniform map",
    "peak": "peak in the box",
    "word_blind_peak": "  word-blind map",
    "uniform_peak": "  random cell",
}
SWAP = {"grounding": "grounding", "attention": "attention", "uniform": "  random cell"}
ABSENT = {
    "in_photo": "in the photo",
    "in_photo_not_tiny": "  and 2% of it or more",
    "not_in_photo": "not in the photo",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_held_out(parser)
    options.add_model(parser)
    options.add_style(parser)
    add = parser.add_argument
    add("--predictions", type=Path, metavar="FILE", help="score these captions, and no model")
    add(
        "--boxes",
        type=Path,
        metavar="PATH",
        help="also score the maps, on Flickr30k Entities or COCO's instances; the latter add CHAIR",
    )
    add("--labels", action="store_true", help="the data has labels: count captions that name them")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--results",
        type=Path,
        metavar="FILE",
        help="write the captions in COCO's results format, or the translations line by line",
    )
    add("--overwrite", action="store_true", help="let --results replace a file that is not ours")
    add("--no-meteor", action="store_true", help="skip METEOR, which is slow to start")
    options.add_fast(parser)
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    report = evaluate(**options.keywords(args, "json"))
    if args.json:
        print(json.dumps(report))
    else:
        _print(report)
    return int("left_out" in report)


def _print(report: dict[str, Any]) -> None:
    if "images" in report:
        title = f"{report['images']} photos, {report.get('encoder', 'predictions')}"
    else:
        title = "{sentences} sentences, {source} to {target}".format(**report)
    beam = f", beam {report['search']['beam_size']}" if "search" in report else ""
    print(printable(f"{report['split']}: {title}{beam}"))
    for key, label in LABELS.items():
        if key in report:
            print(f"{label:<8}{report[key]:6.1f}")
    if shares := [f"{report[key]:.1f}% {label}" for key, label in WORDING.items() if key in report]:
        print("captions:", ", ".join(shares))
    if chair := report.get("chair"):
        print(
            f"CHAIR: {chair['per_sentence']:.1f}% of {chair['images']} captions, and "
            f"{chair['per_mention']:.1f}% of {chair['mentions']} mentions, name what is not there"
        )
    if "grounding" in report:
        _print_grounding(report["grounding"])
    if "attention" in report:
        _print_correctness("attention", report["attention"])
        _print_faithfulness(report["attention"]["faithfulness"])


def _print_grounding(scores: dict[str, Any]) -> None:
    if "correctness" in scores:
        _print_correctness("grounding", scores)
        print(f"{'box with IoU >= 0.5':<24} {scores['box_hits']:7.3f}")
    if swap := scores.get("swap"):
        print(f"\nswap test: peak in the named thing, for {swap['pairs']} pairs")
        for key, label in SWAP.items():
            print(f"{label:<24} {swap[key]:7.3f}")
    if absent := scores.get("absent"):
        print("\ncalled absent, of the things that are")
        for key in filter(absent.__contains__, ABSENT):
            print(f"{ABSENT[key]:<24} {absent[key]['share']:7.3f} of {absent[key]['asked']}")


def _print_correctness(kind: str, scores: dict[str, Any]) -> None:
    sizes, title = scores["correctness"], f"{kind}: {scores['images']} photos"
    print(f"\n{title:<24}", *(f"{size:>7}" for size in sizes))
    print(f"{'phrases':<24}", *(f"{marks['phrases']:7}" for marks in sizes.values()))
    for key, label in CORRECTNESS.items():
        print(f"{label:<24}", *(f"{marks[key]:7.3f}" for marks in sizes.values()))
    print(f"{'coverage':<24} {scores['coverage']:7.3f}")


def _print_faithfulness(falls: dict[str, Any]) -> None:
    removed = f"{falls['removed']:.0%} of the cells"
    print(f"\nfall in the log-probability of {falls['nouns']} nouns, without {removed}")
    print(f"{'the most attended':<24} {falls['attended']:7.3f}")
    print(f"{'random ones':<24} {falls['random']:7.3f}")
