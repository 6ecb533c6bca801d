"""Which way up a photo goes: by its EXIF, or by the turn that a library has put in a sidecar."""

import os
from xml.etree import ElementTree

from PIL import ExifTags, Image

from captioner.files import PathLike
from captioner.photos.namesakes import MAX_SIDECAR_BYTES, has_namesake, sidecar_names

TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
UNDOING = {6: 8, 8: 6}  # each other turn undoes itself
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
ORIENTATION = "{http://ns.adobe.com/tiff/1.0/}Orientation"
EXTENSION = "{http://ns.adobe.com/photoshop/1.0/}SidecarForExtension"
DARKTABLE = "{http://darktable.sf.net/}"
FLIPS = dict(zip((f"0{bits}000000" for bits in range(8)), "14235687", strict=True))  # to EXIF's


def exif_orientation(image: Image.Image) -> int:
    """Pillow's `exif_transpose` also rewrites the EXIF, and fails on a fault in any part of it."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return orientation if orientation in TURNS else 1
    except Exception:  # junk fails in many ways, and says nothing of which way is up
        return 1


def turned(picture: Image.Image, orientation: int | None) -> Image.Image:
    return picture.transpose(TURNS[orientation]) if orientation in TURNS else picture


def turned_back(picture: Image.Image, orientation: int) -> Image.Image:
    return turned(picture, UNDOING.get(orientation, orientation))


def recorded_orientation(photo: PathLike) -> int | None:
    """From 1 to 8, as in EXIF, out of `dog.jpg.xmp` or else `dog.xmp`.

    A namesake is a rival: the turn of `dog.nef` was applied when `dog.jpg` was made of it.
    """
    for name in sidecar_names(photo):
        properties = next(filter(None, map(_properties, name.paths)), {})
        orientation, extension = properties.get(ORIENTATION), properties.get(EXTENSION, "")
        if orientation in [*"12345678"] and name.is_the_photos(extension, has_namesake):
            return int(properties[ORIENTATION])
    return None


def _properties(path: str) -> dict[str, str]:
    """The simple ones, which may be attributes or elements. A damaged sidecar has none."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SIDECAR_BYTES:
            return {}
        root = ElementTree.parse(path).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError):
        return {}
    properties: dict[str, str] = {}
    for rdf in root.iter(f"{RDF}RDF"):
        for description in rdf:
            properties |= description.attrib
            properties |= {element.tag: (element.text or "").strip() for element in description}
    if flip := _darktables_flip(root, properties.get(f"{DARKTABLE}history_end", "")):
        properties[ORIENTATION] = flip
    return properties


def _darktables_flip(root: ElementTree.Element, history_end: str) -> str | None:
    """It keeps a turn in its history of edits, where any past the end have been undone."""
    edits = root.findall(f".//{DARKTABLE}history/*/*")
    edits = edits[: int(history_end)] if history_end.isdecimal() else edits
    flips = [edit for edit in edits if edit.get(f"{DARKTABLE}operation") == "flip"]
    if not flips or flips[-1].get(f"{DARKTABLE}enabled") != "1":
        return None
    return FLIPS.get(flips[-1].get(f"{DARKTABLE}params", ""))
