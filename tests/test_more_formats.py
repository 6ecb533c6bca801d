"""Camera RAW, JPEG XL and SVG: loading them, their sidecars, and folders that hold them."""

import base64
import csv
import gzip
import io
import json
import shutil
import socket
import struct
import subprocess
from random import Random

import numpy as np
import pillow_jxl
import pytest
from conftest import SAMPLES, make
from image_files import saved
from PIL import Image, ImageCms, ImageOps

from captioner.datasets.dataset import Hints
from captioner.datasets.readers import sidecars
from captioner.datasets.readers.caption_file import CaptionFile
from captioner.datasets.readers.locating import Locator
from captioner.errors import CaptionerError
from captioner.outputs.xmp import XmpSidecars
from captioner.photos import jpeg_xl, svg
from captioner.photos.loading import load_photo

PHOTO = Image.open(SAMPLES / "cat.jpg").convert("RGB").resize((540, 360))
SMALL = PHOTO.resize((96, 64))
SQUARE = '<rect width="10" height="10" fill="blue"/>'
needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")


def exif(tags):
    (block := Image.Exif()).update(tags)
    return block


def shown(image, orientation):
    """As Pillow itself turns it."""
    png = saved(image.resize((96, 64)), "PNG", exif=exif({274: orientation}))
    return ImageOps.exif_transpose(Image.open(io.BytesIO(png)))


def distance(picture, expected):
    assert (picture.width > picture.height) == (expected.width > expected.height)
    first, second = (np.asarray(one.resize((16, 16)), int) for one in (picture, expected))
    return np.abs(first - second).mean()


def dng(preview=PHOTO, orientation=1, sensor=SMALL, tags=None, size=None):
    """A preview, and under it a mosaic. Its tags are bytes, text, or lists of whole numbers."""
    body = bytearray(b"II*\0\0\0\0\0")

    def put(data):
        place = len(body)
        body.extend(data + b"\0" * (len(data) % 2))
        return place

    def directory(entries):
        table = struct.pack("<H", len(entries))
        for tag, value in sorted(entries.items()):
            if isinstance(value, list):
                kind, letter = (3, "H") if tag in (258, 274, 33421) else (4, "I")
                data = struct.pack(f"<{len(value)}{letter}", *value)
            else:
                kind, data = (2, value.encode() + b"\0") if isinstance(value, str) else (1, value)
            count = len(value) if isinstance(value, list) else len(data)
            field = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", put(data))
            table += struct.pack("<HHI", tag, kind, count) + field
        return put(table + b"\0" * 4)

    def strip(data, width, height):
        return {256: [width], 257: [height], 273: [put(data)], 278: [height], 279: [len(data)]}

    light = (np.asarray(sensor) / 255) ** 2.2 * 65535
    rows, columns = np.indices(light.shape[:2])
    mosaic = light[rows, columns, rows % 2 + columns % 2].astype("<u2").tobytes()
    main = strip(mosaic, *(size or sensor.size)) | {254: [0], 258: [16], 259: [1], 262: [32803]}
    main |= {277: [1], 33421: [2, 2], 33422: bytes([0, 1, 1, 2])}
    first = main
    if preview:
        first = strip(saved(preview, "JPEG"), *preview.size) | {330: [directory(main)]}
        first |= {254: [1], 258: [8, 8, 8], 259: [7], 262: [6], 277: [3]}
    camera = {271: "Maker", 272: "Model", 274: [orientation], 50706: bytes([1, 4, 0, 0])}
    body[4:8] = struct.pack("<I", directory(first | camera | (tags or {})))
    return bytes(body)


def drawing(inside, size='viewBox="0 0 10 10"'):
    spaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    return f"<svg {spaces} {size}>{inside}</svg>".encode()


def embedded(kind, data):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def has_red(picture):
    red, green, blue = np.asarray(picture, int).transpose(2, 0, 1)
    return (red - np.maximum(green, blue) > 100).any()


def exiftool(*paths):
    call = ["exiftool", "-json", "-Description", "-Subject", "-SidecarForExtension", *paths]
    return json.loads(subprocess.run(call, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_raw_file_is_upright_from_its_preview_or_its_sensor(orientation):
    expected = shown(PHOTO, orientation)
    from_preview = load_photo(dng(PHOTO, orientation, Image.new("RGB", SMALL.size)), 360)
    assert max(from_preview.size) == 540 and distance(from_preview, expected) < 3
    developed = load_photo(dng(None, orientation), 8)
    assert max(developed.size) == 48
    greys = (np.ravel(one.convert("L").resize((16, 16))) for one in (developed, expected))
    assert np.corrcoef(*greys)[0, 1] > 0.95


def test_a_preview_that_stands_upright_is_not_turned_again():
    upright = PHOTO.transpose(Image.Transpose.ROTATE_270)
    assert distance(load_photo(dng(upright, 6), 64), upright) < 3


def test_a_thumbnail_is_used_only_if_the_sensor_cannot_be_read(warned):
    thumbnail = PHOTO.resize((160, 106))
    assert (load_photo(dng(thumbnail), 8).size, warned) == ((48, 32), [])
    assert load_photo(dng(thumbnail, size=(960, 640)), 8).size == thumbnail.size
    assert warned == ["<bytes>: only its preview of 160×106 pixels can be read"]


def test_a_cameras_exported_tiff_is_no_raw_file():
    grey = Image.fromarray(np.asarray(PHOTO.convert("L")).astype(np.uint16) * 257)
    tiff = saved(grey, "TIFF", tiffinfo={271: "NIKON CORPORATION", 272: "NIKON D90"})
    assert np.array_equal(load_photo(tiff, 8), PHOTO.convert("L").convert("RGB"))


def test_a_raw_file_is_turned_by_lightrooms_sidecar_and_its_jpeg_is_not(tmp_path):
    sidecar = """<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
        xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="8"/></rdf:RDF>"""
    make(tmp_path, {"a.NEF": dng(PHOTO, 6), "a.JPG": PHOTO, "a.xmp": sidecar})
    assert distance(load_photo(tmp_path / "a.NEF", 64), shown(PHOTO, 8)) < 3
    assert distance(load_photo(tmp_path / "a.JPG", 64), PHOTO) < 3


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_a_lossless_jpeg_xl_is_its_png(mode):
    picture = SMALL.convert(mode)
    if "A" in mode:
        picture.putalpha(Image.linear_gradient("L").resize(SMALL.size))
    jxl = saved(picture, "JXL", lossless=True, effort=1)
    assert load_photo(jxl, 8) == load_photo(saved(picture, "PNG"), 8)


def test_a_jpeg_xl_in_cmyk_is_refused(monkeypatch):
    """The binding cannot write one, so its decoder is made to report such a profile."""
    jxl = saved(SMALL, "JXL", effort=1)
    is_jpeg, layout, pixels, profile, boxes = pillow_jxl.Decoder()(jxl)
    in_cmyk = is_jpeg, layout, pixels, bytes(profile).replace(b"RGB ", b"CMYK", 1), boxes
    monkeypatch.setattr(pillow_jxl, "Decoder", lambda: lambda _: in_cmyk)
    with pytest.raises(CaptionerError, match="in CMYK cannot be read"):
        load_photo(jxl, 8)


def packed(jpeg):
    return bytes(pillow_jxl.Encoder("RGB", effort=1)(jpeg, *SMALL.size, jpeg_encode=True))


def test_a_jpeg_that_was_packed_as_jpeg_xl_is_that_jpeg():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    jpeg = saved(SMALL, "JPEG", exif=exif({274: 6}), icc_profile=profile)
    assert jpeg_xl.header(packed(jpeg)) == (96, 64, 6)
    unpacked = Image.open(io.BytesIO(pillow_jxl.Decoder()(packed(jpeg))[2]))
    assert np.array_equal(load_photo(packed(jpeg), 64), ImageOps.exif_transpose(unpacked))


def test_the_size_in_a_jpeg_xls_header_is_the_encoders():
    random = Random(0)
    sizes = [(random.randint(1, 600), random.randint(1, 40)) for _ in range(12)]
    sizes += [(8 * across, 8 * down) for across, down in jpeg_xl.RATIOS] + [(9000, 1), (1, 600)]
    for size in sizes:
        options = {"lossless": True, "effort": 1, "use_container": random.random() < 0.5}
        assert jpeg_xl.header(saved(Image.new("L", size), "JXL", **options)) == (*size, 1)


HEART = drawing('<circle cx="5" cy="5" r="4" fill="red"/>')
ILLUSTRATORS = b'<!DOCTYPE svg [<!ENTITY red "red">]>' + HEART.replace(b'"red"', b'"&red;"')


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(ILLUSTRATORS),
        f"<!-- é -->{HEART.decode()}".encode("utf-16"),
        b'\n<svg width="5mm" height="5mm"><circle cx="50%" cy="50%" r="40%" fill="red"/></svg>',
    ],
    ids=["compressed, with entities", "UTF-16", "no namespace, in millimetres"],
)
def test_an_svg_as_programs_save_it(data):
    picture = load_photo(data, 224)
    assert picture.size == (1024, 1024)
    assert (picture.getpixel((512, 512)), picture.getpixel((9, 9))) == ((255, 0, 0), (255,) * 3)


@pytest.mark.parametrize(
    "words",
    [
        '<text x="5" y="25" font-family="No Such Font" fill="white">Hello</text>',
        '<foreignObject width="90" height="40" fill="white"><p>Hello</p></foreignObject>',
    ],
    ids=["text", "HTML"],
)
def test_white_words_are_drawn_on_black(words):
    picture = load_photo(drawing(words, 'viewBox="0 0 90 40"'), 224)
    assert 0.01 < (np.asarray(picture) == 255).mean() < 0.2
    assert picture.getpixel((0, 0)) == (0, 0, 0)


def test_an_svg_reads_no_file_runs_no_script_and_calls_no_server(tmp_path, monkeypatch, warned):
    red = saved(Image.new("RGB", (9, 9), "red"), "PNG")
    make(tmp_path, {"red.png": red, "#a/b": "", "data:/b": "", "red.svg": HEART})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(svg, "SIDES", (32, 32))
    whole = 'width="10" height="10"'
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/red.png"
        links = [tmp_path / "red.png", (tmp_path / "red.png").as_uri(), "red.png", "red.svg"]
        links += ["#a/../red.png", "data:/../red.png", address]
        links += [embedded("image/svg+xml", drawing(f'<image {whole} href="{links[0]}"/>'))]
        inside = f"<style>@import url({address});</style>{SQUARE}"
        inside += "<script>document.querySelector('rect').setAttribute('fill', 'red')</script>"
        for i, link in enumerate(links):
            inside += f'<image {whole} href="{link}"/><image {whole} xlink:href="{link}"/>'
            inside += f'<filter id="f{i}"><feImage href="{link}"/></filter><use href="{link}"/>'
            inside += f'<rect {whole} filter="url(#f{i})"/>'
        picture = load_photo(drawing(inside), 8)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not has_red(picture) and picture.getpixel((16, 16)) == (0, 0, 255)
    assert warned == ["<bytes>: drawn without the pictures that it links to"]
    for link in (embedded("image/png", red), embedded("image/svg+xml", HEART)):
        assert has_red(load_photo(drawing(f'<image {whole} href="{link}"/>'), 8))
    entity = f'<!DOCTYPE svg [<!ENTITY file SYSTEM "{tmp_path / "red.svg"}">]>'.encode()
    with pytest.raises(CaptionerError, match="damaged"):
        load_photo(entity + drawing("&file;"), 8)


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
HUGE_GIF = embedded("image/gif", b"GIF89a\xff\xff\xff\xff\0\0\0")
HUGE_JXL = b"\xff\x0a" + (3 << 1 | 99_999 << 3 | 1 << 33).to_bytes(8, "little")
REFUSED = {
    "a huge sensor": (dng(size=(30_000, 30_000)), "256 megapixels"),
    "no sensor's values": (dng(None, size=(6000, 4000)), "RAW file is damaged"),
    "a cut RAW file": (b"FUJIFILMCCD-RAW " + bytes(200), "RAW file is damaged"),
    "a huge JPEG XL": (HUGE_JXL, "256 megapixels"),
    "a cut JPEG XL": (saved(SMALL, "JXL", effort=1)[:200], "damaged or truncated"),
    "a cut SVG": (HEART[:-9], "damaged or truncated"),
    "a huge picture in an SVG": (drawing(f'<image href="{HUGE_GIF}"/>'), "256 megapixels"),
    "a long SVG": (gzip.compress(drawing(" " * (33 << 20)), 1), "limit of 32 MB"),
    "a deep SVG": (drawing("<g>" * 300 + "</g>" * 300), "limit of 256 elements"),
    "entities": (
        f'<!DOCTYPE svg [<!ENTITY e0 "{"ha" * 500}">{LAUGHS}]>'.encode() + drawing("&e9;"),
        "damaged",
    ),
    "a sheet of symbols": (drawing(f"<symbol>{SQUARE}</symbol>"), "the drawing is empty"),
    "an SVG of no size": (drawing(SQUARE, 'width="0" height="0"'), "cannot be drawn .*size"),
    "a page": (b"<html>" + HEART + b"</html>", "not an image in a known format"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_gets_one_line(case):
    data, reason = REFUSED[case]
    with pytest.raises(CaptionerError, match=rf"\A<bytes>: .*{reason}.*\Z"):
        load_photo(data, 8)


def test_a_drawing_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(svg, "MAX_SECONDS", 0.001)
    with pytest.raises(CaptionerError, match="takes longer to draw than the limit"):
        load_photo(HEART, 8)


@needs_exiftool
def test_what_a_person_wrote_in_the_file_reaches_its_new_sidecar(tmp_path):
    xmp = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF
        xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
        xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>
        <rdf:li xml:lang="x-default">Zoë</rdf:li></rdf:Alt></dc:description><dc:subject><rdf:Bag>
        <rdf:li>Pets</rdf:li></rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"""
    iptc = b"\x1c\x02\x78\0\x04Zo\xc3\xab\x1c\x02\x19\0\x04Pets\0\0"
    tags = dng(None, tags={270: "Zoë", 40094: "Pets".encode("utf-16-le")})
    jpeg = saved(SMALL, "JPEG", xmp=xmp.encode())
    files = {
        "xmp.dng": dng(tags={700: xmp.encode()}),
        "iptc.nef": dng(tags={33723: [*struct.unpack("<5I", iptc)]}),  # as Photoshop types it
        "exif.orf": b"IIRO" + tags[4:],
        "xmp.raf": b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">II", 92, len(jpeg)) + jpeg,
        "exif.cr3": b"\0\0\0\x18ftypcrx " + bytes(99) + b"CMT1" + tags,
        "xmp.cr3": b"\0\0\0\x18ftypcrx " + bytes(99) + xmp.encode(),
        "xmp.jxl": saved(SMALL, "JXL", effort=1, xmp=xmp.encode()),
        "packed.jxl": packed(jpeg),
    }
    for name, data in files.items():
        folder = make(tmp_path / name, {name: data})
        XmpSidecars(False).write(str(folder / name), "a cat", ["cat"])
    for read in exiftool(*(tmp_path / name / f"{name}.xmp" for name in files)):
        assert (read["Description"], {*read["Subject"]}) == ("Zoë", {"Pets", "cat"}), read


@needs_exiftool
def test_a_pairs_sidecars_are_those_that_darktable_and_lightroom_read(tmp_path):
    names = ["a.JPG", "a.NEF", "a.dng", "b.CR2", "b.JPG", "c.JPG", "c.RAF", "d.png", "d.svg"]
    make(tmp_path, dict.fromkeys(names, b"") | {"c.xmp": b""})  # c.xmp names no extension
    for caption in ("first", "of"):
        for name in names:
            XmpSidecars(False).write(str(tmp_path / name), f"{caption} {name}", [])
    owners = {f"{name}.xmp": name for name in names if name != "c.RAF"}
    owners |= {"a.xmp": "a.NEF", "b.xmp": "b.CR2", "c.xmp": "c.RAF", "d.xmp": "d.png"}
    assert {path.name for path in tmp_path.glob("*.xmp")} == {*owners}
    read = dict(zip(owners, exiftool(*(tmp_path / name for name in owners)), strict=True))
    assert [tags["Description"] for tags in read.values()] == [f"of {n}" for n in owners.values()]
    assert read["a.xmp"]["SidecarForExtension"] == "NEF"


def test_a_dataset_takes_no_twin_and_no_icon_for_a_photo(tmp_path):
    names = ["a.jpg", "a.nef", "gone.nef", "icon.svg", "raw/b.nef"]
    texts = dict.fromkeys(["a.txt", "gone.txt", "raw/b.txt"], "a cat")
    make(tmp_path, dict.fromkeys(names, b"") | texts)
    locator = Locator(tmp_path, None)
    assert locator.find("a") == tmp_path / "a.jpg" and locator.has("gone.nef")
    assert not any(map(locator.has, ["gone", "gone.jpg", "icon", "icon.png"]))
    for folder, expected in ((tmp_path, "a.jpg"), (tmp_path / "raw", "b.nef")):
        dataset = sidecars.read(CaptionFile(folder), Hints())
        assert ([photo.path.name for photo in dataset.photos], dataset.problems) == ([expected], [])


def test_a_folder_run_captions_them_and_says_what_it_passed_over(cli, toy_run, tmp_path):
    photos = {"a.CR2": dng(), "a.jpg": SMALL, "b.jxl": saved(SMALL, "JXL"), "c.svg": HEART}
    others = ["a.MOV", "d/e.mp4", "d/f.mp4", "g.psd", "sound.raw", "notes.txt", "LICENSE"]
    unsaid = [".hidden.mp4", "a.xmp", "a.AAE", "a.jpg.json", "Thumbs.db", "x.reviewed.csv"]
    ours = {
        "a-1.svg": drawing("<title>captioner overlay 0123abcd</title>"),
        "a.pdf": "%PDF /Creator (captioner overlay 0123abcd)",
        "page.html": '<meta name="generator" content="captioner">',
    }
    make(tmp_path, photos | ours | dict.fromkeys(others + unsaid, b""))
    output = tmp_path / "captions.csv"
    call = ["caption", tmp_path, "--checkpoint", toy_run, "--sidecar", "--output", output]
    for _ in range(2):
        status, _, err = cli(*call, "--resume")
        assert status == 0
        assert err == [
            "passed over 7 files: 3 videos (.mp4, .mov), 2 unreadable pictures (.psd, .raw), "
            "1 document (.txt), 1 other file (no suffix)"
        ]
    rows = [*csv.DictReader(output.read_text("utf-8-sig").splitlines())]
    assert [row["image"] for row in rows] == [str(tmp_path / name) for name in photos]
    assert (tmp_path / "a.txt").read_text() == rows[1]["caption"] + "\n"


def test_a_job_that_left_them_out_takes_them_last(cli, toy_run, tmp_path):
    folder = make(tmp_path / "photos", dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], SMALL))
    make(folder, {"a.CR2": dng(), "b.jxl": saved(SMALL, "JXL")})
    output = tmp_path / "captions.csv"
    options = ["--checkpoint", toy_run, "--output", output, "--resume"]
    assert cli("caption", folder / "a.jpg", folder / "b.jpg", *options)[0] == 0
    for _ in range(2):
        assert cli("caption", folder, *options) == (0, [], [])
        names = [row["image"] for row in csv.DictReader(output.read_text("utf-8-sig").splitlines())]
        assert names == [str(folder / n) for n in ("a.jpg", "b.jpg", "c.jpg", "a.CR2", "b.jxl")]
