"""Measuring where a model says that a word is: its maps, its boxes, and its "not here"."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from captioner.datasets.boxes import Grounded
from captioner.datasets.dataset import Photo
from captioner.datasets.inputs import CachedFeatures
from captioner.datasets.instances import Instances
from captioner.evaluation.metrics.attention import attention_maps, photo_batches, words_of
from captioner.evaluation.metrics.chair import present
from captioner.evaluation.metrics.correctness import correctness, peak_inside
from captioner.inference.on_torch import TorchModel
from captioner.photos.regions import Region
from captioner.words.splitting import folded_words

ENOUGH_IOU = 0.5
DECOYS = 5  # for each photo: categories that are not in it

# The swap test asks, of two things in a photo, whether the map goes to the one that is named.
AREAS = (0.02, 0.5)  # of the photo
OVERLAP = 0.1  # of the smaller region


@torch.no_grad()
def grounding_scores(
    model: TorchModel, inputs: CachedFeatures, boxes: Mapping[Path, list[Grounded]], location: str
) -> dict[str, Any]:
    """On the same phrases as the attention's scores."""
    items = [i for i, photo in enumerate(inputs.photos) if photo.path in boxes]
    captions: list[Grounded] = []
    maps, hits = [], []
    for photos, features in photo_batches(model, inputs, items, "grounding"):
        boxed = [boxes[photo.path] for photo in photos]
        groundings = model.ground(features, words_of(boxed), location)
        for caption, grounding in zip(chain(*boxed), chain(*groundings), strict=True):
            captions.append(caption)
            maps.append(grounding.maps)
            hits += [is_hit(grounding.boxes[at[-1]], region) for at, region in caption.phrases]
    return {"images": len(items), **correctness(captions, maps), "box_hits": fmean(hits)}


def is_hit(box: Sequence[float] | None, region: Region) -> bool:
    """Against the one box round all of the region's."""
    if box is None:
        return False
    corners = np.array(region.boxes)
    pair = np.array([box, [*corners[:, :2].min(0), *corners[:, 2:].max(0)]])
    shared = (pair[:, 2:].min(0) - pair[:, :2].max(0)).clip(min=0).prod()
    return bool(shared >= ENOUGH_IOU * ((pair[:, 2:] - pair[:, :2]).prod(1).sum() - shared))


@torch.no_grad()
def category_scores(
    model: TorchModel, inputs: CachedFeatures, instances: Instances, location: str
) -> dict[str, Any]:
    """The model is given the name of each category in a photo, and of a few that are not in it."""
    items = [i for i, photo in enumerate(inputs.photos) if photo.path in instances.things]
    items = [i for i in items if _asked(inputs.photos[i], instances)]
    article, swaps = model.language.articles[0], []
    absent: dict[str, list[bool]] = defaultdict(list)
    for photos, features in photo_batches(model, inputs, items, "grounding"):
        asked = [_asked(photo, instances) for photo in photos]
        captions = [[folded_words(f"{article} {name}") for name in names] for names in asked]
        grounded = model.ground(features, captions, location)
        attended = attention_maps(model, location, features, captions)
        for photo, names, groundings, looks in zip(photos, asked, grounded, attended, strict=True):
            things = instances.things[photo.path]
            for name in (name for pair in swap_pairs(things) for name in pair):
                at, region = names.index(name), things[name]
                maps = groundings[at].maps[-1], looks[at][-1], np.ones(inputs.grid)
                swaps.append([peak_inside(weights, region) for weights in maps])
            for name, grounding in zip(names, groundings, strict=True):
                for group in _groups(things.get(name)):
                    absent[group].append(bool(grounding.absent[-1]))
    report: dict[str, Any] = {}
    if swaps:
        shares = zip(("grounding", "attention", "uniform"), np.mean(swaps, 0).tolist(), strict=True)
        report["swap"] = {"pairs": len(swaps) // 2, **dict(shares)}
    report["absent"] = {
        group: {"asked": len(answers), "share": fmean(answers)}
        for group, answers in sorted(absent.items())
    }
    return report


def _asked(photo: Photo, instances: Instances) -> list[str]:
    """The decoys follow from the photo's name, so every model gets the same ones."""
    others = sorted(instances.categories - present(photo, instances))
    decoys = random.Random(photo.path.name).sample(others, min(DECOYS, len(others)))
    return [*instances.things[photo.path], *decoys]


def _groups(region: Region | None) -> list[str]:
    """Many of COCO's things are specks, so those that are easy to see are also counted apart."""
    if region is None:
        return ["not_in_photo"]
    return ["in_photo", "in_photo_not_tiny"] if region.area >= AREAS[0] else ["in_photo"]


def swap_pairs(things: Mapping[str, Region]) -> list[tuple[str, str]]:
    """The pairs of categories that are each of a fair size, and barely overlap."""
    areas = {name: region.area for name, region in things.items()}
    sized = sorted(name for name, area in areas.items() if AREAS[0] <= area <= AREAS[1])

    def apart(x: str, y: str) -> bool:
        shared = areas[x] + areas[y] - Region(things[x].boxes + things[y].boxes).area
        return shared < OVERLAP * min(areas[x], areas[y])

    return [pair for pair in combinations(sized, 2) if apart(*pair)]
