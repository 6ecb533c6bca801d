"""Photos with more than eight bits a channel."""

import struct
import zlib

import numpy as np
import pytest
from image_files import GREY, SMALL, chunk, distance, saved, tiff
from PIL import Image

from captioner.photos.loading import load_photo, load_pixels


def deep_png(values):
    rows, columns, channels = values.shape
    head = struct.pack(">IIBB3x", columns, rows, 16, 2 if channels == 3 else 6)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("u2", 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
    + [("u4", 0, 2**bits - 1) for bits in (8, 16, 20, 24, 32)]
    + [("i4", 0, 255), ("i4", 0, 2**31 - 1), ("i2", -1000, 3000), ("i2", -32768, 32767)]
    + [("f4", 0, white) for white in (0.001, 1, 255, 4095, 65535)]
    + [("f4", -1, 1)],
)
def test_deep_grey_fills_the_range_whatever_its_scale(dtype, black, white):
    values = GREY / 255 * (white - black) + black
    values = values if dtype == "f4" else values.round()
    assert np.array_equal(np.asarray(load_photo(tiff(values.astype(dtype)), 8))[..., 0], GREY)


@pytest.mark.parametrize("stray", [1.02, 50, -9999, np.inf, -np.inf, np.nan])
def test_a_stray_float_spoils_only_its_own_pixel(stray):
    values = GREY / np.float32(255)
    values[0, 0] = stray
    loaded = np.asarray(load_photo(tiff(values), 8))[..., 0]
    assert loaded[0, 0] == (255 if stray > 1 else 0)
    assert np.array_equal(loaded[1:], GREY[1:])


def test_floats_of_an_unusual_scale_are_not_black():
    assert np.asarray(load_photo(tiff(GREY / np.float32(60)), 8)).mean() >= GREY.mean()


@pytest.mark.parametrize("value", [0, -3, np.nan])
def test_floats_that_are_all_alike_and_not_positive_are_black(value):
    assert not load_pixels(tiff(np.full((4, 4), value, "f4")), 8).any()


@pytest.mark.parametrize("scale", [np.uint16(257), np.float32(1 / 255), np.float32(1)])
def test_a_dark_photo_stays_dark(scale):
    dark = GREY // 5
    assert np.array_equal(np.asarray(load_photo(tiff(dark * scale), 8))[..., 0], dark)


def test_deep_grey_may_have_white_at_zero_or_a_transparent_level():
    deep = GREY * np.uint16(257)
    assert distance(tiff(65535 - deep, PhotometricInterpretation=0), GREY) == 0
    clear = saved(Image.fromarray(deep), "PNG", transparency=257 * 100)
    assert distance(clear, np.where(GREY == 100, 255, GREY)) == 0


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("channels", [3, 4])
def test_deep_colour_fills_the_range_too(channels, white):
    values = (np.asarray(SMALL) / 255 * white).round().astype("u2")
    values = np.dstack([values, np.full_like(GREY, 65535, "u2")])[..., :channels]
    tiffs = [tiff(values, order, deflate) for order in "<>" for deflate in (False, True)]
    for data in (deep_png(values), *tiffs, tiff(np.rot90(values), Orientation=6)):
        assert np.array_equal(load_photo(data, 8), SMALL)
