"""What a photo says of itself in XMP, IPTC and EXIF, gathered into one XMP packet."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import IO, cast

import chardet
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base
from PIL.ImageFile import ImageFile

from captioner.outputs.packet import DESCRIPTION, FOR_EXTENSION, SUBJECT, Packet
from captioner.photos import raw
from captioner.photos.jpeg_xl import is_jpeg_xl, opened_jpeg_xl
from captioner.photos.opening import opened

IPTC = {  # by dataset, in record 2
    5: "dc:title",
    25: SUBJECT,
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    101: "photoshop:Country",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: DESCRIPTION,
    122: "photoshop:CaptionWriter",
}
EXIF = {
    Base.ImageDescription: DESCRIPTION,
    Base.Artist: "dc:creator",
    Base.Copyright: "dc:rights",
}
WINDOWS = {  # Explorer's own EXIF tags, which are in UTF-16
    Base.XPTitle: "dc:title",
    Base.XPComment: DESCRIPTION,
    Base.XPSubject: DESCRIPTION,
    Base.XPAuthor: "dc:creator",
    Base.XPKeywords: SUBJECT,
}
PNG = {
    "Title": "dc:title",
    "Description": DESCRIPTION,
    "Author": "dc:creator",
    "Copyright": "dc:rights",
}
RATING = 0x4746
FIELDS = [*dict.fromkeys([*IPTC.values(), "xmp:Rating", "xmp:Label"])]
# These are true only of the packet inside the photo. A sidecar's turn would outweigh the EXIF's.
_NOT_COPIED = ("tiff:Orientation", "xmpNote:HasExtendedXMP", FOR_EXTENSION)
_EXTENSION = b"http://ns.adobe.com/xmp/extension/\0"  # then a digest, a length and an offset

Fields = Iterator[tuple[str, list[str]]]


def embedded(photo: Path) -> Packet:
    """Where they differ, XMP outweighs IPTC, and IPTC outweighs EXIF. Keywords come from all."""
    packet = Packet()
    # Junk fails in many ways, and junk of one kind must not cost the others.
    with suppress(Exception), photo.open("rb") as file, _holders(file) as holders:
        packet = Packet.salvaged(_xmp(holders[0], photo))
        for source, image in product((_extended_xmp, _iptc, _exif, _png), holders):
            with suppress(Exception):
                for key, values in source(image):
                    packet.offer(key, values)
    for key in _NOT_COPIED:
        packet.remove(key)
    return packet


@contextmanager
def _holders(file: IO[bytes]) -> Iterator[list[Image.Image]]:
    """The images that have its metadata. Pillow cannot open a RAW file, so blanks stand in."""
    file = raw.describing_part(file)
    if raw.is_raw(file):
        yield [*map(_blank, raw.metadata(file))] or [_blank({})]
        return
    file.seek(0)
    with (opened_jpeg_xl if is_jpeg_xl(file.read(16)) else opened)(file) as image:
        if image.format == "PNG":
            with suppress(Exception):
                image.load()  # its text may follow its pixels
        yield [image]


def _blank(metadata: dict[str, bytes]) -> Image.Image:
    image = Image.new("L", (1, 1))
    image.format = "RAW"
    image.info.update(metadata.items())
    return image


def _xmp(image: Image.Image, photo: Path) -> bytes:
    stated = image.info.get("xmp") or _raw_profile(image, "xmp")
    if stated or image.format not in ("GIF", "JPEG2000", "RAW"):
        return stated
    # Pillow skips theirs, but a packet can be scanned for.
    _, start, rest = photo.read_bytes().partition(b"<x:xmpmeta")
    inside, end, _ = rest.partition(b"</x:xmpmeta>")
    return start + inside + end if end else b""


def _extended_xmp(image: Image.Image) -> Fields:
    """What did not fit into a JPEG's first packet."""
    segments = (data for _, data in getattr(image, "applist", ()) if data.startswith(_EXTENSION))
    by_offset = sorted(data[len(_EXTENSION) + 36 :] for data in segments)
    packet = Packet.salvaged(b"".join(piece[4:] for piece in by_offset))
    return ((key, packet.values(key)) for key in FIELDS)


def _iptc(image: Image.Image) -> Fields:
    profile = image.info.get("iptc") or _raw_profile(image, "iptc")
    if profile:  # Pillow reads it only from a JPEG, so lend it one
        if not profile.startswith(b"8BIM"):
            profile = b"8BIM\4\4\0\0" + len(profile).to_bytes(4) + profile
        segment, file = b"Photoshop 3.0\0" + profile, io.BytesIO()
        extra = b"\xff\xed" + (len(segment) + 2).to_bytes(2) + segment
        Image.new("L", (1, 1)).save(file, "JPEG", extra=extra)
        image = Image.open(file)
    datasets = IptcImagePlugin.getiptcinfo(cast(ImageFile, image)) or {}
    for number, key in IPTC.items():
        stored = datasets.get((2, number))
        repeats = stored if isinstance(stored, list) else [stored]
        yield key, [_text(data) for data in repeats if data]


def _exif(image: Image.Image) -> Fields:
    exif = image.getexif()
    for tag, key in EXIF.items():
        value = exif.get(tag, b"")
        yield key, [_text(value.encode("latin-1") if isinstance(value, str) else value)]
    for tag, key in WINDOWS.items():
        text = bytes(exif.get(tag, b"")).decode("utf-16-le", "ignore")
        yield key, text.split(";") if key == SUBJECT else [text]
    if RATING in exif:
        yield "xmp:Rating", [str(exif[RATING])]
    camera_tags = exif.get_ifd(IFD.Exif) or exif  # a CR3 has them as a set of their own
    comment = camera_tags.get(Base.UserComment, b"")
    if comment.startswith(b"UNICODE\0"):
        order = "utf-16-le" if exif.endian == "<" else "utf-16-be"
        yield DESCRIPTION, [comment[8:].decode(order, "ignore").lstrip("\ufeff")]
    elif comment.startswith(b"ASCII\0"):  # under any other label, it is a camera's own data
        yield DESCRIPTION, [_text(comment[8:])]


def _png(image: Image.Image) -> Fields:
    return ((key, [str(image.info.get(name, ""))]) for name, key in PNG.items())


def _raw_profile(image: Image.Image, kind: str) -> bytes:
    """As ImageMagick and ExifTool keep metadata in a PNG: lines of name, length and hex."""
    lines = image.info.get(f"Raw profile type {kind}", "").strip().splitlines()
    return bytes.fromhex("".join(lines[2:]))


def _text(data: bytes) -> str:
    """IPTC and EXIF seldom name their encoding."""
    data = data.strip(b"\0")
    encoding = chardet.detect(data, include_encodings=["utf-8", "cp1252"])["encoding"]
    return data.decode(encoding or "utf-8", "replace")
