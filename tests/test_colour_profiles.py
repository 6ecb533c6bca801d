"""Photos in other colour spaces than sRGB."""

import io
import struct

import numpy as np
import pytest
from image_files import (
    ADOBE,
    GREY,
    SMALL,
    SRGB,
    curve,
    distance,
    fixed,
    profile,
    rgb_profile,
    saved,
)
from PIL import Image, ImageCms

from captioner.photos.loading import load_photo, load_pixels


def light(image):
    values = np.asarray(image) / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def in_space(image, primaries, gamma):
    values = (light(image) @ (np.linalg.inv(primaries) @ SRGB).T).clip(0, 1) ** (1 / gamma)
    return Image.fromarray((255 * values).round().astype("u1"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_a_wide_colour_space_is_converted(kind):
    wide = in_space(SMALL, ADOBE, 1.8)
    data = saved(wide, kind, icc_profile=rgb_profile(ADOBE, 1.8), quality=95)
    assert distance(data, SMALL) < 2 and distance(wide, SMALL) > 10
    assert distance(Image.open(io.BytesIO(data)), data) == distance(load_photo(data, 64), data) == 0


@pytest.mark.parametrize("mode", ["P", "RGBA", "L", "LA", "I;16"])
def test_a_profile_applies_in_any_mode_and_leaves_transparency_white(mode):
    if mode in ("P", "RGBA"):
        expected, icc = SMALL.copy(), rgb_profile(ADOBE, 1.8)
        stored = in_space(SMALL, ADOBE, 1.8).convert(mode, palette=Image.Palette.ADAPTIVE)
    else:
        expected, icc = Image.fromarray(GREY.copy()), profile(b"mntrGRAYXYZ ", {"kTRC": curve(1)})
        depth = "u2" if mode == "I;16" else "u1"  # with a profile, white has the full depth
        levels = (light(GREY) * np.iinfo(depth).max).round().astype(depth)
        stored = Image.fromarray(levels).convert(mode)
    if "A" in mode:
        stored.paste((0,) * len(mode), (0, 0, 40, 40))
        expected.paste("white", (0, 0, 40, 40))
    assert distance(saved(stored, "PNG", icc_profile=icc), expected) < 2


def test_a_printers_profile_decides_what_its_inks_look_like():
    # Any ink is as dark as black, and has no hue.
    corners = bytes([255, 128, 128] + [0, 128, 128] * 15)
    table = b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + fixed(*np.eye(3).flat)
    table += bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    icc = profile(b"prtrCMYKLab ", {"A2B0": table, "A2B1": table})
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert load_pixels(saved(cyan, "JPEG", icc_profile=icc), 8).max() < 5


@pytest.mark.parametrize(
    "icc",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        rgb_profile(SRGB, 2.2),
        rgb_profile(ADOBE, 1.8)[:150],
        profile(b"mntrGRAYXYZ ", {"kTRC": curve(1)}),
        b"junk",
    ],
    ids=["sRGB", "simplified sRGB", "cut", "of another mode", "junk"],
)
def test_srgb_and_useless_profiles_change_no_pixel(icc):
    assert np.array_equal(load_photo(saved(SMALL, "PNG", icc_profile=icc), 8), SMALL)
