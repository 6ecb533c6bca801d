"""Score a model's captions against a dataset's."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from captioner import files
from captioner.cli import options
from captioner.config import Config
from captioner.data.dataset import SPLITS, Dataset
from captioner.errors import CaptionerError, name_all

LABELS = {f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)}
LABELS |= {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr-D"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_model(parser)
    add = parser.add_argument
    add("--split", choices=SPLITS, help="default: test, or val where there is no test split")
    add("--json", action="store_true", help="print one JSON object")
    add("--results", type=Path, metavar="FILE", help="write the captions in COCO's results format")
    add("--no-meteor", action="store_true", help="skip METEOR, which is slow to start")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    changes = options.search_options(args)
    limit = Config().updated({"data.limit": args.limit or 0}).data.limit

    from captioner.checkpoint import Checkpoint
    from captioner.data.checks import checked, warn_of
    from captioner.data.features import FeatureCache
    from captioner.data.readers import read_datasets
    from captioner.evaluation.decode import caption_split
    from captioner.evaluation.meteor import meteor
    from captioner.evaluation.metrics import Scorer
    from captioner.model.devices import choose_device

    device = choose_device(args.device)
    model = Checkpoint.load(args.checkpoint)
    dataset = read_datasets(args.data, options.hints(args), limit)
    split = _choose_split(dataset, args.split, name_all(args.data))
    listed = dataset.split(split)
    dataset = checked(replace(dataset, photos=listed))
    warn_of(dataset.problems)
    if not dataset.photos:
        raise CaptionerError(f"{name_all(args.data)}: no photo of the {split} split can be used")
    encoder = model.load_encoder(args.encoder_weights).to(device)
    features = FeatureCache(encoder, encoder.identity()).features(dataset.photos)
    search = model.config.searching(**changes)
    model.decoder.to(device)
    captions = caption_split(model, features, search)
    if args.results:
        pairs = zip(features.photos, captions, strict=True)
        results = [{"image_id": photo.id, "caption": caption} for photo, caption in pairs]
        files.write(args.results, json.dumps(results) + "\n")

    references = [photo.captions for photo in features.photos]
    scores = Scorer(references)(captions)
    if not args.no_meteor and (score := meteor(captions, references)) is not None:
        scores["meteor"] = score
    if args.json:
        setting = {"split": split, "images": len(captions), "encoder": model.config.encoder.name}
        print(json.dumps(setting | {"search": asdict(search)} | scores))
    else:
        print(
            f"{split}: {len(captions)} photos, {model.config.encoder.name}, beam {search.beam_size}"
        )
        for key, label in LABELS.items():
            if key in scores:
                print(f"{label:<8}{scores[key]:6.1f}")
    return int(len(captions) < len({photo.path for photo in listed}))


def _choose_split(dataset: Dataset, wanted: str | None, source: str) -> str:
    split = wanted or ("test" if dataset.split("test") else "val")
    if not dataset.split(split):
        present = " or ".join(name for name in SPLITS if dataset.split(name))
        raise CaptionerError(f"{source}: has no {split} split; try --split {present}")
    return split
