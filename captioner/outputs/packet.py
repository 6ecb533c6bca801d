"""An XMP packet, and which of its words are a person's.

pikepdf's XMP module edits the XML in place, so all else that a packet holds stays as it was.
"""

import logging
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Self

from pikepdf.models.metadata import AltList, XmpDocument

NAMESPACES = {
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "captioner": "urn:captioner:xmp:1/",  # a copy of what we wrote tells it from a person's text
}
DESCRIPTION, SUBJECT = "dc:description", "dc:subject"
ALT_TEXT, LONG_ALT_TEXT = "Iptc4xmpCore:AltTextAccessibility", "Iptc4xmpCore:ExtDescrAccessibility"
CAPTIONS = (DESCRIPTION, ALT_TEXT, LONG_ALT_TEXT)
FOR_EXTENSION = "photoshop:SidecarForExtension"
MAX_ALT_TEXT = 250  # characters, by IPTC's standard
# Each list of keywords: what parts a nested one, and where we note which are ours.
LISTS = {
    SUBJECT: ("", "captioner:Keywords"),
    "digiKam:TagsList": ("/", "captioner:Tags"),
    "lr:hierarchicalSubject": ("|", "captioner:Tags"),
}
# What cameras, phones and encoders write where nobody has written anything.
_PLACEHOLDER = re.compile(
    r"""( (olympus|konica\ minolta|minolta|sanyo|samsung|kodak|pentax|benq|vivitar|ge|my)\ )?
          digital\ (still\ )?camera
      | (sony|minolta)\ dsc | dsc | samsung(\ (csc|camera\ pictures))? | <(samsung|digimax|kenox).*>
      | (exif_)?jpeg(_picture|_4\d\d)? | dcim([\\/]\S*)? | \d{3}(gopro|media)([\\/]\S*)?
      | (?-i: default | dav | [cmrs]de | [fs]dr | r?hdr | hdrpl | rbt | btm?[dfh]\w? | cof | ptr
            | nor | ozn\w+ | smart | oplus_\d+ | Screenshot | User\ comments?
            | (filter|module|hw-remosaic|brp_mask)\ ?:.*;.* )
      | lead\ technologies\ inc\.\ v[\d.]+ | created\ with\ (the\ )?gimp
      | processed\ with\ vsco(cam)?(\ with\ \S+\ preset)?
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)

Tag = tuple[str, ...]  # a keyword, after those that it is nested in

for _prefix, _uri in NAMESPACES.items():
    XmpDocument.register_xml_namespace(_uri, _prefix)
logging.getLogger("pikepdf.models.metadata").addHandler(logging.NullHandler())


def caption_fields(caption: str) -> dict[str, str]:
    """A caption that is too long for alt text is cut at a word, and also given whole."""
    if len(caption) <= MAX_ALT_TEXT:
        return {DESCRIPTION: caption, ALT_TEXT: caption, LONG_ALT_TEXT: ""}
    short = textwrap.wrap(caption, MAX_ALT_TEXT - 1)[0] + "…"
    return {DESCRIPTION: caption, ALT_TEXT: short, LONG_ALT_TEXT: caption}


class Packet:
    def __init__(self, data: bytes = b"") -> None:
        """Raises SyntaxError or ValueError unless it is XMP."""
        self._document: Any = XmpDocument(data, overwrite_invalid_xml=False)

    @classmethod
    def salvaged(cls, data: bytes) -> Self:
        """As much as can be read."""
        return cls(XmpDocument(data.strip(b"\0 \r\n")).to_bytes())

    def __bytes__(self) -> bytes:
        return self._document.to_bytes()

    def __contains__(self, key: str) -> bool:
        return key in self._document

    def values(self, key: str) -> list[str]:
        """A list's items, or a text in its default language."""
        value = self._document.get(key) or []
        texts = [text for text in ([value] if isinstance(value, str) else value) if text]
        return sorted(texts) if isinstance(value, set) else texts

    def theirs(self, key: str) -> list[str]:
        """The values that neither we nor a camera wrote."""
        if key in LISTS:
            ours = self.values(LISTS[key][1])
            return [value for value in self.values(key) if value not in ours]
        ours = [*self.values("captioner:Text"), *self.values("captioner:AltText")]
        ours = ours if key in CAPTIONS else []
        return [value for value in self.values(key) if value not in ours and _is_said(key, value)]

    def tags(self) -> list[Tag]:
        """A person's keywords from every list, the nested ones first."""
        tags = [
            tuple(value.split(separator)) if separator else (value,)
            for key, (separator, _) in LISTS.items()
            for value in self.theirs(key)
        ]
        return sorted(dict.fromkeys(tags), key=len, reverse=True)

    def set(self, key: str, values: Sequence[str]) -> None:
        """pikepdf knows the types of the common fields, and takes the others' from their values."""
        if not values:
            self.remove(key)
        elif key in (ALT_TEXT, LONG_ALT_TEXT):
            self._document[key] = AltList(values)
        elif key == "lr:hierarchicalSubject":
            self._document[key] = {*values}
        elif key in (*LISTS, "dc:creator", "captioner:Keywords", "captioner:Tags"):
            self._document[key] = [*values]
        else:
            self._document[key] = values[0]

    def offer(self, key: str, values: Iterable[str]) -> None:
        """Keywords join those that are there. Anything else only fills a gap."""
        stripped = [value.strip("\0 ") for value in values]
        if key == SUBJECT:
            self.set(key, [*filter(None, dict.fromkeys([*self.values(key), *stripped]))])
        elif (said := [text for text in stripped if _is_said(key, text)]) and not self.theirs(key):
            self.set(key, said)

    def remove(self, key: str) -> None:
        self._document.delete(key)


def _is_said(key: str, text: str) -> bool:
    is_placeholder = key in (*CAPTIONS, "dc:title") and _PLACEHOLDER.fullmatch(text.strip())
    return bool(text.strip()) and not is_placeholder
