"""From HDR in PQ or HLG (ITU-R BT.2100) to sRGB. Read as sRGB, it would look dim and grey."""

import re
from functools import cache

import numpy as np
from PIL import Image, ImageFilter

PQ, HLG, BT_2020 = 16, 18, 9  # the codes of ITU-T H.273
TO_SRGB = np.array([[1.660, -0.588, -0.073], [-0.125, 1.133, -0.008], [-0.018, -0.101, 1.119]])
WHITE_NITS, WHITE_HLG = 203, 0.75  # of white paper (BT.2408); highlights are brighter
KNEE = 0.75  # of white: brighter light is squeezed into what is left
STEPS = 52  # of the table's side
HEAD = 1 << 16  # bytes of a file, in which its codes stand
_CODES = re.compile(rb"(?:colrnclx\0|\0\0\0\x04cICP)(.)\0?(.)", re.DOTALL)


def colour_codes(head: bytes) -> dict[str, dict[str, int]]:
    """An AVIF's or a PNG's, as pillow-heif gives a HEIC's. Pillow itself does not read them."""
    if not (stated := _CODES.search(head.partition(b"IDAT")[0].partition(b"mdat")[0])):
        return {}
    codes = {"color_primaries": ord(stated[1]), "transfer_characteristics": ord(stated[2])}
    return {"nclx_profile": codes}


def tone_mapping(image: Image.Image) -> ImageFilter.Filter | None:
    codes = image.info.get("nclx_profile") or {}
    if (transfer := codes.get("transfer_characteristics")) not in (PQ, HLG):
        return None
    return _table(transfer, codes.get("color_primaries") == BT_2020)


@cache
def _table(transfer: int, is_wide: bool) -> ImageFilter.Filter:
    signal = np.indices((STEPS,) * 3).reshape(3, -1)[::-1].T / (STEPS - 1)  # red changes fastest
    light = _nits(signal) / WHITE_NITS if transfer == PQ else _hlg(signal) / _hlg(WHITE_HLG)
    light = (light @ TO_SRGB.T if is_wide else light).clip(0)
    light = np.where(light < KNEE, light, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)))
    values = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(STEPS, values.astype(np.float32))


def _nits(signal: np.ndarray) -> np.ndarray:
    root = signal ** (32 / 2523)
    return 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)


def _hlg(signal: np.ndarray | float) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)
