"""Which way up a photo library shows a photo. It records a turn in an XMP sidecar, not the file."""

import os
from xml.etree import ElementTree

from captioner.photos.finding import SUFFIXES, UNREADABLE

MAX_BYTES = 64 << 20
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
ORIENTATION = "{http://ns.adobe.com/tiff/1.0/}Orientation"
EXTENSION = "{http://ns.adobe.com/photoshop/1.0/}SidecarForExtension"
DARKTABLE = "{http://darktable.sf.net/}"
FLIPS = dict(zip((f"0{bits}000000" for bits in range(8)), "14235687", strict=True))  # to EXIF's


def recorded_orientation(photo: str | os.PathLike[str]) -> int | None:
    """From 1 to 8, as in EXIF, out of `dog.jpg.xmp` or else `dog.xmp`."""
    stem, suffix = os.path.splitext(name := os.fspath(photo))
    for base in (name, stem):
        found = _properties(f"{base}.xmp") or _properties(f"{base}.XMP")
        if (orientation := found.get(ORIENTATION, "")) in [*"12345678"]:
            if owner := found.get(EXTENSION):
                is_its_own = _kind(owner) == _kind(suffix)
            else:
                is_its_own = base == name or not _has_namesake(stem, suffix)
            if is_its_own:
                return int(orientation)
    return None


def _properties(path: str) -> dict[str, str]:
    """The simple ones, which may be attributes or elements. A damaged sidecar has none."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
            return {}
        root = ElementTree.parse(path).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError):
        return {}
    found: dict[str, str] = {}
    for description in (each for rdf in root.iter(f"{RDF}RDF") for each in rdf):
        found |= description.attrib | {own.tag: (own.text or "").strip() for own in description}
    # darktable keeps a turn in its history of edits, where any past the end have been undone.
    end = found.get(f"{DARKTABLE}history_end", "")
    steps = [own.attrib for own in root.iterfind(f".//{DARKTABLE}history/*/*")]
    steps = steps[: int(end)] if end.isdecimal() else steps
    flips = [own for own in steps if own.get(f"{DARKTABLE}operation") == "flip"]
    for last in flips[-1:]:
        if last.get(f"{DARKTABLE}enabled") == "1" and last.get(f"{DARKTABLE}params") in FLIPS:
            found[ORIENTATION] = FLIPS[last[f"{DARKTABLE}params"]]
    return found


def _kind(suffix: str) -> str:
    plain = suffix.lower().lstrip(".")
    return {"jpeg": "jpg", "tiff": "tif", "heif": "heic"}.get(plain, plain)


def _has_namesake(stem: str, suffix: str) -> bool:
    """Then `dog.xmp` may be of `dog.nef`, whose turn was applied when `dog.jpg` was made."""
    others = (other for other in (*UNREADABLE, *SUFFIXES) if other != suffix.lower())
    return any(os.path.exists(stem + each) for other in others for each in (other, other.upper()))
