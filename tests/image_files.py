"""One photo, and ways to write it to a file as other programs do."""

import io
import struct
import zlib

import numpy as np
from conftest import SAMPLES
from PIL import ExifTags, Image, ImageOps

from captioner.photos.loading import load_pixels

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


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(source, image):
    return np.abs(load_pixels(source, 64).astype(int) - load_pixels(image, 64)).mean()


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
