"""The bundled models with their real encoders, which the first run downloads."""

import numpy as np
import pytest
from conftest import SAMPLES
from PIL import ExifTags, Image

from captioner import Captioner
from captioner.formats.paths import bundled
from captioner.words.english.grammar import FUNCTION_WORDS

CAT = Image.open(SAMPLES / "cat.jpg").convert("RGB")


@pytest.fixture(scope="module", params=["soft", "hard", "best"])
def model(request):
    return Captioner.load(request.param)


@pytest.fixture(scope="module")
def soft():
    return Captioner.load("soft")


def test_they_are_small():
    assert {name: path.stat().st_size < 25e6 for name, path in bundled().items()} == {
        "best": True,
        "hard": True,
        "soft": True,
    }


def test_they_know_a_cat_and_a_man_in_a_grey_photo(model):
    assert "cat" in model.caption(CAT).words
    assert "man" in model.caption(SAMPLES / "photographer.jpg").words


@pytest.mark.parametrize("model", ["best"], indirect=True)
def test_best_stays_above_its_floor_on_the_sample_photos(model):
    """Each caption names its subject, and has only words that are true of its photo."""
    truths = {
        "astronaut": (
            "spacesuit astronaut",
            "woman person portrait smiling orange suit flag space",
        ),
        "cat": ("cat", "tabby close face green eyes brown striped looking camera"),
        "coffee": ("espresso coffee", "cup saucer spoon table wooden red brown close"),
        "photographer": ("man photographer", "black white photo camera tripod suit coat standing"),
    }
    results = [*model.caption_many([SAMPLES / f"{name}.jpg" for name in truths])]
    for result, (subjects, others) in zip(results, truths.values(), strict=True):
        said = {*result.words} - FUNCTION_WORDS
        assert said & {*subjects.split()} and said <= {*subjects.split(), *others.split()}
        assert (result.kind, len(result.words) > 5) == ("photo", True)
    assert np.mean([result.confidence for result in results]) > 0.6


def test_a_photo_gets_the_same_caption_alone_and_in_a_batch(model):
    photos = sorted(SAMPLES.iterdir())
    for photo, together in zip(photos, model.caption_many(photos), strict=True):
        alone = model.caption(photo)
        assert alone.words == together.words
        np.testing.assert_allclose(alone.attention, together.attention, atol=1e-3)


def test_explain_gives_a_caption_the_confidence_that_caption_gave(model):
    said = model.caption(CAT)
    assert model.explain(CAT, said.text).confidence == pytest.approx(said.confidence, abs=1e-4)


@pytest.mark.parametrize("model", ["best"], indirect=True)
@pytest.mark.parametrize("colour", ["white", "black", "#2060c0"])
def test_a_blank_picture_is_called_blank(model, colour):
    assert {"blank", "plain", "empty"} & {
        *model.caption(Image.new("RGB", (300, 200), colour)).words
    }


@pytest.mark.parametrize(("row", "column"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_map_for_cat_follows_the_cat_round_a_wide_photo(model, row, column):
    photo = Image.new("RGB", (2 * CAT.width, 2 * CAT.height), "grey")
    photo.paste(CAT, (column * CAT.width, row * CAT.height))
    weights = model.explain(photo, "a cat").attention[1]
    half = len(weights) // 2  # the middle cell of an odd side lies in both halves
    halves = slice(None, -half), slice(half, None)
    assert weights[halves[row], halves[column]].sum() > 0.6


def test_rotated_cmyk_and_16_bit_copies_get_the_plain_photos_attention(soft, tmp_path):
    grey, exif = CAT.convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    CAT.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    CAT.convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for name, plain in {"rotated.png": CAT, "cmyk.tif": CAT, "deep.png": grey}.items():
        expected = soft.caption(plain).attention
        np.testing.assert_allclose(soft.caption(tmp_path / name).attention, expected, atol=1e-6)
