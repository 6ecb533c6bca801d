"""How often the caption of a COCO box names the box's category, beside the whole photo's caption.

python benchmarks/regions.py --data data/coco --boxes data/coco/annotations --split val
"""

import argparse
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from captioner import Captioner
from captioner.datasets.dataset import SPLITS
from captioner.datasets.instances import read_with_categories
from captioner.datasets.readers.layouts import read_datasets
from captioner.evaluation.metrics.chair import named
from captioner.photos.regions import Region

LEAST_AREA = 0.05  # of the photo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--boxes", type=Path, required=True)
    parser.add_argument("--split", choices=SPLITS, default="val")
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction)
    parser.add_argument("--limit", type=int, help="take the first N photos")
    parser.add_argument("--show", action="store_true", help="print each box's captions")
    args = parser.parse_args()
    photos = read_datasets([args.data]).split(args.split)[: args.limit]
    categories, things = read_with_categories(args.boxes, photos)
    model = Captioner.load(args.checkpoint, fast=args.fast)

    cases = []  # a box's category, and whether its own caption and the photo's name it
    for path, regions in tqdm(things.items(), unit="photo", leave=False, disable=None):
        boxes = [(name, box) for name, region in regions.items() for box in region.boxes]
        boxes = [(name, box) for name, box in boxes if Region((box,)).area >= LEAST_AREA]
        whole = model.caption(path).text if boxes else ""
        for name, box in boxes:
            own = model.caption(path, region=tuple(box)).text
            cases.append((name, name in named(own, categories), name in named(whole, categories)))
            if args.show:
                print(path.name, name, own, whole, sep=" | ")
    if not cases:
        raise SystemExit(f"{args.boxes}: has no large box in the {args.split} split")

    # People are the commonest category and the easiest, so the rest are also given apart.
    for title, group in ("all", cases), ("not people", [c for c in cases if c[0] != "person"]):
        if group:
            region, control = fmean(case[1] for case in group), fmean(case[2] for case in group)
            print(f"{title:11}{len(group):5} boxes: region {region:.1%}, whole photo {control:.1%}")


if __name__ == "__main__":
    main()
