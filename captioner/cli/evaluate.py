"""Score a model's captions or translations against a dataset's."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from captioner import files
from captioner.cli import options
from captioner.cli.console import printable
from captioner.errors import UsageError

LABELS = {f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)}
LABELS |= {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr-D", "bleu": "BLEU"}
HABITS = {"bad_endings": "end badly", "repeats": "repeat themselves", "distinct": "distinct"}
MARKS = {
    "best_word": "in the box, best word",
    "last_word": "in the box, last word",
    "word_blind": "  word-blind map",
    "uniform": "  uniform map",
    "peak": "peak in the box",
    "word_blind_peak": "  word-blind map",
    "uniform_peak": "  random cell",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_held_out(parser)
    options.add_model(parser)
    add = parser.add_argument
    add("--boxes", type=Path, metavar="PATH", help="also score attention, on Flickr30k Entities")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--results",
        type=Path,
        metavar="FILE",
        help="write the captions in COCO's results format, or the translations line by line",
    )
    add("--no-meteor", action="store_true", help="skip METEOR, which is slow to start")
    options.add_fast(parser)
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    changes, limit = options.search_options(args), options.limit(args)

    from captioner.checkpoint import Checkpoint
    from captioner.data.features import Features
    from captioner.evaluation.exams import PhotoExam
    from captioner.evaluation.grounding import grounding
    from captioner.evaluation.habits import habits
    from captioner.evaluation.heldout import HeldOut
    from captioner.evaluation.meteor import meteor
    from captioner.model.devices import choose_device

    device = choose_device(args.device)
    model = Checkpoint.load(args.checkpoint)
    config = model.config
    if args.fast and config.translates:
        raise UsageError("--fast speeds up the photo encoder, and this model translates")
    if args.boxes and config.translates:
        raise UsageError("--boxes are for photos, and this model translates")
    model.decoder.to(device)
    held = HeldOut(args.data, options.hints(args), config, limit, args.split)
    boxes = held.boxes(args.boxes) if args.boxes else {}
    exam, search = held.exam(model, args.encoder_weights, args.fast), config.searching(**changes)
    answers = exam.answers(model, search, range(len(exam)))
    scores: dict[str, Any] = exam.scorer(answers)

    facts: dict[str, Any]
    if isinstance(exam, PhotoExam):
        photos, encoder = exam.inputs.photos, config.encoder.name + " int8" * args.fast
        if args.results:
            results = [
                {"image_id": p.id, "caption": a} for p, a in zip(photos, answers, strict=True)
            ]
            files.write(args.results, json.dumps(results) + "\n")
        references = [photo.captions for photo in photos]
        if not args.no_meteor and (score := meteor(answers, references)) is not None:
            scores["meteor"] = score
        scores |= habits(answers)
        if boxes:
            assert isinstance(exam.inputs, Features)
            scores["attention"] = grounding(model, exam.inputs, boxes, search.location)
        facts, title = {"images": len(exam), "encoder": encoder}, f"{len(exam)} photos, {encoder}"
    else:
        if args.results:
            files.write(args.results, "".join(f"{answer}\n" for answer in answers))
        source, target = config.data.source, config.data.target
        facts = {"sentences": len(exam), "source": source, "target": target}
        title = printable(f"{len(exam)} sentences, {source} to {target}")

    if args.json:
        print(json.dumps({"split": held.split, **facts, "search": asdict(search), **scores}))
    else:
        print(f"{held.split}: {title}, beam {search.beam_size}")
        for key, label in LABELS.items():
            if key in scores:
                print(f"{label:<8}{scores[key]:6.1f}")
        if shares := [f"{scores[k]:.1f}% {label}" for k, label in HABITS.items() if k in scores]:
            print("captions:", ", ".join(shares))
        if boxes:
            _print_attention(scores["attention"])
    return int(len(exam) < held.listed)


def _print_attention(found: dict[str, Any]) -> None:
    sizes, falls = found["correctness"], found["faithfulness"]
    title = f"attention: {found['images']} photos"
    print(f"\n{title:<24}", *(f"{size:>7}" for size in sizes))
    print(f"{'phrases':<24}", *(f"{marks['phrases']:7}" for marks in sizes.values()))
    for key, label in MARKS.items():
        print(f"{label:<24}", *(f"{marks[key]:7.3f}" for marks in sizes.values()))
    print(f"{'coverage':<24} {found['coverage']:7.3f}")
    removed = f"{falls['removed']:.0%} of the cells"
    print(f"\nfall in the log-probability of {falls['nouns']} nouns, without {removed}")
    print(f"{'the most attended':<24} {falls['attended']:7.3f}")
    print(f"{'random ones':<24} {falls['random']:7.3f}")
