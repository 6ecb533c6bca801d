"""From a photo's own depth, colour profile and transparency to plain sRGB in eight bits."""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageFilter

from captioner.photos.hdr import tone_mapping

OVERSHOOT = 0.25  # how far resampling may take a float past 0 or 1
DEPTHS = (8, 10, 12, 14, 16)  # the bits that cameras and scanners fill, of the 16 or 32 in a file
SAMPLE = 100_000  # values, which are enough to find a percentile
NEAR_SRGB = 2.5  # mean levels of 255. Makers' versions of sRGB differ by up to 2, and are all sRGB.
GROUNDS = (255, 0, 128)  # the greys that may stand behind a clear picture, the best first
FAINT = 48  # levels of 255: what is nearer than this to its ground is lost in it
SPARE = 0.2  # the share of a picture's outline that may be lost


def to_rgb(image: Image.Image) -> Image.Image:
    """A new image with no metadata, so that nothing is applied to it twice."""
    profile, tones, gamma = image.info.get("icc_profile"), tone_mapping(image), _gamma(image)
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        image = _grey_bytes(image)
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    transform = _to_srgb(profile, mode) if isinstance(profile, bytes) else None
    if transparent := image.has_transparency_data:
        image = _in_mode(image, "RGBA")
    if tones:
        rgb = image.convert("RGB").filter(tones)
    elif transform:
        rgb = transform.apply(_in_mode(image, mode))
    elif gamma:
        rgb = image.convert("RGB").point(lambda level: round(255 * (level / 255) ** gamma))
    else:
        rgb = image if transparent else image.convert("RGB")
    if transparent:
        colours, rgb = rgb, Image.new("RGB", image.size, (_ground(image),) * 3)
        rgb.paste(colours, mask=image)
    rgb.info = {}
    return rgb


def is_exported(image: Image.Image) -> bool:
    """An editor gives a photo a profile, and white its full depth. A sensor's values have none."""
    return bool(image.info.get("icc_profile"))


def _gamma(image: Image.Image) -> float | None:
    """The power that takes a PNG's levels to sRGB's, if its gamma alone says that they differ."""
    gamma = image.info.get("gamma")
    if image.info.keys() & {"srgb", "icc_profile", "nclx_profile"} or not gamma:
        return None
    power = 1 / (2.2 * gamma)
    return power if 0.1 < abs(power - 1) < 3 else None


def _ground(image: Image.Image) -> int:
    """The grey against which the outline of what is drawn shows best."""
    small = image.reduce(1 + max(image.size) // 512)
    alpha = small.getchannel("A")
    outline = ImageChops.multiply(alpha, ImageChops.invert(alpha.filter(ImageFilter.MinFilter(3))))
    greys = np.bincount(np.asarray(small.convert("L")).ravel(), np.asarray(outline).ravel(), 256)
    lost = {ground: greys[abs(np.arange(256) - ground) < FAINT].sum() for ground in GROUNDS}
    return min(GROUNDS, key=lambda ground: max(lost[ground], SPARE * greys.sum()))


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or is of another mode."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:
        return None
    cube = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 1, -1)
    chart = Image.fromarray(np.moveaxis(cube, 0, -1)).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).mean() > NEAR_SRGB else None


def _grey_bytes(image: Image.Image) -> Image.Image:
    values, tags = np.asarray(image), getattr(image, "tag_v2", None)
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1:
        values = values.view(np.uint32)  # Pillow reads a TIFF's unsigned values as signed
    is_whole = image.mode.startswith("I;16") and is_exported(image) and values.max() > 255
    grey = to_bytes(values, *((0, 65535) if is_whole else levels(values)))
    if tags and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # zero is white
        grey = 255 - grey
    if (clear := image.info.get("transparency")) is not None:
        grey = np.dstack([grey, 255 * (values != clear).astype(np.uint8)])
    return Image.fromarray(grey)


def levels(values: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and white. Files seldom say, so the data has to."""
    floats = values.dtype.kind == "f"
    if floats and not (values := values[np.isfinite(values)]).size:
        return 0, 1
    low, high = float(values.min()), float(values.max())
    dark = low
    if floats:  # a few may lie far outside the range, as highlights do
        dark, bright = np.percentile(values[:: 1 + values.size // SAMPLE], [1, 99]).tolist()
        if bright <= 1 + OVERSHOOT:
            white = high if 0 < high < 1 / 32 else 1
        elif bright < 32 and high < 128:  # as levels of 255 it would be all but black
            white = bright
        else:
            white = _full_scale(high / (1 + OVERSHOOT))
    elif 255 < high < 2**14 and not ((values % 257).any() and (values % 256).any()):
        white = 65535  # a dark photo that was widened from 8 bits
    else:
        white = _full_scale(high)
    signed = dark < min(high, -OVERSHOOT * min(high, white))
    return (low, high) if signed else (0, white)


def _full_scale(high: float) -> int:
    bits = int(max(high, 0)).bit_length()
    return 2 ** next((depth for depth in DEPTHS if depth >= bits), bits) - 1


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """What is not a number becomes black."""
    scaled = values.astype(np.float32)
    np.fmin(np.fmax(scaled, black, out=scaled), white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled, out=scaled).astype(np.uint8)
