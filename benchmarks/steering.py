"""What `include` and `max_words` do to captions, and how often keywords are right.

python benchmarks/steering.py data/flickr8k data/flickr30k-entities/annotations.zip
"""

import argparse
import random
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from captioner import Caption, Captioner
from captioner.datasets.boxes import Grounded, read_boxes
from captioner.datasets.readers.layouts import read_datasets
from captioner.evaluation.metrics.captions import CaptionScorer
from captioner.evaluation.metrics.wording import wording
from captioner.words.english.grammar import FUNCTION_WORDS, singular
from captioner.words.splitting import folded_words

PHOTOS, LIMIT = 200, 6


def noun(references: Sequence[str], boxed: Sequence[Grounded], rng: random.Random) -> str:
    """At random, the last word of a phrase that has a box, if a reference has that word."""
    said = {word for text in references for word in folded_words(text)} - FUNCTION_WORDS
    last = (caption.words[phrase.words[-1]] for caption in boxed for phrase in caption.phrases)
    return rng.choice([word for word in last if word in said])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--checkpoint", default="soft")
    parser.add_argument("--show", type=int, default=0, help="print this many photos' captions")
    args = parser.parse_args()
    photos, rng = read_datasets([args.data]).split("val")[:PHOTOS], random.Random(0)
    boxes, model = read_boxes(args.boxes, photos), Captioner.load(args.checkpoint)
    nouns = [noun(photo.captions, boxes[photo.path], rng) for photo in photos]

    names = "free", "include", f"max_words={LIMIT}"
    results: dict[str, list[Caption]] = {name: [] for name in names}
    seconds = dict.fromkeys(names, 0.0)
    for photo, word in zip(photos, nouns, strict=True):  # in turns, as the machine's speed drifts
        options: list[dict[str, Any]] = [{}, {"include": word}, {"max_words": LIMIT}]
        for name, own in zip(names, options, strict=True):
            began = time.perf_counter()
            results[name].append(model.caption(photo.path, **own))
            seconds[name] += time.perf_counter() - began

    scorer = CaptionScorer([photo.captions for photo in photos])
    for name, captions in results.items():
        texts = [caption.text for caption in captions]
        held = fmean(word in caption.words for word, caption in zip(nouns, captions, strict=True))
        print(
            f"{name:14}holds the noun {held:4.0%}, CIDEr {scorer(texts)['cider']:5.1f}, "
            f"truncated {fmean(caption.truncated for caption in captions):4.0%}, "
            f"bad endings {wording(texts)['bad_endings']:.1f}%, "
            f"time {seconds[name] / seconds['free']:.2f}"
        )
    right = [
        [
            singular(word) in {*map(singular, folded_words(" ".join(p.captions)))}
            for word in c.keywords
        ]
        for p, c in zip(photos, results["free"], strict=True)
    ]
    every, first = fmean(hit for own in right for hit in own), fmean(own[0] for own in right)
    print(f"{fmean(map(len, right)):.1f} keywords a photo")
    print(f"a reference has {every:.0%} of them, and {first:.0%} of the first ones")
    for word, *each in [*zip(nouns, *results.values(), strict=True)][: args.show]:
        print(word, *(caption.text for caption in each), ", ".join(each[0].keywords), sep=" | ")


if __name__ == "__main__":
    main()
