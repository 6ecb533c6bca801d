import csv
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captioner.data.readers import read_datasets
from captioner.errors import CaptionerError


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder


def summary(root, *args, **options):
    splits = read_datasets(args or [root], **options)
    return {
        split: [(photo.path.relative_to(root).as_posix(), *photo.captions) for photo in photos]
        for split, photos in splits.items()
        if photos
    }


def counts(*paths, **options):
    splits = read_datasets(paths, **options).values()
    return [len(photos) for photos in splits], sum(len(p.captions) for s in splits for p in s)


def coco(name, *captions):
    annotations = [{"id": i, "image_id": 7, "caption": text} for i, text in enumerate(captions)]
    return {"images": [{"id": 7, "file_name": name}], "annotations": annotations}


@pytest.mark.parametrize(
    ("texts", "photos"), [("", "Images/"), ("Flickr8k_text/", "Flicker8k_Dataset/")]
)
def test_flickr8k_official(tmp_path, texts, photos):
    tokens = "\ufeffa.jpg#0\tOne .\r\na.jpg#1\tTwo\r\nb.jpg#0\tB\r\n\r\nc.jpg#0\tC\r\nx.jpg.1#0\tX"
    files = {f"{texts}Flickr8k.token.txt": tokens, f"{photos}a.jpg": ""}
    for split, name in {"train": "a", "dev": "b", "test": "c"}.items():
        files[f"{texts}Flickr_8k.{split}Images.txt"] = f"{name}.jpg\r\n"
    assert summary(make(tmp_path, files)) == {
        "train": [(f"{photos}a.jpg", "One .", "Two")],
        "val": [(f"{photos}b.jpg", "B")],
        "test": [(f"{photos}c.jpg", "C")],
    }


@settings(max_examples=50)
@given(st.lists(st.text('ab ,"\n\té犬', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_kaggle_captions_come_back_as_they_were_written(tmp_path_factory, captions):
    folder = make(tmp_path_factory.mktemp("kaggle"), {"Images/a.jpg": ""})
    with (folder / "captions.txt").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *(("a.jpg", c) for c in captions)])
    assert list(summary(folder).values()) == [[("Images/a.jpg", *captions)]]


def test_a_made_split_keeps_its_photos_when_more_are_added(tmp_path):
    def split(count):
        rows = "".join(f"{i}.jpg,a dog\n" for i in range(count))
        return summary(make(tmp_path, {"captions.txt": f"image,caption\n{rows}", "0.jpg": ""}))

    few, many = split(100), split(800)
    assert all(set(few[name]) < set(many[name]) for name in ("train", "val", "test"))
    assert [len(photos) for photos in many.values()] == pytest.approx([600, 100, 100], rel=0.25)


@pytest.mark.parametrize("year", ["2014", "2017"])
def test_coco(tmp_path, year, capsys):
    files = {
        f"annotations/captions_train{year}.json": coco("a.jpg", "One.\n", "Two"),
        f"annotations/captions_val{year}.json": coco("b.jpg", "B"),
        f"train{year}/a.jpg": "",
        f"val{year}/b.jpg": "",
    }
    assert summary(make(tmp_path, files)) == {
        "train": [(f"train{year}/a.jpg", "One.", "Two")],
        "val": [(f"val{year}/b.jpg", "B")],
    }
    assert capsys.readouterr().out == ""


def test_karpathys_split_trains_on_restval(tmp_path):
    images = [
        {"filepath": "val2014", "filename": f"{split}.jpg", "split": split, "cocoid": i}
        | {"sentences": [{"raw": "A dog.", "tokens": ["a", "dog"]}]}
        for i, split in enumerate(["train", "restval", "val", "test"])
    ]
    make(tmp_path, {"dataset_coco.json": {"images": images}, "coco/val2014/val.jpg": ""})
    splits = read_datasets([tmp_path / "dataset_coco.json"], tmp_path / "coco")
    assert {s: [p.id for p in splits[s]] for s in splits} == {
        "train": [0, 1],
        "val": [2],
        "test": [3],
    }
    assert splits["val"][0].path == tmp_path / "coco/val2014/val.jpg"
    assert splits["val"][0].captions == ("A dog.",)


def test_a_photo_on_both_sides_is_never_trained_on(tmp_path):
    files = {f"captions_{split}.json": coco("a.jpg", "A") for split in ("train", "test")}
    assert summary(make(tmp_path, files | {"a.jpg": ""})) == {"test": [("a.jpg", "A")]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no dataset here"),
        ({"captions_train.json": "{"}, "captions_train.json: not valid JSON"),
        ({"captions_train.json": []}, "captions_train.json: neither COCO"),
        ({"captions_train.json": {"images": [{}], "annotations": []}}, "no 'id'"),
        ({"captions_train.json": coco("a.jpg", " ")}, "holds no captions"),
        ({"captions_train.json": coco("a.jpg", "A")}, "a.jpg; name their folder with --images"),
        ({"captions_val2014.json": "", "captions_val2017.json": ""}, "several datasets"),
        ({"captions.txt": "a.jpg,A dog"}, "not the header"),
        ({"captions.txt": 'image,caption\na.jpg,"A dog\nb.jpg,B'}, "line 3"),
        ({"Flickr8k.token.txt": "a.jpg#0\tA\na.jpg#1 B"}, "line 2"),
    ],
)
def test_a_bad_dataset_is_named_with_the_cause(tmp_path, files, message):
    with pytest.raises(CaptionerError, match=message):
        read_datasets([make(tmp_path, files)])


def test_real_datasets_have_their_published_sizes(datasets):
    assert counts(datasets / "flickr8k") == ([6000, 1000, 1000], 40_000)
    assert counts(datasets / "coco-tiny")[0] == [50, 50, 0]
    both = datasets / "flickr8k", datasets / "coco-subset"
    assert counts(*both)[0] == [9207, 1191, 1215]
    assert counts(*both, limit=10)[0] == [20, 20, 20]


def test_kaggles_real_file_equals_the_official_one_given_the_split_lists(datasets, tmp_path):
    shutil.copy(datasets / "formats/kaggle-captions.txt", tmp_path / "captions.txt")
    for file in (datasets / "flickr8k").glob("Flickr_8k.*"):
        shutil.copy(file, tmp_path)
    official = read_datasets([datasets / "flickr8k"])
    kaggle = read_datasets([tmp_path], datasets / "flickr8k/Images")
    pairs = [
        pair for split in official for pair in zip(official[split], kaggle[split], strict=True)
    ]
    assert all(a.path == b.path and len(b.captions) == 5 for a, b in pairs)
    assert sum(a.captions != b.captions for a, b in pairs) <= 26  # Kaggle mends a few spellings
