import shutil

import pytest
from conftest import make, summary

from captioner.datasets.dataset import SPLITS, Hints
from captioner.datasets.readers.layouts import read_datasets
from captioner.errors import CaptionerError


def counts(*paths, **options):
    dataset = read_datasets(paths, **options)
    return [len(dataset.split(s)) for s in SPLITS], sum(len(p.captions) for p in dataset.photos)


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
    photos = read_datasets([tmp_path / "dataset_coco.json"], Hints(tmp_path / "coco")).photos
    assert [(p.id, p.split) for p in photos] == list(enumerate(["train", "train", "val", "test"]))
    assert (photos[2].path, photos[2].captions) == (tmp_path / "coco/val2014/val.jpg", ("A dog.",))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "", "b.csv": ""}, r"several datasets \(a.csv, b.csv"),
        ({}, "found no caption file"),
        ({"captions_train.json": "{"}, "captions_train.json: not valid JSON"),
        ({"captions_train.json": {"images": [1]}}, "captions_train.json: neither COCO"),
        ({"captions_train.json": {"images": [{}], "annotations": []}}, "no 'id'"),
        ({"captions_train.json": coco("a.jpg", " ")}, "holds no captions"),
        ({"captions_train.json": coco("a.jpg", "A")}, "a.jpg; name their folder with --images"),
        ({"captions_val2014.json": "", "captions_val2017.json": ""}, "several datasets"),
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
    kaggle = read_datasets([tmp_path], Hints(datasets / "flickr8k/Images"))
    pairs = list(zip(official.photos, kaggle.photos, strict=True))
    assert all((a.path, a.split, 5) == (b.path, b.split, len(b.captions)) for a, b in pairs)
    assert sum(a.captions != b.captions for a, b in pairs) <= 26  # Kaggle mends a few spellings


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_hugging_faces_image_folder(tmp_path, suffix):
    text = {"jsonl": '{"file_name": "a.jpg", "text": "A"}\n', "csv": "file_name,text\na.jpg,A"}
    for split in ("train", "validation"):
        make(tmp_path, {f"{split}/metadata.{suffix}": text[suffix], f"{split}/a.jpg": ""})
    assert summary(tmp_path) == {
        "train": [("train/a.jpg", "A")],
        "val": [("validation/a.jpg", "A")],
    }


def test_a_txt_beside_each_photo(tmp_path):
    files = {"a.jpg": "", "a.txt": "One\r\n\r\nTwo\r\n".encode("utf-16"), "lone.jpg": ""}
    dataset = read_datasets([make(tmp_path, files | {"sub/b.c.png": "", "sub/b.c.txt": "B"})])
    assert {p.path.name: p.captions for p in dataset.photos} == {
        "a.jpg": ("One", "Two"),
        "b.c.png": ("B",),
    }
    assert dataset.problems == [("caption", f"{tmp_path / 'lone.jpg'}: has no .txt beside it")]


@pytest.mark.parametrize("separator", ["|", "| "])
def test_flickr30ks_real_rows(datasets, tmp_path, separator):
    text = (datasets / "formats/flickr30k-results.csv").read_text()
    files = {"results.csv": text.replace("|", separator), "flickr30k_images/10082347.jpg": ""}
    (photo,) = read_datasets([make(tmp_path, files)]).photos
    assert photo.captions == tuple(line.split("|")[2] for line in text.splitlines()[1:])
