"""Reading boxes, and carrying them over to a dataset's own captions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import entities, make
from hypothesis import example, given
from hypothesis import strategies as st

from captioner.datasets.boxes import matched, read_boxes
from captioner.datasets.dataset import Photo
from captioner.datasets.readers.layouts import read_datasets
from captioner.errors import CaptionerError
from captioner.photos.regions import Box, Region
from captioner.words.splitting import folded_words

PHOTO = Photo(Path("photos/12_ab.jpg"), (), "val", 0)
SENTENCES = [
    "[/EN#1/people A man] 's [/EN#2/animals/other two dogs] , in [/EN#3/scene a café] .",
    "[/EN#0/notvisual Nothing] has a box .",
]
BOXES = [([1, 2], (1, 1, 50, 25)), ([2], (51, 26, 100, 50)), ([3], None)]
TEXT, XML = entities(SENTENCES, BOXES, (100, 50))
FILES = {"Sentences/12.txt": TEXT, "Annotations/12.xml": XML}


def read(folder, files):
    return read_boxes(make(folder, files), [PHOTO])[PHOTO.path]


def test_phrases_get_their_places_and_all_their_chains_boxes(tmp_path):
    ((words, (man, dogs)),) = read(tmp_path, FILES)
    assert words == ["a", "man's", "two", "dogs", "in", "a", "café"]
    assert man == (range(2), Region((Box(0, 0, 0.5, 0.5),)))
    assert dogs == (range(2, 4), Region((Box(0, 0, 0.5, 0.5), Box(0.5, 0.5, 1, 1))))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_zip_with_a_top_folder_and_windows_files_reads_the_same(tmp_path, encoding):
    files = {f"all/{k}": v.replace("\n", "\r\n").encode(encoding) for k, v in FILES.items()}
    make(tmp_path / "packed", files | {"__MACOSX/all/Sentences/._12.txt": b"\0\5"})
    archive = Path(shutil.make_archive(tmp_path / "boxes", "zip", tmp_path / "packed"))
    assert read_boxes(archive, [PHOTO])[PHOTO.path] == read(tmp_path / "plain", FILES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Annotations/12.xml": XML[:-5]}, r"12\.xml: unclosed token"),
        ({"Annotations/12.xml": XML.replace(">26<", ">high<")}, r"12\.xml: bndbox/ymin is not a"),
        ({"Annotations/12.xml": XML.replace(">26<", ">nan<")}, r"12\.xml: bndbox/ymin is not a"),
        ({"Annotations/12.xml": XML.replace(">26<", ">60<")}, r"12\.xml: a box is empty"),
        ({"Annotations/12.xml": XML.replace("h>100<", "h>0<")}, r"12\.xml: the photo's size"),
        ({"Annotations/12.xml": entities([], BOXES * 200)[1]}, r"12\.xml: past the limit"),
        ({"Sentences/12.txt": "[/EN#1/people A man"}, r"12\.txt: a phrase is not written"),
        ({"Sentences/12.txt": "word " * 300}, r"12\.txt: a caption is past the limit"),
        ({"Annotations/12.xml": None}, "no Annotations for it"),
        ({"Sentences/12.txt": None}, "holds no Sentences"),
    ],
)
def test_a_fault_is_named(tmp_path, changes, message):
    with pytest.raises(CaptionerError, match=message):
        read(tmp_path, {name: text for name, text in (FILES | changes).items() if text})


@pytest.mark.parametrize(("name", "message"), [("gone.zip", "No such"), ("12.txt", "not a zip")])
def test_a_path_that_is_no_folder_or_zip_is_named(tmp_path, name, message):
    with pytest.raises(CaptionerError, match=f"{name}: .*{message}"):
        read_boxes(make(tmp_path, {"12.txt": TEXT}) / name, [PHOTO])


WORDS = st.lists(st.sampled_from(["A", "dog", "'s", ",", "t-shirt", "3.5", "狗"]), max_size=4)


@example([([","], ["'s"])])
@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4))
def test_marking_phrases_changes_no_word(tmp_path_factory, pieces):
    parts = [(" ".join(["big", *inside]), " ".join(after)) for inside, after in pieces]
    line = " ".join(f"[/EN#1/x {inside}] {after}" for inside, after in parts)
    folder = tmp_path_factory.getbasetemp() / "marked"
    ((words, phrases),) = read(folder, FILES | {"Sentences/12.txt": line})
    assert words == folded_words(" ".join(filter(None, (text for part in parts for text in part))))
    assert [len(phrase.words) for phrase in phrases] == [len(folded_words(p)) for p, _ in parts]


SPANS = st.lists(st.integers(0, 84), min_size=2, max_size=2, unique=True).map(sorted)


SIDES = st.sampled_from([1, 2, 7, 14])


@given(st.lists(st.tuples(SPANS, SPANS), min_size=1, max_size=4), SIDES, SIDES)
def test_a_cells_cover_is_its_share_of_painted_pixels(spans, rows, columns):
    painted = np.zeros((84, 84), bool)
    for (left, right), (top, bottom) in spans:
        painted[top:bottom, left:right] = True
    region = Region(tuple(Box(x[0] / 84, y[0] / 84, x[1] / 84, y[1] / 84) for x, y in spans))
    cells = painted.reshape(rows, 84 // rows, columns, 84 // columns)
    np.testing.assert_allclose(region.cover((rows, columns)), cells.mean((1, 3)), atol=1e-6)
    assert (region.centres((rows, columns)) == cells[:, 42 // rows, :, 42 // columns]).all()


def test_only_whole_phrases_of_the_most_alike_caption_carry_over(tmp_path):
    lines = ["[/EN#2/x A dog] naps .", "[/EN#1/x A dog] runs after [/EN#2/x a red ball] ."]
    grounded = read(tmp_path, FILES | {"Sentences/12.txt": "\n".join(lines)})
    carried = matched(folded_words("Now a dog runs after a blue ball"), grounded)
    assert carried == [(range(1, 3), grounded[1].phrases[0].region)]


def test_nearly_all_of_the_real_phrases_carry_over_to_flickr8k(datasets):
    photos = read_datasets([datasets / "flickr8k"]).split("val")[:100]
    boxes = read_boxes(datasets / "flickr30k-entities/annotations.zip", photos)
    carried = sum(
        len(matched(folded_words(text), boxes[photo.path]))
        for photo in photos
        for text in photo.captions
    )
    marked = sum(len(caption.phrases) for captions in boxes.values() for caption in captions)
    assert carried / marked > 0.95
