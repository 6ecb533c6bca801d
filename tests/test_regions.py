"""A region is cut from a large photo, and masked in a small one."""

import io

import numpy as np
import pytest
import torch
from conftest import SAMPLES
from PIL import ExifTags, Image

from captioner import Captioner
from captioner.encoders.towers import Layout, VisionTower
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_onnx import OnnxModel
from captioner.photos.loading import load_pixels, load_region
from captioner.photos.regions import WHOLE, Box, cells_under

LEFT, RIGHT = Box(0, 0, 0.5, 1), Box(0.5, 0, 1, 1)


def cat_and_coffee(side):
    photo = Image.new("RGB", (2 * side, side))
    for place, name in enumerate(("cat.jpg", "coffee.jpg")):
        photo.paste(Image.open(SAMPLES / name).resize((side, side)), (place * side, 0))
    return photo


def test_the_cells_under_a_region_are_those_of_pillows_nearest_neighbours():
    rng, numbers = np.random.default_rng(0), np.arange(196, dtype=np.int32)
    grid = Image.fromarray(numbers.reshape(14, 14))
    for corners in np.sort(rng.random((100, 2, 2)), 1).reshape(-1, 4):
        expected = grid.resize((14, 14), Image.Resampling.NEAREST, tuple(14 * corners))
        assert cells_under(Box(*corners), 14).tolist() == np.ravel(expected).tolist()
    assert cells_under(WHOLE, 14).tolist() == numbers.tolist()


@pytest.mark.parametrize(
    ("size", "maskable", "masked"),
    [(63, True, True), (63, False, False), (64, True, False), (512, True, False)],
)
@pytest.mark.parametrize("region", [LEFT, WHOLE])
def test_only_a_small_photo_is_masked_however_a_jpeg_is_decoded(size, maskable, masked, region):
    photo, exif = Image.new("RGB", (size, size), "blue"), Image.Exif()
    photo.paste("red", (0, size // 2, size, size))  # on the left, once it is upright
    exif[ExifTags.Base.Orientation] = 6
    photo.save(file := io.BytesIO(), "JPEG", exif=exif)
    pixels, found = load_region(file.getvalue(), 32, region, maskable)
    assert found == masked
    assert (pixels[..., 0] > 128).mean() == pytest.approx(
        0.5 if masked or region == WHOLE else 1, abs=0.05
    )


def test_a_masked_summary_is_that_of_attention_which_cannot_see_the_other_patches():
    torch.manual_seed(0)
    tower = VisionTower(Layout(width=8, layers=2, heads=2, patch=2, side=4)).eval()
    images, kept = torch.randn(3, 3, 8, 8), torch.tensor(cells_under(LEFT, 4))
    patches, pooled = tower(images, 2, kept)
    every, head = tower(images, 2)[0].transpose(0, 1), tower.head
    hidden = (torch.arange(16) % 4 >= 2).expand(3, -1)
    x = head.attention(head.probe.expand(1, 3, -1), every, every, key_padding_mask=hidden)[0][0]
    torch.testing.assert_close(pooled, x + head.mlp(head.layernorm(x)))
    torch.testing.assert_close(patches, every[kept].transpose(0, 1))


@pytest.mark.parametrize("runtime", ["torch", "engine", "int8"])
def test_best_names_only_what_is_in_the_region_of_small_and_large_photos(runtime):
    if runtime == "torch":
        model = Captioner.load()
    else:
        pace = "int8" if runtime == "int8" else "exact"
        model = Captioner(OnnxModel.cached(Checkpoint.load("best"), pace, brief=True))
    small, large = cat_and_coffee(200), cat_and_coffee(400)
    assert (load_region(small, 224, LEFT, True)[0] == load_pixels(small, 224)).all()
    for result in model.caption_many([small, large], region=LEFT):
        assert "cat" in result.words and not {"cup", "coffee"} & {*result.words}
        assert result.grounding[:, :, 7:].sum() == 0
    result = model.caption(small, region=RIGHT)
    assert "cat" not in result.words and result.boxes[result.words.index("cup")].left >= 0.5
