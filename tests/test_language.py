"""A model's language, and that only an English one meets English."""

import csv
import shutil

import pytest
from conftest import ROOT, square_photo

import captioner
from captioner import Captioner, CaptionerError
from captioner.formats.checkpoint import Checkpoint
from captioner.words.english import ENGLISH, language_of

GERMAN = {"red": "rotes", "green": "grünes", "blue": "blaues", "yellow": "gelbes"}
PHOTO = square_photo("red", 0)


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("a man in a red coat walks a dog", True),
        ("red shoe on white background", True),
        ("ein mann in einem roten mantel sitzt an einem tisch mit seinem hund", False),
        ("un perro corre junto a un niño por la playa", False),
        ("一 只 狗 在 草 地 上 跑", False),
    ],
)
def test_a_language_is_told_by_its_common_words(text, is_english):
    uses = {word: text.split().count(word) for word in text.split()}
    assert (language_of(uses) is ENGLISH) == is_english


@pytest.mark.parametrize("name", ["soft", ROOT / "tests/formats/v1/run"])
def test_a_checkpoint_that_names_no_language_is_known_by_its_vocabulary(name):
    assert Checkpoint.load(name).language is ENGLISH


def test_an_english_model_excludes_every_form_of_a_word(toy_run):
    model = Captioner.load(toy_run)
    assert "square" not in model.caption(PHOTO, exclude="squares").words
    with pytest.raises(CaptionerError, match="cannot both say 'dogs' and exclude 'dog'"):
        model.caption(PHOTO, include="dogs", exclude="dog")


def test_a_model_tuned_on_german_leaves_english_behind(toy_run, toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    header, *rows = csv.reader((data / "captions.txt").read_text().splitlines())
    rows = [
        [name, f"man sieht ein {GERMAN[text.split()[2]]} feld dort oben"] for name, text in rows
    ]
    with (data / "captions.txt").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    options = {"epochs": 3, "lr": 0.02, "batch_size": 18, "device": "cpu"}
    model = Captioner.load(captioner.train(data=data, init_from=toy_run, out=tmp_path, **options))
    assert "feld" in model.caption(PHOTO, exclude="felds").words
    with pytest.raises(CaptionerError, match="only an English caption can be made neutral"):
        model.caption(PHOTO, neutral=True)
