"""Damage that viewers overlook, and damage that they do not."""

import struct
import zlib

import numpy as np
import pytest
from image_files import (
    ADOBE,
    PHOTO,
    SIDEWAYS,
    SMALL,
    chunk,
    distance,
    rgb_profile,
    saved,
    turned,
    with_segment,
)
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from captioner.errors import CaptionerError
from captioner.photos.loading import load_photo

JPEGS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF"])
@pytest.mark.parametrize("junk", [b"no TIFF header at all", b"II*\0", b"MM\0*\xff\xff\xff\xff"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_junk_exif_is_ignored(kind, junk):
    options = {"dpi": (72, 72)}  # or Pillow meets the junk while it looks for this, and forgives it
    data = saved(SMALL, kind, exif=b"Exif\0\0" + junk, **options)
    assert distance(data, saved(SMALL, kind, **options)) == 0


@pytest.mark.parametrize("junk", [b"junk", b"MM\0*\xff\xff\xff\xff"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_an_avif_with_junk_exif_is_still_turned(junk):
    exif = turned()
    exif[ExifTags.Base.Make] = "maker"
    data = saved(SIDEWAYS, "AVIF", exif=exif, speed=10)
    start = data.index(b"MM\0*")
    assert distance(data[:start] + junk + data[start + len(junk) :], data) == 0


@pytest.mark.parametrize("tag", [(282, 2, 2, b"x"), (296, 2, 4, b"abc"), (34665, 2, 4, b"abc")])
def test_a_fault_in_another_tag_does_not_lose_the_orientation(tag):
    tags = [(274, 3, 1, b"\6"), (296, 3, 1, b"\2"), tag]
    entries = b"".join(struct.pack("<HHI4s", *fields) for fields in tags)
    exif = b"Exif\0\0II*\0\x08\0\0\0\3\0" + entries + bytes(4)
    assert distance(with_segment(saved(SIDEWAYS, "JPEG"), 0xE1, exif), SMALL) < 3


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (0xE0, b"JFIF\0"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xED, b"Photoshop 3.0\08BIM\4\4"),
        (0xEE, b"Adobe"),
    ],
)
def test_a_damaged_segment_of_metadata_is_ignored(kind, body):
    jpeg = saved(SIDEWAYS, "JPEG", exif=turned())
    assert distance(with_segment(jpeg, kind, body), jpeg) == 0


@pytest.mark.parametrize("fault", ["none", "no gain map", "cut index", "no end marker"])
@pytest.mark.parametrize("xmp", [b"", b'<x hdrgm:Version="1.0"/>'])
@pytest.mark.filterwarnings("ignore:.*(malformed MPO|Truncated File)")
def test_ultra_hdr_gives_its_ordinary_picture(xmp, fault):
    gain_map = Image.new("L", (32, 24))
    data = saved(SMALL, "MPO", save_all=True, append_images=[gain_map], xmp=xmp)
    first, second = data.split(b"\xff\xd9\xff\xd8")
    count = struct.pack("<HHI", 0xB001, 4, 1)
    data = {
        "none": data,
        "no gain map": first + b"\xff\xd9",
        "cut index": data.replace(count + b"\2", count + b"\3"),
        "no end marker": first + b"\xff\xd8" + second,
    }[fault]
    assert distance(data, saved(SMALL, "JPEG")) == 0


@pytest.mark.parametrize("options", JPEGS, ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_needs_no_end_marker(mode, options):
    photo = SIDEWAYS.copy()
    photo.paste("grey", (0, 90, 96, 128))  # the colour that a decoder gives to what is missing
    whole = saved(photo.convert(mode), "JPEG", exif=turned(), **options)
    for data in (whole[:-1], whole[:-2], whole[:-2] + bytes(500)):
        assert distance(data, whole) == 0
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("options", JPEGS, ids=str)
def test_a_jpeg_may_lack_a_sliver_but_no_more(options):
    whole = saved(PHOTO, "JPEG", **options)
    assert distance(whole[:-100], whole) < 0.5
    ends = [len(whole) * tenths // 10 for tenths in range(1, 6 if "progressive" in options else 10)]
    ends += [whole.rindex(b"\xff\xda"), max(0, whole.find(b"\xff\xd3"))]  # at a scan, and a restart
    for end in ends:
        with pytest.raises(CaptionerError, match=r"truncated|not an image|cannot load"):
            load_photo(whole[:end], 224)
        with pytest.raises(CaptionerError):  # as a broken download leaves it
            load_photo(whole[:end].ljust(len(whole), b"\0"), 224)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1}], ids=str)
def test_a_jpeg_of_long_blocks_is_refused_wherever_it_is_cut(options):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="u1")
    whole = saved(Image.fromarray(noise), "JPEG", quality=100, subsampling=0, **options)
    for end in range(len(whole) // 2, len(whole) * 2 // 3, 7):
        with pytest.raises(CaptionerError, match="truncated"):
            load_photo(whole[:end], 8)


@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"zTXt", b"workflow\0\0" + zlib.compress(bytes(5 << 20))),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * (5 << 20))),
        chunk(b"tEXt", b"note\0text")[:-4] + bytes(4),
    ],
    ids=["zTXt", "iTXt", "bad checksum"],
)
def test_a_pngs_text_cannot_stop_it_or_lose_its_orientation_and_profile(extra, place):
    png = saved(SIDEWAYS.convert("P"), "PNG", exif=turned(), icc_profile=rgb_profile(ADOBE, 1.8))
    assert distance(png[:place] + extra + png[place:], png) == 0
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


def test_a_cut_png_is_refused():
    with pytest.raises(CaptionerError, match="truncated"):
        load_photo(saved(SMALL, "PNG")[:9000], 8)
