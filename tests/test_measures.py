"""CHAIR, things named twice, labels, and the measures of grounding."""

import json
import random
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import COLOURS, make, square_photo
from pycocotools import mask

import captioner
from captioner.datasets.boxes import read_boxes
from captioner.datasets.dataset import Photo
from captioner.datasets.inputs import CachedFeatures
from captioner.datasets.instances import Instances
from captioner.datasets.readers.layouts import read_datasets
from captioner.encoders.features import Features
from captioner.errors import UsageError
from captioner.evaluation.metrics import grounding
from captioner.evaluation.metrics.chair import chair
from captioner.evaluation.metrics.grounding import swap_pairs
from captioner.evaluation.metrics.wording import share_named, wording
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.grounding import Grounding
from captioner.inference.on_torch import TorchModel
from captioner.photos.regions import Box, Region
from captioner.search.steering import Steering
from captioner.words.english import ENGLISH
from captioner.words.english.wording import LINKS
from captioner.words.splitting import folded_words
from captioner.words.tokenizers import END

LEFT, RIGHT = Region((Box(0, 0, 0.5, 0.5),)), Region((Box(0.5, 0, 1, 0.5),))


def test_chair_by_hand():
    photos = [Photo(Path(name), ("A sofa.",), "val", name) for name in "wxyz"]
    things = {Path("w"): {"dog": LEFT}, Path("x"): {"cat": LEFT}, Path("y"): {}}
    texts = ["A puppy on a couch.", "a dog and a dog by a cat", "grass", "a dog"]
    found = chair(texts, photos, Instances(frozenset({"dog", "cat", "couch"}), things))
    assert found.pop("commonest") == {"dog": 2}
    expected = {"images": 3, "mentions": 5, "per_sentence": 100 / 3, "per_mention": 40}
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("caption", "twice"),
    [
        ("a cat and a cat", True),
        ("a cat standing in front of a cat", True),
        ("a zyxxy sits by a zyxxy", True),
        ("a bathroom with a white sink and a sink", True),
        ("a building next to a building", True),
        ("a plate of carrots and carrots", True),
        ("a black dog and a brown dog", False),
        ("a dog runs and a cat runs", False),
        ("a dog and another dog", False),
        ("a black and white dog and a black and tan cat", False),
        ("a tennis player with a tennis racket on a tennis court", False),
        ("a train on a train track", False),
        ("a man is sitting and a woman is sitting", False),
        ("a man and a woman look on as the man cooks", False),
        ("", False),
    ],
)
def test_a_thing_named_twice(caption, twice):
    assert wording([caption])["named_twice"] == 100 * twice


@pytest.mark.parametrize(
    ("caption", "label", "named"),
    [
        ("Two owls.", "great grey owl", True),
        ("a great grey bowl", "great grey owl", False),
        ("a cat and a dog", "black and gold spider", False),
        ("the wolves' den", "Wolf", True),
        ("a wolf's den", "wolf", True),
        ("an ox", "ox cart", False),
        ("some oranges", "orange", True),
    ],
)
def test_a_caption_names_a_label(caption, label, named):
    assert ENGLISH.names_label(folded_words(caption), folded_words(label)) == named


def test_a_label_takes_an_english_plural_only_in_english():
    labels = [["rat"], ["hund"]]
    assert share_named(["the two rats", "a cat"], labels) == 50
    assert share_named(["das haus des rats", "eine katze"], labels) == 0
    assert share_named(["das haus des rats", "ein hund"], labels) == 50


def test_the_search_can_write_every_ending_that_is_measured():
    model = TorchModel.load(saved := Checkpoint.load("soft"))
    model.decoder.output_bias.data[END] += 100
    cells = 4 + (saved.config.model.summary == "pooled")
    photo = Features(torch.ones(1, cells, saved.encoder["width"]), (2, 2))
    for link in LINKS:
        steering = Steering.of(prefix=f"a dog {link}")
        ((said,),) = model.write(photo, saved.config.search, steering=steering)
        assert said.text.words == ["a", "dog", link]


def random_box(rng, side=20):
    (left, right), (top, bottom) = (sorted(rng.sample(range(side + 1), 2)) for _ in "xy")
    return left, top, right, bottom


def test_swap_pairs_are_those_that_counting_pixels_gives():
    rng, total = random.Random(0), 0
    for _ in range(100):
        things, masks = {}, {name: np.zeros((23, 23), bool) for name in "abcd"}
        for name, pixels in masks.items():
            boxes = [random_box(rng, 23) for _ in range(rng.randint(1, 2))]
            things[name] = Region(tuple(Box(*np.divide(box, 23)) for box in boxes))
            for left, top, right, bottom in boxes:
                pixels[top:bottom, left:right] = True
        sized = [name for name in masks if 0.02 <= masks[name].mean() <= 0.5]
        found = swap_pairs(things)
        for x, y in combinations(sized, 2):
            margin = min(masks[x].sum(), masks[y].sum()) - 10 * (masks[x] & masks[y]).sum()
            assert not margin or ((x, y) in found) == (margin > 0)
        assert {name for pair in found for name in pair} <= {*sized}
        total += len(found)
    assert total > 50


def test_a_box_hits_when_pycocotools_says_so():
    rng, hits = random.Random(0), 0
    for _ in range(500):
        box, (left, top, right, bottom) = random_box(rng), random_box(rng)
        corners = Box(left, top, left + 1, top + 1), Box(right - 1, bottom - 1, right, bottom)
        ours, theirs = ([[x, y, r - x, b - y]] for x, y, r, b in (box, (left, top, right, bottom)))
        hits += (hit := grounding.is_hit(box, Region(corners)))
        assert hit == (mask.iou(ours, theirs, [0])[0, 0] >= 0.5)
    assert hits and not grounding.is_hit(None, LEFT)


class Pointer:
    """It finds a dog in the first cell and a bear in the last three, and sees nothing else."""

    device, language = "cpu", ENGLISH

    def ground(self, features, captions, location):
        maps = {"dog": [[1, 0], [0, 0]], "bear": [[0, 1], [1, 1]]}
        return [
            [
                Grounding(
                    np.array([maps.get(word, np.ones((2, 2))) for word in words]),
                    [None] * len(words),
                    [word not in maps for word in words],
                )
                for words in of_photo
            ]
            for of_photo in captions
        ]


def test_the_swap_test_and_absence_by_hand(monkeypatch):
    def blind(model, location, features, captions):
        return [[np.array([[[1, 0], [0, 0]]])] * len(of_photo) for of_photo in captions]

    monkeypatch.setattr(grounding, "attention_maps", blind)
    photo = Photo(Path("x"), ("a sofa",), "val", 1)
    things = {"dog": LEFT, "teddy bear": RIGHT, "cup": Region((Box(0.9, 0.9, 1, 1),))}
    instances = Instances(frozenset({*things, "couch", "bear", "cat"}), {photo.path: things})
    inputs = CachedFeatures([photo], np.array([[0]]), np.zeros((1, 4, 1), np.float32), (2, 2))
    found = grounding.category_scores(Pointer(), inputs, instances, "likeliest")
    swap = {"pairs": 1, "grounding": (1 + 1 / 3) / 2, "attention": 0.5, "uniform": 0.25}
    assert found["swap"] == pytest.approx(swap)
    assert found["absent"] == {
        "in_photo": {"asked": 3, "share": pytest.approx(1 / 3)},
        "in_photo_not_tiny": {"asked": 2, "share": 0},
        "not_in_photo": {"asked": 2, "share": 0.5},
    }


@pytest.fixture(scope="module")
def toy_instances(toy_data, toy_boxes, tmp_path_factory):
    """The squares as COCO's boxes, each with a box of grey in the opposite corner."""
    index = {"images": [], "annotations": []}
    index["categories"] = [{"id": name, "name": name} for name in ("square", "grey", "dog")]
    for path, (caption,) in read_boxes(toy_boxes, read_datasets([toy_data]).photos).items():
        x, y, _, _ = caption.phrases[0].region.boxes[0]
        index["images"].append({"id": path.stem, "file_name": path.name, "width": 1, "height": 1})
        for name, corner in ("square", [x, y]), ("grey", [0.5 - x, 0.5 - y]):
            thing = {"image_id": path.stem, "category_id": name, "bbox": [*corner, 0.5, 0.5]}
            index["annotations"].append(thing)
    return make(tmp_path_factory.mktemp("instances"), {"instances_all.json": index})


def test_evaluate_grounds_as_explain_does(cli, toy_run, toy_data, toy_instances):
    call = ["--data", toy_data, "--boxes", toy_instances, "--checkpoint", toy_run, "--no-meteor"]
    report = json.loads(cli("evaluate", *call, "--json")[1][0])
    model, photos = captioner.Captioner.load(toy_run), read_datasets([toy_data]).split("test")
    shares = []
    for path, captions in read_boxes(toy_instances, photos).items():
        for words, phrases in captions:
            maps = model.explain(path, " ".join(words)).grounding
            for span, region in phrases:
                left, top, right, bottom = (round(4 * edge) for edge in region.boxes[0])
                shares.append(maps[span[-1], top:bottom, left:right].sum())
    found = report["grounding"]
    assert found["correctness"]["all"]["last_word"] == pytest.approx(np.mean(shares), abs=5e-3)
    assert (found["swap"]["pairs"], found["swap"]["uniform"]) == (len(photos), 0.25)
    assert found["swap"]["attention"] <= 0.5
    assert report["chair"]["per_sentence"] == 0
    table = "\n".join(cli("evaluate", *call)[1])
    assert all(title in table for title in ("CHAIR", "grounding:", "swap test", "called absent"))


def test_predictions_get_chair_from_cocos_boxes_only(cli, toy_data, toy_boxes, toy_instances):
    texts = {photo.path: "a dog on a square" for photo in read_datasets([toy_data]).photos}
    call = {"data": toy_data, "predictions": texts, "no_meteor": True}
    report = captioner.evaluate(**call, boxes=toy_instances)
    assert (report["chair"]["per_sentence"], report["chair"]["per_mention"]) == (100, 50)
    assert "grounding" not in report
    with pytest.raises(UsageError, match="unless they are COCO's"):
        captioner.evaluate(**call, boxes=toy_boxes)


def test_labels_of_a_whole_set(cli, tmp_path):
    files = {f"{i}.png": square_photo(colour, i) for i, colour in enumerate(COLOURS)}
    files["labels.csv"] = "image,label\n0.png,red fox\n1.png,hen\n2.png,ant\n3.png,eel\n"
    files["said.csv"] = "image,caption\n0.png,a red dog\n1.png,two hens\n2.png,a plant\n3.png,sea\n"
    make(tmp_path, files)
    call = ["--data", tmp_path / "labels.csv", "--predictions", tmp_path / "said.csv"]
    status, (title, line), _ = cli("evaluate", *call, "--labels", "--split", "all")
    assert (status, title) == (0, "all: 4 photos, predictions")
    assert line.startswith("captions: 25.0% name the thing")
