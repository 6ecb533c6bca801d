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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_held_out(parser)
    options.add_model(parser)
    add = parser.add_argument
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
    from captioner.evaluation.exams import PhotoExam
    from captioner.evaluation.heldout import HeldOut
    from captioner.evaluation.meteor import meteor
    from captioner.model.devices import choose_device

    device = choose_device(args.device)
    model = Checkpoint.load(args.checkpoint)
    config = model.config
    if args.fast and config.translates:
        raise UsageError("--fast speeds up the photo encoder, and this model translates")
    model.decoder.to(device)
    held = HeldOut(args.data, options.hints(args), config, limit, args.split)
    exam, search = held.exam(model, args.encoder_weights, args.fast), config.searching(**changes)
    answers = exam.answers(model, search, range(len(exam)))
    scores = exam.scorer(answers)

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
    return int(len(exam) < held.listed)
