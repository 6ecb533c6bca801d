"""XMP sidecars, as ExifTool reads them."""

import json
import shutil
import subprocess

import pytest
from conftest import ROOT, make, square_photo

from captioner.errors import CaptionerError
from captioner.outputs.packet import ALT_TEXT, DESCRIPTION, LONG_ALT_TEXT, SUBJECT, Packet
from captioner.outputs.xmp import XmpSidecars

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool on the PATH")

TEXTS = ("XMP-dc:Description", "XMP-iptcCore:AltTextAccessibility")
LISTS = ("XMP-dc:Subject", "XMP-digiKam:TagsList", "XMP-lr:HierarchicalSubject")
RDF = """<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 6">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:darktable="http://darktable.sf.net/"
 xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" xmp:Rating="4" {}
</rdf:Description></rdf:RDF></x:xmpmeta>"""
DARKTABLE = '<?xml version="1.0" encoding="UTF-8"?>\n' + RDF.format("""darktable:xmp_version="5">
<darktable:history><rdf:Seq><rdf:li darktable:operation="exposure" darktable:params="gz12eJw="/>
</rdf:Seq></darktable:history><darktable:masks_history><rdf:Seq/></darktable:masks_history>
<dc:subject><rdf:Seq><rdf:li>Ferien &amp; Meer</rdf:li>
<rdf:li>Dog</rdf:li></rdf:Seq></dc:subject>""")
LIGHTROOM = RDF.format("""crs:Exposure2012="+0.50">
<crs:MaskGroupBasedCorrections><rdf:Seq><rdf:li><rdf:Description crs:What="Correction">
<crs:CorrectionMasks><rdf:Seq><rdf:li crs:What="Mask/Image"/></rdf:Seq></crs:CorrectionMasks>
</rdf:Description></rdf:li></rdf:Seq></crs:MaskGroupBasedCorrections>
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">Our Rex</rdf:li>
<rdf:li xml:lang="de">Unser Rex</rdf:li></rdf:Alt></dc:description>""")
LIGHTROOM = (
    f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{LIGHTROOM}<?xpacket end="w"?>'
)


def exiftool(path):
    call = ["exiftool", "-json", "-G1", "-struct", "-XMP:all", "-warning", path]
    (fields,) = json.loads(subprocess.check_output(call))
    return {key: value for key, value in fields.items() if "captioner" not in key}


def write(folder, caption, keywords=("dog", "grass"), overwrite=False, name="a.jpg"):
    XmpSidecars(overwrite).write(str(folder / name), caption, keywords)


def tag(path, *tags):
    call = ["exiftool", "-q", "-overwrite_original", *(f"-{change}" for change in tags), path]
    subprocess.run(call, check=True)


def read(path, key):
    return Packet(path.read_bytes()).values(key)


def test_the_command_writes_a_sidecar_and_leaves_the_photo(cli, toy_run, tmp_path):
    photo = make(tmp_path, {"a.png": square_photo("red", 0)}) / "a.png"
    before, call = photo.read_bytes(), ["--checkpoint", toy_run, "--json", "--keywords"]
    row = json.loads(cli("caption", photo, *call, "--xmp", "--sentence")[1][0])
    stored = exiftool(tmp_path / "a.png.xmp")
    assert [stored[key] for key in TEXTS] == [row["caption"]] * 2
    assert (stored["XMP-dc:Subject"], photo.read_bytes()) == (row["keywords"], before)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.jpg.xmp", DARKTABLE), ("a.XMP", LIGHTROOM)],
    ids=["darktable", "Lightroom"],
)
def test_all_that_a_sidecar_holds_stays_and_only_our_own_text_is_renewed(tmp_path, name, text):
    sidecar = make(tmp_path, {"a.jpg": "", name: text}) / name
    sidecar.chmod(0o640)
    before = exiftool(sidecar)
    write(tmp_path, "an old one", ["old"])
    write(tmp_path, "a <dog> & é")
    after = exiftool(sidecar)
    theirs = before.pop("XMP-dc:Subject", [])
    assert [{*after.pop(key)} for key in LISTS] == [{*(theirs or ["dog"]), "grass"}] * 3
    assert after == dict.fromkeys(TEXTS, "a <dog> & é") | before
    assert (len([*tmp_path.iterdir()]), sidecar.stat().st_mode & 0o777) == (2, 0o640)

    write(tmp_path, "mine", overwrite=True)
    after = exiftool(sidecar)
    assert after | before | dict.fromkeys(TEXTS, "mine") == after


@pytest.mark.parametrize("text", [DARKTABLE[:-20], "<html/>", "notes"])
def test_a_file_that_is_not_xmp_is_left_alone(tmp_path, text):
    make(tmp_path, {"a.jpg": "", "a.xmp": text})
    with pytest.raises(CaptionerError, match=r"a\.xmp: left alone"):
        write(tmp_path, "a dog", overwrite=True)
    assert (tmp_path / "a.xmp").read_text() == text


SAID = "Zoë’s first day"


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        *[(f"a.{kind}", "XMP:Description XMP:Subject") for kind in ("jpg", "webp", "gif", "avif")],
        *[(f"a.{kind}", "IPTC:Caption-Abstract IPTC:Keywords") for kind in ("jpg", "tif", "png")],
        ("a.jpg", "EXIF:ImageDescription EXIF:XPKeywords"),
        ("a.png", "EXIF:XPComment XMP:Subject"),
        ("a.jpg", "EXIF:UserComment XMP:HierarchicalSubject"),
    ],
)
def test_a_new_sidecar_starts_from_what_is_inside_the_photo(tmp_path, name, tags):
    photo, (text, keyword) = make(tmp_path, {name: square_photo("red", 0)}) / name, tags.split()
    tag(photo, f"{text}={SAID}", f"{keyword}=Bébé", "XMP:Rating=5", "XMP:Orientation#=6")
    write(tmp_path, "a dog", name=name)
    for sidecar in (tmp_path / f"{name}.xmp", tmp_path / "a.xmp"):
        stored = [read(sidecar, key) for key in (DESCRIPTION, ALT_TEXT, "xmp:Rating", SUBJECT)]
        assert stored == [[SAID], ["a dog"], ["5"], ["Bébé", "dog", "grass"]]
        assert read(sidecar, "tiff:Orientation") == []


def test_a_sidecar_of_version_1_stops_hiding_the_photos_text_and_then_follows_it(tmp_path):
    photo = make(tmp_path, {"a.jpg": square_photo("red", 0)}) / "a.jpg"
    sidecar = tmp_path / "a.jpg.xmp"
    shutil.copy(ROOT / "tests/formats/xmp-v1.xmp", sidecar)
    for text, rating in [("first", "5"), ("second", "3")]:
        tag(photo, f"XMP:Description={text}", f"XMP:Rating={rating}", f"XMP:Subject={text}")
        write(tmp_path, "a dog")
        stored = [read(sidecar, key) for key in (DESCRIPTION, ALT_TEXT, "xmp:Rating")]
        assert stored == [[text], ["a dog"], [rating]]
    assert read(sidecar, SUBJECT) == ["dog", "first", "grass", "second"]
    write(tmp_path, "asked for", overwrite=True)
    write(tmp_path, "renewed")
    assert read(sidecar, DESCRIPTION) == ["renewed"]


@pytest.mark.parametrize("where", ["a.jpg", "a.jpg.xmp"])
@pytest.mark.parametrize(
    ("text", "stays"),
    [
        ("OLYMPUS DIGITAL CAMERA         ", False),
        ("SONY DSC", False),
        ("DCIM\\100GOPRO\\GOPR0042.JPG", False),
        ("My new Olympus digital camera", True),
    ],
)
def test_a_cameras_placeholder_is_not_a_persons_text(tmp_path, where, text, stays):
    packet = Packet()
    packet.set(DESCRIPTION, [text])
    square_photo("red", 0).save(tmp_path / "a.jpg", xmp=bytes(packet) * (where == "a.jpg"))
    make(tmp_path, {where: bytes(packet)} if where != "a.jpg" else {})
    write(tmp_path, "a dog")
    assert read(tmp_path / "a.jpg.xmp", DESCRIPTION) == [text if stays else "a dog"]


@pytest.mark.parametrize(
    ("text", "stays"), [("Biscuit at home", True), ("a cat at home", False), ("A cat.", False)]
)
def test_a_persons_text_under_the_first_marker_is_kept(tmp_path, text, stays):
    old = Packet()
    for key in (DESCRIPTION, ALT_TEXT, "captioner:Text"):
        old.set(key, [text])
    write(make(tmp_path, {"a.jpg": square_photo("red", 0), "a.jpg.xmp": bytes(old)}), "a dog")
    assert read(tmp_path / "a.jpg.xmp", DESCRIPTION) == [text if stays else "a dog"]


def test_keywords_join_nested_tags_in_every_list_and_a_deleted_tag_stays_away(tmp_path):
    sidecar = make(tmp_path, {"a.jpg": "", "a.jpg.xmp": bytes(Packet())}) / "a.jpg.xmp"
    tag(sidecar, "Subject=Biscuit", "Subject=AC/DC", "HierarchicalSubject=Pets|Biscuit")
    write(tmp_path, "a dog", ["old", "biscuit"])
    write(tmp_path, "a dog", ["dog"])
    stored, ours = exiftool(sidecar), {"AC/DC", "dog"}
    expected = [ours | {name} for name in ("Biscuit", "Pets/Biscuit", "Pets|Biscuit")]
    assert [{*stored[key]} for key in LISTS] == expected
    tag(sidecar, "TagsList-=Pets/Biscuit")
    write(tmp_path, "a dog", ["dog"])
    assert read(sidecar, "digiKam:TagsList") == ["AC/DC", "dog"]


@pytest.mark.parametrize(
    ("owner", "beside"), [("CR2", "b.jpg"), ("png", "a.png"), ("", "a.NEF"), ("", "a.bmp")]
)
def test_another_files_sidecar_is_not_written(tmp_path, owner, beside):
    packet = Packet()
    packet.set("photoshop:SidecarForExtension", [owner] * bool(owner))
    make(tmp_path, {"a.jpg": "", beside: "", "a.xmp": bytes(packet)})
    write(tmp_path, "a dog")
    assert (tmp_path / "a.xmp").read_bytes() == bytes(packet)
    assert read(tmp_path / "a.jpg.xmp", DESCRIPTION) == ["a dog"]


def test_lightroom_gets_its_name_unless_it_would_describe_another_photo_too(tmp_path):
    make(tmp_path, {"a.jpg": "", "b.jpg": "", "b.png": ""})
    for name in ("a.jpg", "b.jpg"):
        write(tmp_path, "a dog", name=name)
    assert {path.name for path in tmp_path.glob("*.xmp")} == {"a.jpg.xmp", "a.xmp", "b.jpg.xmp"}
    tag(tmp_path / "a.xmp", "Description=Biscuit")
    write(tmp_path, "a cat")
    assert read(tmp_path / "a.jpg.xmp", DESCRIPTION) == ["Biscuit"]


@pytest.mark.parametrize("caption", ["a long word " * 30 + "end", "犬" * 300], ids=["en", "ja"])
def test_alt_text_keeps_to_250_characters_and_is_still_ours(tmp_path, caption):
    write(make(tmp_path, {"a.jpg": ""}), caption)
    sidecar, keys = tmp_path / "a.jpg.xmp", (DESCRIPTION, ALT_TEXT, LONG_ALT_TEXT)
    whole, (short,), long = (read(sidecar, key) for key in keys)
    assert whole == long == [caption] and 240 < len(short) <= 250
    write(tmp_path, "a dog")
    assert [read(sidecar, key) for key in keys] == [["a dog"], ["a dog"], []]


@pytest.mark.parametrize("flag", ["--text", "--prefix", "--include"])
def test_words_that_a_person_gave_outlive_later_runs(cli, toy_run, tmp_path, flag):
    photo = make(tmp_path, {"a.png": square_photo("red", 0)}) / "a.png"
    call, sidecar = ["caption", photo, "--checkpoint", toy_run, "--xmp"], tmp_path / "a.png.xmp"
    _, (line,), _ = cli(*call, flag, "Biscuit")
    said = line.split("\t")[1]
    XmpSidecars(False).write(str(photo), said, [])  # as if the model had come to say the same
    cli(*call)
    assert "Biscuit" in said and read(sidecar, DESCRIPTION) == read(sidecar, ALT_TEXT) == [said]
    assert "Biscuit" in read(sidecar, SUBJECT)
