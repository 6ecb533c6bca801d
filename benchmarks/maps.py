"""How well the maps of a model's own captions serve whoever looks at them, or points.

python benchmarks/maps.py outlines ecssd/images ecssd/ground_truth_mask --every 5
python benchmarks/maps.py pointing data/coco-subset data/coco-boxes --split val
python benchmarks/maps.py absent photos
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image
from tqdm import tqdm

from captioner import Caption, Captioner, CaptionerError
from captioner.datasets.dataset import SPLITS
from captioner.datasets.instances import read_with_categories
from captioner.datasets.readers.layouts import read_datasets
from captioner.inference.loading import load_model
from captioner.inference.results import DRAWN_PIXELS
from captioner.photos.loading import load_photo
from captioner.photos.regions import Region
from captioner.visual.edges import Edges
from captioner.visual.light import enlarged, spotlight
from captioner.visual.painting import EDGE
from captioner.visual.pointing import places
from captioner.visual.scene import things
from captioner.words.english.categories import mentions
from captioner.words.splitting import fold

THRESHOLDS = [*np.arange(0.05, 1, 0.05), EDGE]


def outlines(args: argparse.Namespace) -> None:
    """The IoU of a mask with the light of the first thing that the photo's caption names."""
    paths = sorted(args.photos.iterdir())[args.every - 1 :: args.every]
    overlaps: dict[str, list[list[float]]] = {"smoothed": [], "following edges": []}
    for path, result in captioned(paths, args):
        first = next((word for word, box in enumerate(result.boxes) if box), None)
        if first is None:
            continue
        mask = Image.open(args.masks / f"{path.stem}.png").convert("L")
        weights, inside = result.grounding[first], np.asarray(mask) > 127
        shaped = Edges(load_photo(path, DRAWN_PIXELS)).follow(weights)
        lights = spotlight(weights, mask.size), enlarged(shaped, mask.size)
        for rows, light in zip(overlaps.values(), lights, strict=True):
            cuts = (light > threshold for threshold in THRESHOLDS)
            rows.append([(cut & inside).sum() / (cut | inside).sum() for cut in cuts])
    for name, rows in overlaps.items():
        means = np.mean(rows, 0)
        best = f"{means.max():.3f} at its best threshold, {THRESHOLDS[means.argmax()]:.2f}"
        print(f"{name}: IoU {means[-1]:.3f} at the outline, {best} ({len(rows)} of {len(paths)})")


def pointing(args: argparse.Namespace) -> None:
    """How often the centre of a named category's box gives that category's words first."""
    categories, boxed = read_with_categories(
        args.boxes, read_datasets([args.data]).split(args.split)
    )
    largest, every, marked = [], [], []
    for path, result in captioned([*boxed], args):
        found = places(result, Edges(load_photo(path, DRAWN_PIXELS)))
        rows, columns = result.grounding.shape[1:]
        marked += absences(result)
        for words, category in mentions([*map(fold, result.words)], categories):
            if category not in boxed[path]:
                continue
            hits = []
            for box in sorted(boxed[path][category].boxes, key=lambda box: Region((box,)).area):
                cell = int(rows * (box[1] + box[3]) / 2), int(columns * (box[0] + box[2]) / 2)
                first = next((place.words for place in found if place.cells[cell]), [])
                hits.append(any(word in words for word in first))
            largest.append(hits[-1])
            every += hits
    report("named first, at its largest box", largest)
    report("named first, at each of its boxes", every)
    report("marked absent", marked)


def absent(args: argparse.Namespace) -> None:
    """How many of the things in the model's own captions it then calls absent."""
    results = captioned(sorted(args.photos.iterdir()), args)
    report("marked absent", [mark for _, result in results for mark in absences(result)])


def absences(result: Caption) -> list[bool]:
    """One for each thing. A name of several words counts once."""
    starts = np.diff(result.absent, prepend=0) == 1
    return [False] * len(things(result.words, result.boxes)) + [True] * int(starts.sum())


def captioned(paths: Sequence[Path], args: argparse.Namespace) -> Iterator[tuple[Path, Caption]]:
    results = Captioner(load_model(args.checkpoint, photos=len(paths))).caption_many(paths)
    for path, result in zip(tqdm(paths, leave=False, disable=None), results, strict=True):
        if isinstance(result, CaptionerError):
            raise result
        yield path, result


def report(title: str, cases: Sequence[bool]) -> None:
    print(f"{title}: {fmean(cases):.1%} of {len(cases)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="best")
    commands, by_name = parser.add_subparsers(required=True), {}
    for run, paths in (outlines, "photos masks"), (pointing, "data boxes"), (absent, "photos"):
        by_name[run] = command = commands.add_parser(run.__name__, help=run.__doc__)
        command.set_defaults(run=run)
        for name in paths.split():
            command.add_argument(name, type=Path)
    by_name[outlines].add_argument("--every", type=int, default=1, help="take every Nth photo")
    by_name[pointing].add_argument("--split", choices=SPLITS, default="val")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
