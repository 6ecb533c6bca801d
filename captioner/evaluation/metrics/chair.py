"""CHAIR (Rohrbach et al. 2018): how often captions name a thing that is not in the photo."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from captioner.datasets.dataset import Photo
from captioner.datasets.instances import Instances
from captioner.words.english.categories import mentions
from captioner.words.splitting import folded_words

COMMONEST = 5


def named(text: str, categories: Iterable[str]) -> list[str]:
    """A category for each mention."""
    return [category for _, category in mentions(folded_words(text), categories)]


def present(photo: Photo, instances: Instances) -> set[str]:
    """What has a box, and what a reference names, since the boxes miss some things."""
    told = (category for text in photo.captions for category in named(text, instances.categories))
    return {*instances.things[photo.path], *told}


def chair(texts: Sequence[str], photos: Sequence[Photo], instances: Instances) -> dict[str, Any]:
    """Percentages, over the photos that the boxes' file lists."""
    said, invented = 0, []
    for text, photo in zip(texts, photos, strict=True):
        if photo.path in instances.things:
            mentioned, there = named(text, instances.categories), present(photo, instances)
            said += len(mentioned)
            invented.append([category for category in mentioned if category not in there])
    counts = Counter(category for of_photo in invented for category in of_photo)
    return {
        "images": len(invented),
        "mentions": said,
        "per_sentence": 100 * sum(map(bool, invented)) / len(invented),
        "per_mention": 100 * counts.total() / max(1, said),
        "commonest": dict(counts.most_common(COMMONEST)),
    }
