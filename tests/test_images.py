"""Loading a photo: its formats, modes, orientation and size."""

import os
import struct

import numpy as np
import pytest
from image_files import (
    PHOTO,
    SIDEWAYS,
    SMALL,
    chunk,
    distance,
    saved,
    tiff,
    turned,
)
from PIL import Image, ImageOps

from captioner.errors import CaptionerError
from captioner.photos.loading import load_photo, load_pixels


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")]
    + [("RGB", "JPEG2000"), ("RGB", "MPO"), ("LAB", "TIFF")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")],
)
def test_formats_and_modes_give_the_same_picture(mode, kind):
    assert distance(saved(PHOTO.convert(mode), kind), PHOTO) < 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_not_clipped(kind):
    grey = PHOTO.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(saved(deep, kind), grey) == 0


@pytest.mark.parametrize("orientation", range(1, 10))
@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "PNG"), *((mode, "TIFF") for mode in ("RGBA", "L", "P", "CMYK"))]
)
def test_exif_orientation_is_applied_once(tmp_path, mode, kind, orientation):
    stored, path = SMALL.convert(mode), tmp_path / "photo"
    stored.save(path, kind, exif=turned(orientation))
    stored.info["exif"] = turned(orientation).tobytes()
    expected = ImageOps.exif_transpose(stored).convert("RGB")
    with Image.open(path) as opened:
        for source in (path, path.read_bytes(), opened, opened, load_photo(path, 8)):
            assert np.array_equal(load_photo(source, 8), expected)
        assert opened.filename == str(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_is_white(mode):
    assert (load_pixels(saved(Image.new(mode, (1, 1)), "PNG"), 8) == 255).all()


def test_a_large_jpeg_is_decoded_at_reduced_size():
    assert load_photo(saved(PHOTO.resize((4000, 3000)), "JPEG"), 224).size == (500, 375)


def test_a_photo_is_squeezed_not_cropped():
    wide = Image.new("RGB", (800, 100))
    wide.paste("red", (0, 0, 100, 100))
    assert load_pixels(wide, 32)[16, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "not an image"), (saved(PHOTO, "JPEG")[:3000], "truncated")],
    ids=["missing", "empty", "cut"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(CaptionerError, match=rf"bad\.jpg: .*{cause}"):
        load_photo(tmp_path / "bad.jpg", 224)


def test_the_content_decides_the_format_whatever_the_name(tmp_path):
    (tmp_path / "犬 é.JPG").write_bytes(saved(PHOTO, "PNG"))
    assert distance(tmp_path / "犬 é.JPG", PHOTO) == 0


def test_a_sideways_heic_is_turned_once():
    assert distance(saved(SIDEWAYS, "HEIF", exif=turned().tobytes()), SMALL) < 3


def test_a_heic_is_not_read_from_its_thumbnail():
    assert load_photo(saved(SMALL, "HEIF", thumbnails=[64]), 32).size == SMALL.size


def test_a_tiffs_preview_is_passed_over_or_else_named(warned):
    preview = SMALL.resize((32, 24))
    whole = SMALL.copy()
    whole.encoderinfo = {"tiffinfo": {254: 0}}
    both = saved(preview, "TIFF", tiffinfo={254: 1}, save_all=True, append_images=[whole])
    assert (load_photo(both, 8).size, warned) == (SMALL.size, [])
    assert load_photo(tiff(np.asarray(preview), NewSubfileType=1), 8).size == preview.size
    assert warned == ["<bytes>: only its preview of 32×24 pixels can be read"]


def test_a_palettes_transparent_colour_is_white():
    assert (load_pixels(saved(Image.new("P", (2, 2)), "GIF", transparency=0), 8) == 255).all()


@pytest.mark.parametrize("mode", ["F", "I;16B"])
def test_float_and_big_endian_tiffs(mode):
    grey = np.asarray(PHOTO.convert("L"))
    values = grey / np.float32(255) if mode == "F" else (grey.astype(int) * 257).astype(">u2")
    assert distance(saved(Image.fromarray(values), "TIFF"), PHOTO.convert("L")) == 0


def test_a_panorama_and_a_200_megapixel_jpeg():
    limit = Image.MAX_IMAGE_PIXELS
    for size in [(30_000, 20), (16_320, 12_240)]:
        assert (load_pixels(saved(Image.new("L", size, 200), "JPEG"), 32) == 200).all()
    assert Image.MAX_IMAGE_PIXELS == limit < 16_320 * 12_240 / 2


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP"])
def test_the_programs_own_limit_for_pillow_stays_and_refuses_no_photo(monkeypatch, kind):
    data = saved(PHOTO, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert (load_photo(data, 8).size, Image.MAX_IMAGE_PIXELS) == (PHOTO.size, 100)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("size", "limit"),
    [
        ((17_000, 17_000), "256 megapixels"),
        ((100_000, 100_000), "256 megapixels"),
        ((30_000_000, 1), "1,000,000 pixels a side"),
        ((1, 1_000_001), "1,000,000 pixels a side"),
    ],
)
def test_too_many_pixels_are_refused_from_the_header_alone(size, limit):
    png = saved(Image.new("L", (1, 1)), "PNG")
    png = png[:8] + chunk(b"IHDR", struct.pack(">II", *size) + png[24:29]) + png[33:]
    needs_repair = png[:33] + chunk(b"pHYs", b"") + png[33:]
    for source in (png, needs_repair, np.broadcast_to(np.uint8(0), size)):
        with pytest.raises(CaptionerError, match=f"^<.*>: .* limit of {limit}"):
            load_photo(source, 224)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no names here")
def test_a_photo_may_come_down_a_pipe():
    out, into = os.pipe()
    os.write(into, saved(SMALL, "JPEG")[:-2])
    os.close(into)
    assert distance(f"/dev/fd/{out}", saved(SMALL, "JPEG")) == 0
    os.close(out)
