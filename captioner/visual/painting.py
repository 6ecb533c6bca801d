"""How light colours a photo, in the overlay, the GIF and the page alike.

The page reads its numbers from `rules`, and a test holds the pixels of web/light.js to these.
"""

import numpy as np
from PIL import ImageColor

from captioner.visual.light import BLUR, COARSE, SOFTEN, SURE

SHADE, GLOW = (14, 17, 28), (255, 244, 200)
EDGE_COLOUR, BOX_COLOUR = "#ffd23f", "#56d8ff"
EDGE = 0.65  # a line runs round what is lit more than this
FAINT = 0.25  # a map with nothing darker than this is too even for a line
# Even steps along matplotlib's perceptually uniform "inferno", since matplotlib is slow to import.
# Its last tenth is left out, which is too pale to show on a white page.
INFERNO = """#000004 #0a0722 #1e0c45 #390963 #520e6d #6a176e #84206b #9b2964
    #b3325a #ca404a #dd513a #eb6628 #f68013 #fb9b06 #fbba1f #f6d746"""
HEAT, UNDER = 0.58, 0.47  # its share of a pixel, and the photo's, in grey to leave the hue alone
SCALE_ENDS = ("least", "most")

# A style has rows for evenly spaced levels of light. Each has the red, green and blue that it adds,
# and then how much it keeps of the photo in colour, and in grey.
STYLES = {
    # Dim and grey against bright and coloured: that reads on a black dog as well as on snow.
    "light": np.array([[*SHADE, 0, 0.3], [*(0.12 * np.array(GLOW)), 0.92, 0]]),
    "heatmap": np.array(
        [[*(HEAT * np.array(ImageColor.getrgb(each))), 0, UNDER] for each in INFERNO.split()]
    ),
}


def painted(pixels: np.ndarray, light: np.ndarray, style: str, line: float = 0) -> np.ndarray:
    """From (height, width, 3) and (height, width). The outline is `line` pixels wide."""
    rows, levels = STYLES[style], np.linspace(0, 1, 256)
    table = [np.interp(levels, np.linspace(0, 1, len(rows)), column) for column in rows.T]
    mix = np.array(table, np.float32).T[np.rint(255 * light).astype(np.uint8)]
    grey = pixels @ np.full((3, 1), 1 / 3, np.float32)
    colours = mix[..., :3] + mix[..., 3:4] * pixels + mix[..., 4:] * grey
    if line and is_outlined(light, style):
        across = np.diff(light, axis=1, append=light[:, -1:])
        down = np.diff(light, axis=0, append=light[-1:])
        pixels_to_edge = np.abs(light - EDGE) / (np.hypot(across, down) + 1e-9)
        cover = ((line + 1) / 2 - pixels_to_edge).clip(0, 1)[..., None]
        colours += cover * (ImageColor.getrgb(EDGE_COLOUR) - colours)
    return colours.round().clip(0, 255).astype(np.uint8)


def is_outlined(light: np.ndarray, style: str) -> bool:
    return style == "light" and bool(light.min() < FAINT)


def scale(style: str, length: int) -> np.ndarray:
    """From the least light to the most, over a middling grey: (length, 3)."""
    return painted(np.full((1, length, 3), 128), np.linspace(0, 1, length)[None], style)[0]


def rules() -> dict[str, object]:
    """For web/light.js."""
    return {
        "blur": BLUR,
        "coarse": COARSE,
        "soften": SOFTEN,
        "sure": SURE,
        "edge": EDGE,
        "faint": FAINT,
        "edgeColour": ImageColor.getrgb(EDGE_COLOUR),
        "styles": {name: rows.round(3).tolist() for name, rows in STYLES.items()},
        "scale": scale("heatmap", 24).tolist(),
        "scaleEnds": SCALE_ENDS,
    }
