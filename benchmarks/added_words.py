"""Add the labels that a model lacks as words, and count the captions that then say them.

python benchmarks/added_words.py --labels things/labels.csv --others data/coco
"""

import argparse
from pathlib import Path

from captioner.datasets.dataset import Hints
from captioner.evaluation.splits import read_photos
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.added_words import with_words
from captioner.inference.on_torch import TorchModel
from captioner.words.bank import LONGEST
from captioner.words.splitting import folded_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--others", nargs="+", type=Path, required=True, help="their val split")
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction)
    args = parser.parse_args()

    model = TorchModel.load(Checkpoint.load(args.checkpoint))
    labelled, others = (
        read_photos(paths, hints, model.config, split)[1].prepared(model, None, args.fast)
        for paths, hints, split in (
            ([args.labels], Hints(caption_column="label"), "all"),
            (args.others, Hints(), "val"),
        )
    )
    assert model.word_bank
    labels = [" ".join(folded_words(photo.captions[0])) for photo in labelled.photos]
    new = {own for own in labels if own not in model.word_bank.numbers and own.count(" ") < LONGEST}
    model, right, wrong = with_words(model, sorted(new)), 0, dict.fromkeys(new, 0)
    texts = [
        t
        for own in (labelled, others)
        for t in own.predict(model, model.config.search, range(len(own)))
    ]
    for text, label in zip(texts, [*labels, *[""] * len(others)], strict=True):
        for word in (word for word in new if f" {word}" in f" {text}"):
            right += word == label
            wrong[word] += word != label
        if label in new:
            print(label, text, sep=" | ")
    shown, worst = sum(label in new for label in labels), max(new, key=wrong.__getitem__)
    print(f"{len(new)} words added; {right} of the {shown} photos that show one say it")
    print(f"of {len(texts)} photos, {sum(wrong.values())} say one that is not their label")
    print(f"the word that is most often wrong, {worst!r}, is said by {wrong[worst]} of them")


if __name__ == "__main__":
    main()
