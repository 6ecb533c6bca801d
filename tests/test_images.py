import io
import os
import struct
import zlib

import numpy as np
import pytest
from conftest import SAMPLES
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from captioner.errors import CaptionerError
from captioner.photos.loading import load_photo, load_pixels

PHOTO = Image.open(SAMPLES / "cat.jpg").convert("RGB")
SMALL = PHOTO.resize((128, 96))
GREY = np.asarray(ImageOps.autocontrast(SMALL.convert("L")))
SIDEWAYS = SMALL.transpose(Image.Transpose.ROTATE_90)


def turned(orientation=6):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_segment(jpeg, kind, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, kind, len(body) + 2) + body + jpeg[2:]


def tiff(values, order="<", deflate=False, **tags):
    """Of any depth, which Pillow cannot write."""
    rows, columns, channels = np.atleast_3d(values).shape
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    fields = {256: columns, 257: rows, 258: 8 * values.itemsize, 259: 8 if deflate else 1}
    fields |= {262: 2 if channels > 1 else 1, 273: 8, 277: channels, 279: len(data)}
    fields |= {339: " uif".index(values.dtype.kind)}
    fields |= {ExifTags.Base[name]: value for name, value in tags.items()}
    entries = [struct.pack(order + "HHII", k, 4, 1, v) for k, v in sorted(fields.items())]
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(data))
    return head + data + struct.pack(order + "H", len(entries)) + b"".join(entries) + bytes(4)


def deep_png(values):
    rows, columns, channels = values.shape
    head = struct.pack(">IIBB3x", columns, rows, 16, 2 if channels == 3 else 6)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(source, image):
    return np.abs(load_pixels(source, 64).astype(int) - load_pixels(image, 64)).mean()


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


# Depth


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


# Colour profiles

D50 = (0.9642, 1, 0.8249)
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
ADOBE = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(65536 * number)) for number in numbers)


def profile(kinds, tags):
    """`kinds` is the device's class, its colour space, and the space that it maps to."""
    tags = {"wtpt": b"XYZ \0\0\0\0" + fixed(*D50), **tags}
    table, data = struct.pack(">I", len(tags)), b""
    for name, body in tags.items():
        table += name.encode() + struct.pack(">II", 132 + 12 * len(tags) + len(data), len(body))
        data += body
    size = 128 + len(table + data)
    head = struct.pack(">I4xI12s12x4s28x12s48x", size, 0x02100000, kinds, b"acsp", fixed(*D50))
    return head + table + data


def curve(gamma):
    return b"curv" + struct.pack(">4xIH2x", 1, round(256 * gamma))


def rgb_profile(primaries, gamma):
    tags = {
        f"{c}XYZ": b"XYZ \0\0\0\0" + fixed(*xyz) for c, xyz in zip("rgb", primaries.T, strict=True)
    }
    return profile(b"mntrRGB XYZ ", tags | {f"{c}TRC": curve(gamma) for c in "rgb"})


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


# Damage that viewers overlook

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
