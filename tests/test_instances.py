"""COCO's boxes, and the words that name their categories."""

from pathlib import Path

import numpy as np
import pytest
from conftest import make
from pycocotools.coco import COCO

from captioner.datasets.boxes import Grounded, Phrase, is_coco, read_boxes
from captioner.datasets.dataset import Photo
from captioner.datasets.instances import read_instances
from captioner.errors import CaptionerError
from captioner.photos.regions import Box, Region
from captioner.words.english.categories import mentions
from captioner.words.english.coco_synonyms import NO_CATEGORY, SYNONYMS

CATEGORIES = {*SYNONYMS, "elephant", "pizza"}
CAPTIONS = "Two puppies by a cat.", "A hot dog.", "Grass."
PHOTOS = [Photo(Path("photos", f"{n}.jpg"), CAPTIONS, "val", n) for n in (1, 2, 3)]
DOGS = Region((Box(0.1, 0.1, 0.3, 0.5), Box(0.75, 0, 1, 1)))


def instances(**changes):
    boxes = [(5, [20, 10, 40, 40], 0), (5, [150, -3, 90, 200], 0), (6, [0, 0, 9, 9], 1)]
    boxes += [(6, [4, 4, 0, 9], 0)]
    images = [{"id": -n, "file_name": f"a/{n}.jpg", "width": 200, "height": 100} for n in (1, 2)]
    return {
        "images": images,
        "categories": [{"id": 5, "name": "dog"}, {"id": 6, "name": "cat"}],
        "annotations": [
            {"image_id": -1, "category_id": category, "bbox": bbox, "iscrowd": crowd}
            for category, bbox, crowd in boxes
        ],
    } | changes


@pytest.mark.parametrize("path", ["", "annotations", "annotations/instances_val.json"])
def test_boxes_by_hand(tmp_path, path):
    path = make(tmp_path, {"annotations/instances_val.json": instances()}) / path
    assert is_coco(path)
    assert read_instances(path, PHOTOS) == {PHOTOS[0].path: {"dog": DOGS}, PHOTOS[1].path: {}}
    caption = Grounded(["two", "puppies", "by", "a", "cat"], [Phrase(range(1, 2), DOGS)])
    assert read_boxes(path, PHOTOS) == {PHOTOS[0].path: [caption]}


def test_the_photos_own_split_is_read_first_and_alone(tmp_path):
    make(tmp_path, {"instances_test.json": "broken", "instances_val.json": instances()})
    assert read_instances(tmp_path, PHOTOS[:1]) == {PHOTOS[0].path: {"dog": DOGS}}


def one_box(bbox, category=5):
    return instances(annotations=[{"image_id": -1, "category_id": category, "bbox": bbox}])


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("{", "not JSON"),
        ([], "wrong type"),
        ({"images": [], "annotations": []}, "'categories' is missing"),
        (one_box([1, 2, 3]), "a bbox of 1.jpg is not four numbers"),
        (one_box([1, 2, 3, float("nan")]), "not four numbers"),
        (one_box([1, 2, 3, "4"]), "wrong type"),
        (one_box([1, 2, 3, 4], 9), "no category has the id 9"),
        (instances(images=[{"id": -1, "file_name": "1.jpg", "width": 0, "height": 1}]), "above 0"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, content, fault):
    with pytest.raises(CaptionerError, match=rf"^.*b\.json: .*{fault}.*$"):
        read_boxes(make(tmp_path, {"b.json": content}) / "b.json", PHOTOS)


def test_real_boxes_are_those_of_pycocotools(datasets):
    coco = COCO(path := datasets / "coco-boxes/instances_val.json")
    assert {*SYNONYMS} < {category["name"] for category in coco.cats.values()}
    photos = [Photo(Path(image["file_name"]), (), "val", key) for key, image in coco.imgs.items()]
    ours = read_instances(path, photos)
    for photo in photos:
        for key, category in coco.cats.items():
            region = ours[photo.path].get(category["name"], Region(()))
            theirs = coco.loadAnns(coco.getAnnIds(photo.id, key, iscrowd=False))
            corners = [(x, y, x + w, y + h) for x, y, w, h in (thing["bbox"] for thing in theirs)]
            assert np.allclose(np.array(region.boxes) * 224, np.clip(corners, 0, 224))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a hot dog and a dog", [("hot dog", "hot dog"), ("dog", "dog")]),
        ("teddy bears by a bear", [("teddy bears", "teddy bear"), ("bear", "bear")]),
        ("a baby elephant and a baby", [("elephant", "elephant"), ("baby", "person")]),
        ("a passenger train on train tracks", [("train", "train")]),
        ("women in orange shirts peel an orange", [("women", "person"), ("orange", "orange")]),
        ("an orange and white cat", [("cat", "cat")]),
        ("a kid in orange with oranges", [("kid", "person"), ("oranges", "orange")]),
        ("an apple and an orange on a plate", [("apple", "apple"), ("orange", "orange")]),
        ("a child's laptop computer", [("child's", "person"), ("laptop computer", "laptop")]),
        ("knives mice and geese", [("knives", "knife"), ("mice", "mouse"), ("geese", "bird")]),
        ("toilet paper by a toilet bowl", [("toilet bowl", "toilet")]),
        ("", []),
    ],
)
def test_mentions_by_hand(caption, expected):
    words = caption.split()
    mentioned = mentions(words, CATEGORIES)
    assert [(" ".join(words[i] for i in span), name) for span, name in mentioned] == expected


def test_another_datasets_categories_go_by_their_own_names():
    words = ["boxes", "of", "toilet", "paper", "a", "puppy", "a", "dog"]
    mentioned = mentions(words, ["Box", "toilet_paper", "puppy", "dog"])
    assert [name for _, name in mentioned] == ["Box", "toilet_paper", "puppy", "dog"]


def test_no_name_has_two_meanings():
    names = [*NO_CATEGORY, *(name for synonyms in SYNONYMS.values() for name in synonyms)]
    assert len(names) == len({*names})
