"""SVG, through resvg, which runs no script and has no network.

It would read any picture on the disk that a drawing names, so those links are taken out first.
"""

import base64
import gzip
import io
import re
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from PIL import Image, UnidentifiedImageError

from captioner.errors import CaptionerError
from captioner.photos.hdr import HEAD
from captioner.photos.opening import opened, read_whole

MAX_MEGABYTES = 32
MAX_SECONDS = 20
MAX_DEPTH = 256  # of elements within elements
SIDES = (1024, 4096)  # pixels: the least and the most that the longer side is drawn at
NAMESPACE = "http://www.w3.org/2000/svg"
GZIP = b"\x1f\x8b"
PROGRAM = Path(__file__).with_name("svg_process.py")
_DATA = re.compile(r"\s*data:([^,]*),(.*)", re.DOTALL | re.IGNORECASE)
_ELEMENT = re.compile(r"#[\w.:-]+")  # with no slash, so that it is never a path as well


class Drawing(NamedTuple):
    picture: Image.Image  # clear where nothing is drawn
    lacks_pictures: bool  # that it links to


def is_svg(head: bytes) -> bool:
    """Whether its first element is `svg`. It may be compressed, as an .svgz file is."""
    # ElementTree's pull parser would keep its error in a cycle, and with it the whole file.
    parser, tags = expat.ParserCreate(namespace_separator="}"), []
    parser.StartElementHandler = lambda tag, _: tags.append(tag)
    with suppress(expat.ExpatError, ValueError, LookupError, zlib.error):
        if head.startswith(GZIP):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD)
        parser.Parse(head[:HEAD].lstrip())
    return bool(tags) and _name(tags[0]) == "svg"


def drawn(file: IO[bytes], at_least: int) -> Drawing:
    text, lacks_pictures = _self_contained(file)
    side = min(max(at_least, SIDES[0]), SIDES[1])
    command = [sys.executable, "-P", str(PROGRAM), str(side)]  # -P: import nothing from beside it
    try:
        run = subprocess.run(command, input=text, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise CaptionerError(f"takes longer to draw than the limit of {MAX_SECONDS} s") from None
    if run.returncode:
        last_line = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = last_line.removeprefix("ValueError: ") or "the renderer stopped"
        raise CaptionerError(f"cannot be drawn ({reason})")
    with opened(io.BytesIO(run.stdout)) as image:
        picture = image.convert("RGBA")
    if not picture.getbbox():
        without = " without the pictures that it links to" * lacks_pictures
        raise CaptionerError(f"the drawing is empty{without}")
    return Drawing(picture, lacks_pictures)


def _self_contained(file: IO[bytes], is_nested: bool = False) -> tuple[bytes, bool]:
    """The drawing in UTF-8, and whether any picture was taken out of it."""
    data = read_whole(file, MAX_MEGABYTES)
    if data.startswith(GZIP):
        unpacked: Any = gzip.open(io.BytesIO(data))  # noqa: SIM115
        data = read_whole(unpacked, MAX_MEGABYTES)
    root, lacks_pictures = ElementTree.fromstring(data.lstrip()), False
    if root.tag == "svg":  # as it stood in a web page
        root.set("xmlns", NAMESPACE)
    for parent, element in _elements(root):
        if _name(element.tag) == "foreignObject" and _name(parent.tag) != "switch":
            _as_text(element)
        elif _name(element.tag) in ("image", "feImage"):
            for key in [key for key in element.attrib if _name(key) == "href"]:
                if link := _inner_link(element.attrib.pop(key), element, is_nested):
                    element.set(key, link)
                else:
                    lacks_pictures = True
    return ElementTree.tostring(root, "utf-8"), lacks_pictures


def _elements(root: Element) -> Iterator[tuple[Element, Element]]:
    """Each after its parent."""
    level = [root]
    for _ in range(MAX_DEPTH):
        yield from ((parent, child) for parent in level for child in parent)
        level = [child for parent in level for child in parent]
    if level:
        raise CaptionerError(f"nested deeper than the limit of {MAX_DEPTH} elements")


def _inner_link(link: str, element: Element, is_nested: bool) -> str | None:
    """A link to an element or to embedded data, written anew so that resvg reads it as we did."""
    if _name(element.tag) == "feImage" and _ELEMENT.fullmatch(link):
        return link
    if not (url := _DATA.fullmatch(link)):
        return None
    data = unquote_to_bytes(url[2])
    with suppress(ValueError, UnidentifiedImageError, ElementTree.ParseError):
        if url[1].strip().lower().endswith("base64"):
            data = base64.b64decode(data + b"==")
        if not is_svg(data):
            with opened(io.BytesIO(data)) as image:  # which holds it to our limits
                return _data_url(Image.MIME.get(image.format or "", ""), data)
        if not is_nested:
            return _data_url("image/svg+xml", _self_contained(io.BytesIO(data), True)[0])
    return None


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _as_text(box: Element) -> None:
    """Mermaid's labels are HTML, which resvg skips. Their words go in the middle of their box."""
    for part in box.iter():
        if _name(part.tag) in ("script", "style"):
            part.text = None
    words = " ".join(" ".join(box.itertext()).split())
    with suppress(ValueError):  # a box that is measured in other units than pixels
        x, y, width, height = (
            float(box.get(key, "0").removesuffix("px")) for key in ("x", "y", "width", "height")
        )
        box.tag, box.text, box[:] = f"{{{NAMESPACE}}}text", words, []
        box.attrib |= {"x": str(x + width / 2), "y": str(y + height / 2)}
        box.attrib |= {"text-anchor": "middle", "dominant-baseline": "central"}


def _name(qualified: str) -> str:
    return qualified.rpartition("}")[2]
