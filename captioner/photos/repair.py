"""A second try at a JPEG, PNG or AVIF that Pillow refuses, though a viewer would show it.

Pillow's LOAD_TRUNCATED_IMAGES cannot do this: it holds for every thread of the user's program,
passes a file that is mostly missing, and does not get past a JPEG's damaged metadata. So the file
is cut down here to the parts that make its picture, and Pillow still does all the decoding.
"""

import io
import re
import struct
import zlib
from contextlib import suppress
from random import Random
from typing import IO, NamedTuple

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from captioner.photos.opening import opened

MAY_LACK = 0.05  # of a JPEG's picture
MAX_PROFILE = 16 << 20  # bytes

JPEG, END, PNG = b"\xff\xd8", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
APP0, APP1, APP2, APP14, SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # its kind and length
_BOUNDARY = re.compile(rb"\xff[\xd8\xd9]")
_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04])")
_EXIF_ITEM = re.compile(rb"(infe.{8,10})Exif", re.DOTALL)  # in an AVIF's list of its parts
_COLOUR_SEGMENTS = {APP0: b"JFIF\0", APP2: b"ICC_PROFILE\0", APP14: b"Adobe"}
# Random picture data, enough to outlast the longest group of blocks, before each restart marker
# that the decoder may be waiting for. The zero completes a byte 0xFF at which the file was cut.
_NOISE = b"\0" + b"".join(
    Random(i).randbytes(4096).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + i % 8]) for i in range(16)
)


class Repaired(NamedTuple):
    file: IO[bytes]  # the picture, without the metadata that may have been at fault
    info: dict[str, bytes]  # the part of that metadata that says how to show it


def repaired(file: IO[bytes]) -> Repaired | None:
    """None for other formats."""
    file.seek(0)
    start = file.read(12)
    if start.startswith(PNG):
        return _png(file)
    if start[4:] in (b"ftypavif", b"ftypavis"):  # its orientation does not depend on its EXIF
        return Repaired(io.BytesIO(_EXIF_ITEM.sub(rb"\1skip", start + file.read(), count=1)), {})
    return _jpeg(start + file.read()) if start.startswith(JPEG) else None


def _png(file: IO[bytes]) -> Repaired:
    kept, info = [PNG], {}
    file.seek(len(PNG))
    while len(head := file.read(8)) == 8 and head[4:].isalpha() and head[4:] != b"IEND":
        length, kind = struct.unpack(">I4s", head)
        if kind in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"):
            kept += [head, file.read(length + 4)]  # with its checksum
        elif kind == b"eXIf":
            info["exif"] = file.read(length + 4)[:-4]
        elif kind == b"iCCP":
            packed = file.read(length + 4).partition(b"\0")[2][1:]  # after its name and method
            with suppress(zlib.error):
                info["icc_profile"] = zlib.decompressobj().decompress(packed, MAX_PROFILE)
        else:
            file.seek(length + 4, io.SEEK_CUR)
    return Repaired(io.BytesIO(b"".join(kept)), info)


def _jpeg(data: bytes) -> Repaired | None:
    header, place = [JPEG], len(JPEG)
    info: dict[str, bytes] = {}
    while (segment := _SEGMENT.search(data, place)) and (kind := segment[1][0]) != SCAN:
        place = segment.start(2) + int.from_bytes(segment[2])
        body = data[segment.end() : place]
        if kind == APP1 and body.startswith(b"Exif\0\0"):
            info.setdefault("exif", body)
        elif kind < APP0 or _tells_colours(kind, body):
            header.append(data[segment.start() : place])
    if not segment:
        return None
    # A gain map or a video may follow the picture, and zeros may follow a broken download.
    end = _BOUNDARY.search(data, segment.end())
    scans = data[segment.start() : end.start() if end else None].rstrip(b"\0")
    picture = b"".join([*header, scans])
    if _share_lost(picture, scans) > MAY_LACK:
        return None
    return Repaired(io.BytesIO(picture + END), info)


def _tells_colours(kind: int, body: bytes) -> bool:
    name = _COLOUR_SEGMENTS.get(kind)
    return name is not None and body.startswith(name) and len(body) >= len(name) + 7


def _share_lost(picture: bytes, scans: bytes) -> float:
    """The data ran out at the first block that depends on what we put after it."""

    def blocks(ending: bytes) -> tuple[np.ndarray, list[int]]:
        with opened(io.BytesIO(picture + ending)) as image:
            assert isinstance(image, JpegImageFile)
            image.draft("L", (1, 1))  # one pixel for each block of 8×8
            return np.atleast_3d(np.asarray(image)), [rows for _, _, rows, _ in image.layer]

    # Each channel codes some rows of blocks at once.
    (plain, rows_at_once), (noisy, _) = blocks(END), blocks(_NOISE + END)
    if _finished_coefficients(scans) < 64 * len(rows_at_once):
        return 1
    differs = (plain != noisy).any(2)
    if not differs.any():
        return 0
    rows, columns = differs.shape
    row, column = divmod(int(differs.argmax()), columns)
    return 1 - (row + rows_at_once[0] * column / columns) / rows


def _finished_coefficients(scans: bytes) -> int:
    """A progressive JPEG has several scans, and each gives some bits of some coefficients."""
    finished = set()
    for scan in _SCAN.finditer(scans):
        end = scan.end() + 2 * scan[1][0]
        first, last, bits = scans[end : end + 3]
        if not bits & 15:  # down to the last bit
            channels = scans[scan.end() : end : 2]
            finished |= {(channel, i) for channel in channels for i in range(first, last + 1)}
    return len(finished)
