"""The layouts that other tools write, each with the forms that its own documentation allows."""

import io
import json
import zipfile

import openpyxl
import pytest
from conftest import make, square_photo, summary

import captioner
from captioner.datasets.boxes import read_boxes
from captioner.datasets.dataset import Hints, Photo
from captioner.datasets.readers.layouts import read_datasets
from captioner.errors import CaptionerError

PHOTOS = {"images/a b.jpg": "", "images/c.d.png": ""}
CLEAN = [("images/a b.jpg", "A dog, running", "Two"), ("images/c.d.png", "C")]
PAIRS = [("a b.jpg", "A dog, running"), ("a b.jpg", "Two"), ("c.d.png", "C")]
LINES = [json.dumps({"image": name, "text": text}) for name, text in PAIRS]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def chat(name, text):
    turns = [("human", "<image>\nDescribe it."), ("gpt", text), ("human", "Red?"), ("gpt", "No")]
    return {"id": 1, "image": name, "conversations": [{"from": a, "value": b} for a, b in turns]}


def messages(name, text):
    asked = [{"type": "image", "image": name}, {"type": "text", "text": "Describe it."}]
    said = [{"type": "text", "text": text}]
    return {
        "messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
    }


def task(address, *texts):
    def written(text, **more):
        return {"type": "textarea", "from_name": "answer", "value": {"text": [text], **more}}

    annotations = [{"result": [written(text), written("A region", x=1)]} for text in texts]
    annotations.append({"was_cancelled": True, "result": [written("Skipped")]})
    guess = [{"result": [written("A model's guess")]}]
    return {"data": {"captioning": address}, "annotations": annotations, "predictions": guess}


def flat(address, caption):
    return {"captioning": address, "id": 1, "caption": caption, "annotator": 1, "annotation_id": 1}


SAME = {
    "names to captions": {"a b.jpg": ["A dog, running", "Two"], "c.d.png": "C"},
    "a name given twice": '{"a b.jpg": "A dog, running", "c.d.png": "C", "a b.jpg": "Two"}',
    "a name to a line": "\n".join(json.dumps(dict([pair])) for pair in PAIRS),
    "kohya": {
        "a b": {"caption": ["A dog, running", "Two"], "tags": "dog", "train_resolution": [8, 8]},
        "D:\\lora\\images\\c.d.png": {"caption": "C"},
    },
    "records under data": {"version": 1, "data": [*map(json.loads, LINES)]},
    "LLaVA": [chat(*pair) for pair in PAIRS],
    "chat messages": "\n".join(json.dumps(messages(*pair)) for pair in PAIRS),
    "Label Studio": [
        task("/data/local-files/?d=mine/images/a%20b.jpg", "A dog, running", "Two"),
        task("s3://bucket/c.d.png?signature=1", "C"),
    ],
    "Label Studio's JSON-MIN, of uploads": [
        flat("/data/upload/3/0a1b2c3d-a_b.jpg", {"text": ["A dog, running", "Two"]}),
        flat("/data/upload/3/ffffffff-c.d.png", "C"),
    ],
    "Label Studio's CSV": "annotation_id,annotator,caption,captioning,id\n"
    '1,1,"[""A dog, running"", ""Two""]",/data/upload/3/0a1b2c3d-a_b.jpg,1\n'
    "2,1,C,/data/local-files/?d=c.d.png,2\n",
    "tokens with spaces": "a b.jpg#0 A dog, running\na b.jpg#1   Two\n\nc.d.png#0 C\n",
    "spaces under a header": "image caption\n" + "\n".join(map(" ".join, PAIRS)),
    "tabs and spaces mixed": "a b.jpg\tA dog, running\na b.jpg Two\nc.d.png\tC",
    "comments in JSON Lines": "# image,caption\n// two\n" + "\n# more\n".join(LINES),
    "a title above JSON Lines": "Exported: image, text\n\n" + "\n".join(LINES),
    "a workbook": workbook(
        Notes=[["Read me"]],
        Mine=[["A title"], [], [None, "Photo", "Caption"], *([None, *pair] for pair in PAIRS)],
        hidden=[["photo", "caption"], ["c.d.png", "Old"]],
    ),
    "a workbook with no header": workbook(Sheet=PAIRS),
}


def rows(folder, content, photos=PHOTOS, **hints):
    splits = summary(make(folder, photos | {"mine.dat": content}), "mine.dat", **hints)
    return sorted(row for split in splits.values() for row in split)


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(tmp_path, name):
    assert rows(tmp_path, SAME[name]) == CLEAN
    assert not read_datasets([tmp_path / "mine.dat"]).problems


def test_a_workbooks_sheets_name_the_splits_and_its_numbers_name_photos(tmp_path):
    book = workbook(train=[["id", "text"], [1.0, "A"]], Test=[["id", "text"], [2, "B"]])
    make(tmp_path, {"mine.xlsx": book, "1.jpg": "", "2.jpg": ""})
    assert summary(tmp_path) == {"train": [("1.jpg", "A")], "test": [("2.jpg", "B")]}


def test_rows_that_caption_no_one_photo_are_named(tmp_path):
    records = [chat("c.d.png", "C"), chat(None, "Only text"), chat(["c.d.png"] * 2, "Both")]
    make(tmp_path, PHOTOS | {"chat.json": records})
    faults = [text.split(": ")[1] for _, text in read_datasets([tmp_path]).problems]
    assert faults == ["item 2 has no photo", "item 3 has no photo"]


def test_label_studios_other_text_areas_are_named(cli, tmp_path):
    record = task("a.png", "A dog", "Blurred")
    record["annotations"][0]["result"][0]["from_name"] = "caption"
    make(tmp_path, {"a.png": square_photo("red", 0), "export.json": [record]})
    _, (row,), (warning,) = cli("inspect", tmp_path, "--dump")
    assert row.endswith("\tA dog") and "'answer' are not read" in warning


def test_textcaps_counts_each_caption_once(tmp_path):
    def split(name, *texts):
        photo = {"image_id": name, "image_path": f"train/{name}.jpg", "set_name": name}
        captions = [{"caption_str": text, "reference_strs": texts} for text in texts]
        return {"data": [photo | caption for caption in captions or [{}]]}

    files = {f"TextCaps_0.1_{name}.json": split(name, "A", "B") for name in ("train", "val")}
    files |= {"TextCaps_0.1_test.json": split("test")}
    make(tmp_path, files | {"train_images/train.jpg": "", "train_images/val.jpg": ""})
    assert summary(tmp_path) == {s: [(f"train_images/{s}.jpg", "A", "B")] for s in ("train", "val")}


def test_vizwizs_folder_is_read_without_its_rejected_and_canned_captions(tmp_path):
    def split(name):
        marks = [
            (0, "Good", {}),
            (0, "Spam", {"is_rejected": True}),
            (1, "Quality", {"is_precanned": True}),
        ]
        return {
            "images": [{"id": i, "file_name": f"{name}{i}.jpg"} for i in (0, 1)],
            "annotations": [{"id": t, "image_id": i, "caption": t, **mark} for i, t, mark in marks],
        }

    for name in ("train", "val"):
        make(tmp_path, {f"annotations/{name}.json": split(name), f"{name}/{name}0.jpg": ""})
    make(tmp_path, {"annotations/test.json": {"images": split("test")["images"]}})
    assert summary(tmp_path) == {s: [(f"{s}/{s}0.jpg", "Good")] for s in ("train", "val")}
    assert [photo.id for photo in read_datasets([tmp_path]).photos] == [0, 0]


@pytest.mark.parametrize("inside", ["", "caption_datasets/"])
def test_of_karpathys_three_files_the_one_with_photos_is_read(tmp_path, inside):
    for name in ("coco", "flickr8k", "flickr30k"):
        image = {"filename": f"{name}.jpg", "split": "val", "sentences": [{"raw": name}]}
        make(tmp_path, {f"{inside}dataset_{name}.json": {"images": [image]}})
    make(tmp_path, {"flickr8k/Images/flickr8k.jpg": ""})
    assert summary(tmp_path) == {"val": [("flickr8k/Images/flickr8k.jpg", "flickr8k")]}
    with pytest.raises(CaptionerError, match=r"several datasets .*coco.json, \S*flickr8k.json\)"):
        summary(make(tmp_path, {"coco.jpg": ""}))


@pytest.mark.parametrize("inside", ["", "data/"])
def test_no_split_of_an_image_folder_is_dropped_in_silence(cli, tmp_path, inside):
    for i, split in enumerate(["train", "validation-2", "eval", "spare"]):
        files = {"metadata.csv": "file_name,text\na.png,A", "a.png": square_photo("red", i)}
        make(tmp_path / f"{inside}{split}", files)
    make(tmp_path, {"dataset_info.json": {}})
    _, (line,), (warning,) = cli("inspect", tmp_path, "--json")
    assert json.loads(line)["splits"] == {"train": 1, "val": 1, "test": 1}
    assert warning.endswith(f"name no split: {inside}spare/metadata.csv")


@pytest.mark.parametrize("stray", ["notes.json", "sums.xlsx", "old.tar", "a/b/metadata.csv"])
def test_a_stray_file_does_not_displace_sidecars(tmp_path, stray):
    make(tmp_path, {"val/a.jpg": "", "val/a.caption": "A", stray: "?"})
    assert summary(tmp_path) == {"val": [("val/a.jpg", "A")]}


def test_of_two_sidecars_a_flag_chooses(tmp_path):
    make(tmp_path, {"val/a.jpg": "", "val/a.caption": "A dog", "val/a.txt": "dog, grass"})
    assert summary(tmp_path)["val"] == [("val/a.jpg", "dog, grass")]
    assert summary(tmp_path, caption_column="caption")["val"] == [("val/a.jpg", "A dog")]


@pytest.mark.parametrize("separator", "\t|,;")
@pytest.mark.parametrize("suffix", ["", ".jpg"])
@pytest.mark.parametrize("between", [[], ["Two"]])
def test_stray_quotes_swallow_no_row(tmp_path, separator, suffix, between):
    captions = dict(enumerate(['"A dog', *between, 'A nail of 5"']))
    lines = [f"image{separator}text", *(f"{i}{suffix}{separator}{c}" for i, c in captions.items())]
    read = rows(tmp_path, "\n".join(lines), {f"{i}.jpg": "" for i in captions})
    assert read == [(f"{i}.jpg", caption) for i, caption in captions.items()]


def test_a_quoted_caption_of_several_lines_stays_whole(tmp_path):
    caption = "Two pets,\ncat, dog\nand a bird"
    assert rows(tmp_path, f'image,text\ncat,"{caption}"', {"cat.jpg": ""}) == [("cat.jpg", caption)]


def test_a_huge_caption_is_blamed_on_its_length(cli, tmp_path):
    table = f"image,caption\na.png,A dog\na.png,{'long ' * 400_000}"
    make(tmp_path, {"a.png": square_photo("red", 0), "mine.csv": table})
    _, (row,), (warning,) = cli("inspect", tmp_path, "--dump")
    assert row.endswith("\tA dog") and warning.endswith("past the limit of 10,000 characters")


def test_namesakes_in_two_folders_get_ids_that_find_them_again(tmp_path):
    captions = {
        "a/x.png": "a big red square",
        "b/x.png": "some blue in a corner",
        "y.png": "it is a green one",
    }
    files = {name: square_photo("red", i) for i, name in enumerate(captions)}
    data = make(tmp_path / "data", files | {"val.json": captions})
    call, results = {"data": data, "no_meteor": True}, tmp_path / "results.json"
    captioner.evaluate(**call, predictions=captions, results=results)
    assert {row["image_id"]: row["caption"] for row in json.loads(results.read_text())} == captions
    assert captioner.evaluate(**call, predictions=results)["bleu4"] == pytest.approx(100)


def test_one_photo_does_not_stand_in_for_two_folders(tmp_path):
    content = "image,caption\n/old/a/1.jpg,A\n/old/b/1.jpg,B"
    dataset = read_datasets([make(tmp_path, {"1.jpg": "", "m.csv": content})], Hints(tmp_path))
    assert [photo.captions for photo in dataset.photos if photo.path.exists()] == [("A",)]


def test_two_photos_with_one_coco_id_are_named(tmp_path):
    images = [{"id": i, "file_name": name} for i, name in [(1, "a"), (1, "b"), (2, "c")]]
    annotations = [{"id": i, "image_id": i, "caption": "A"} for i in (1, 2)]
    make(tmp_path, {"val.json": {"images": images, "annotations": annotations}, "c.jpg": ""})
    dataset = read_datasets([tmp_path])
    assert [photo.id for photo in dataset.photos] == [2]
    assert "a and b share the id 1" in dataset.problems[0].message


def zipped(name, megabytes):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(megabytes << 20))
        archive.writestr(
            "Annotations/1.xml", "<a><size><width>1</width><height>1</height></size></a>"
        )
    return content.getvalue()


def test_zips_that_unpack_to_too_much_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("captioner.datasets.readers.workbook.MAX_GROWTH", 1 << 20)
    make(tmp_path, {"a.xlsx": zipped("xl/workbook.xml", 2), "b.zip": zipped("Sentences/1.txt", 5)})
    with pytest.raises(CaptionerError, match=r"a\.xlsx: .*unpacks to over"):
        read_datasets([tmp_path / "a.xlsx"])
    with pytest.raises(CaptionerError, match=r"1\.txt: is past the limit"):
        read_boxes(tmp_path / "b.zip", [Photo(tmp_path / "1.jpg", (), "val", 1)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a b": {"tags": "dog"}}, "among 'image', 'tags'; name them"),
        ({"Bild": "a b.jpg", "Satz": "A"}, "among 'Bild', 'Satz'"),
        ([{"data": {}, "annotations": [{}]}], "not a Label Studio export"),
        (workbook(Sheet=[["Bild", "Satz"]]), "among 'Bild', 'Satz'"),
        (zipped("xl/workbook.xml", 0), "cannot read the workbook"),
    ],
    ids=range(5),
)
def test_what_is_unclear_is_named(tmp_path, content, message):
    with pytest.raises(CaptionerError, match=rf"mine\.dat: .*{message}"):
        rows(tmp_path, content)
