"""The page draws and points as Python does, and saves what it shows."""

import base64
import io

import numpy as np
from browsing import PHONE, button, caption, downloaded, viewer_entry, word
from made_up import REGION, discs
from PIL import Image
from playwright.sync_api import expect

from captioner.visual.page import page
from captioner.visual.painting import painted
from captioner.visual.scene import Scene, View

pytest_plugins = ["browsing"]

OUTLINE = 2.6  # pixels, as in light.js


def opened(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def from_url(url):
    return opened(base64.b64decode(url.partition(",")[2]))


def test_the_pages_pixels_are_pythons_for_each_kind_of_map_and_each_style(visit):
    result = discs()
    entry = viewer_entry(result, "")
    tab = visit(page([entry]))
    word(tab, "plum").click()
    for press, view in [
        ("Grounding", View()),
        ("Heatmap", View(style="heatmap")),
        ("Attention", View("attention", style="heatmap")),
        ("Heatmap", View("attention")),
    ]:
        button(tab, press).click()
        expect(tab.locator(".scale")).to_be_visible(visible=view.style == "heatmap")
        drawn = from_url(tab.locator(".lit canvas").last.evaluate("canvas => canvas.toDataURL()"))
        pixels = np.asarray(from_url(entry["photo"]).resize(drawn.size, Image.Resampling.BILINEAR))
        light = Scene.of(result, view).lights(result.image, drawn.size)[-1]
        errors = np.abs(painted(pixels, light, view.style, OUTLINE).astype(int) - drawn)
        assert errors.mean() < 1 and np.percentile(errors, 99.5) < 12, view


def test_a_saved_map_is_what_the_screen_shows(visit):
    boxed = discs(region=REGION), "plum", View(boxes=True, style="heatmap"), ["bdi", ".scale"]
    hard = caption(floor=0), "dog", View("attention"), [".stop"]
    for result, text, view, marks in boxed, hard:
        tab = visit(page([viewer_entry(result, "")], view))
        word(tab, text).click()
        saved = opened(downloaded(tab, button(tab, "Save map"))[1])
        screen, photo = opened(tab.locator(".photo").screenshot()), tab.locator(".photo")
        errors = np.abs(np.subtract(saved.resize(screen.size), screen, dtype=int))
        assert errors.mean() < 3
        for mark in marks:
            box, frame = photo.locator(mark).first.bounding_box(), photo.bounding_box()
            x, y = round(box["x"] - frame["x"]), round(box["y"] - frame["y"])
            assert np.median(errors[y : y + int(box["height"]), x : x + int(box["width"])]) < 12


def test_a_tap_names_the_smaller_thing_first_and_no_function_word(visit):
    tab = visit(page([viewer_entry(discs(), "")]), **PHONE)
    photo = tab.locator(".photo")
    box = photo.bounding_box()
    for x, y, names in [(0.42, 0.55, "plum, plate"), (0.25, 0.35, "plate"), (0.85, 0.5, "photo")]:
        photo.tap(position={"x": x * box["width"], "y": y * box["height"]})
        expect(tab.locator(".note")).to_have_text(f"Found here: {names}")
        assert sorted(tab.locator(".looked").all_inner_texts()) == sorted(names.split(", "))
