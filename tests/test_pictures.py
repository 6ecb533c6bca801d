"""What is seen of clear grounds, HDR, animations, and photos that a library has turned."""

import numpy as np
import pytest
from conftest import make
from image_files import SMALL, saved, turned
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from captioner.photos.loading import load_photo
from captioner.photos.orientation import TURNS

XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
 xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/" {}>{}</rdf:Description>
</rdf:RDF></x:xmpmeta>"""


def sidecar(orientation, more=""):
    return XMP.format(f'tiff:Orientation="{orientation}" {more}', "")


def looks_like(source, expected):
    loaded = load_photo(source, 224)
    return (
        loaded.size == expected.size and np.abs(np.subtract(loaded, expected, dtype=int)).mean() < 8
    )


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("hidden", [0, 255])  # the colour of what is clear
@pytest.mark.parametrize(
    ("inks", "ground"), [(["white"], 0), (["ivory"], 0), (["navy"], 255), (["white", "black"], 128)]
)
def test_a_clear_ground_contrasts_with_what_is_drawn(mode, hidden, inks, ground):
    art = Image.new("RGBA", (64, 64), (hidden, hidden, hidden, 0))
    for i, ink in enumerate(inks):
        ImageDraw.Draw(art).rectangle((8 + 28 * i, 8, 28 + 28 * i, 56), ink)
    loaded = load_photo(saved(art.convert(mode), "PNG"), 64)
    assert loaded.getpixel((0, 0)) == (ground,) * 3
    assert abs(loaded.convert("L").getpixel((16, 32)) - ground) > 100


def test_white_that_has_a_dark_outline_stays_on_white():
    art = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(art).ellipse((4, 4, 60, 60), "white", "black", 2)
    assert load_photo(art, 64).getpixel((0, 0)) == (255, 255, 255)


def with_chunk(photo, name, content):
    info = PngImagePlugin.PngInfo()
    info.add(name, content)
    return saved(photo, "PNG", pnginfo=info)


def in_hdr(photo, kind, transfer):
    if kind == "HEIF":
        return saved(photo, kind, transfer_characteristics=transfer, color_primaries=9, quality=-1)
    if kind == "PNG":
        return with_chunk(photo, b"cICP", bytes([9, transfer, 0, 1]))
    start, box, rest = saved(photo, kind, quality=100).partition(b"colrnclx")
    return start + box + bytes([0, 9, 0, transfer]) + rest[4:]


@pytest.mark.parametrize(("gamma", "seen"), [(100_000, 117), (45_455, 46)])
def test_a_pngs_gamma_is_applied(gamma, seen):
    content = with_chunk(Image.new("RGB", (8, 8), (46,) * 3), b"gAMA", gamma.to_bytes(4))
    assert load_photo(content, 8).getpixel((0, 0)) == (seen,) * 3


@pytest.mark.parametrize(("exported", "seen"), [(True, 16), (False, 249)])
def test_a_dark_deep_photo_from_an_editor_stays_dark(exported, seen):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    dark = Image.fromarray(np.full((8, 8), 4001, np.uint16))
    content = saved(dark, "PNG", icc_profile=profile if exported else None)
    assert load_photo(content, 8).getpixel((0, 0)) == (seen,) * 3


@pytest.mark.parametrize(
    ("flips", "end", "angle"),
    [("05", 1, -90), ("05 06", 2, 90), ("03 05", 1, 180), ("05 ff", 2, 0)],
)
def test_darktables_history_turns_a_photo(tmp_path, flips, end, angle):
    step = '<rdf:li dt:operation="flip" dt:enabled="1" dt:params="{}000000"/>'
    history = (
        f"<dt:history><rdf:Seq>{''.join(map(step.format, flips.split()))}</rdf:Seq></dt:history>"
    )
    xmp = XMP.format(f'xmlns:dt="http://darktable.sf.net/" dt:history_end="{end}"', history)
    make(tmp_path, {"a.png": SMALL, "a.png.xmp": xmp})
    assert looks_like(tmp_path / "a.png", SMALL.rotate(angle, expand=True))


@pytest.mark.parametrize(
    ("transfer", "grey", "white", "red"),
    [(16, 105, 148, (135, 83, 56)), (18, 96, 191, (180, 69, 34))],
    ids=["PQ", "HLG"],
)
@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG"])
def test_hdr_gets_the_brightness_and_colours_of_srgb(kind, transfer, grey, white, red):
    """Its levels are those of white paper, 18% of its light, and the red of sRGB."""
    for stored, seen in (((grey,) * 3, (118,) * 3), ((white,) * 3, (248,) * 3), (red, (248, 0, 0))):
        photo = load_photo(in_hdr(Image.new("RGB", (64, 64), stored), kind, transfer), 64)
        assert photo.getpixel((9, 9)) == pytest.approx(seen, abs=22 if stored is red else 5)


def animation(frames, kind):
    return saved(frames[0], kind, save_all=True, append_images=frames[1:], duration=50)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_that_fades_in_and_out_is_seen_at_its_fullest(kind):
    blank = Image.new("RGB", SMALL.size)
    frames = [Image.blend(blank, SMALL, share) for share in (0, 0.3, 1, 0.5, 0)]
    assert looks_like(animation(frames, kind), SMALL)


def test_a_full_first_frame_is_kept_even_if_a_later_one_is_damaged():
    content = animation([SMALL, SMALL.rotate(180), SMALL.transpose(TURNS[2])], "GIF")
    assert looks_like(content, SMALL)
    assert looks_like(content[: len(content) // 2], SMALL)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.heic", "a.avif"])
@pytest.mark.parametrize(("in_exif", "recorded"), [(1, 6), (6, 6), (6, 1), (8, 5)])
def test_a_sidecars_orientation_takes_the_place_of_the_photos(tmp_path, name, in_exif, recorded):
    stored = SMALL if recorded == 1 else SMALL.transpose(TURNS[{6: 8, 5: 5}[recorded]])
    stored.save(tmp_path / name, exif=turned(in_exif).tobytes())
    assert looks_like(make(tmp_path, {f"{name}.xmp": sidecar(recorded)}) / name, SMALL)


@pytest.mark.parametrize(
    ("files", "applies"),
    [
        ({"a.xmp": sidecar(3)}, True),
        ({"a.png.XMP": XMP.format("", "<tiff:Orientation>3</tiff:Orientation>")}, True),
        ({"a.png.xmp": sidecar(3), "a.xmp": sidecar(1)}, True),
        ({"a.xmp": sidecar(3, 'photoshop:SidecarForExtension="PNG"'), "a.NEF": ""}, True),
        ({"a.xmp": sidecar(3, 'photoshop:SidecarForExtension="NEF"')}, False),
        ({"a.xmp": sidecar(3), "a.NEF": ""}, False),
        ({"a.xmp": sidecar(3)[:-9]}, False),
        ({"a.xmp": sidecar(0)}, False),
    ],
)
def test_only_the_photos_own_sound_sidecar_turns_it(tmp_path, files, applies):
    make(tmp_path, files | {"a.png": SMALL})
    assert looks_like(tmp_path / "a.png", SMALL.rotate(180 * applies))
