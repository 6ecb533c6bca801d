"""A saved page of several photos, in a real browser."""

import json

import numpy as np
import pytest
from browsing import (
    MARKUP,
    PHONE,
    SPECK,
    WHITE,
    button,
    caption,
    cell_colours,
    centre,
    clipboard,
    page_of,
    png,
    press,
    saved_captions,
    scroll_from,
    serious_faults,
    viewer_entry,
    word,
)
from conftest import SAMPLES, make, square_photo
from PIL import ExifTags, Image
from playwright.sync_api import expect

from captioner.outputs.gallery import MANY_PIXELS
from captioner.visual.entries import error_entry
from captioner.visual.page import page

pytest_plugins = ["browsing"]


@pytest.fixture(scope="module")
def many():
    return page_of(*(caption(SPECK, log_prob=-1 - i / 50) for i in range(150)))


def test_names_captions_and_errors_stay_text(visit):
    entry = viewer_entry(caption(words=[MARKUP, "dog"]), MARKUP + "\udcff")
    tab = visit(page([entry, error_entry("bad", MARKUP)]))
    tab.locator(".tile").first.click()
    for place in (".tile .name", ".tile .text", ".tile .error", ".card h2", ".word >> nth=0"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    expect(tab.locator("img")).to_have_count(2)  # the tile's and the card's


def test_a_gallery_searches_sorts_and_grows_as_it_is_scrolled(visit):
    scores = [-5, -9, -1] + [-4] * 57
    results = [caption(SPECK, ["a", "dog" if s == -4 else "Cat"], log_prob=s) for s in scores]
    tab = visit(page_of(*results))
    names = tab.locator(".tile .name")
    tab.locator("#more").scroll_into_view_if_needed()
    expect(names).to_have_count(60)
    tab.get_by_role("searchbox").fill("jpg cat")
    for order, first in [
        ("As given", "012"),
        ("Most confident", "201"),
        ("Least confident", "102"),
    ]:
        tab.get_by_label("Order").select_option(label=order)
        expect(names).to_have_text([f"{i}.jpg" for i in first])
    expect(tab.locator("#count")).to_have_text("3 of 60 photos")
    names.first.click()
    tab.keyboard.press("ArrowLeft")
    expect(tab.locator(".card h2")).to_have_text("2.jpg")
    tab.keyboard.press("Escape")
    expect(tab.locator(".tile").last).to_be_focused()


def test_a_search_finds_words_plurals_and_folders_and_what_it_finds_is_saved(visit):
    texts = {
        "/cat/beach/IMG_01.jpg": ["a woman catching balls with children"],
        "/cat/beach/cat.jpg": ["a man's café", "a red kite"],
        "/cat/park/2.jpg": ["=a cat", "黒 い 犬"],
    }
    entries = [error_entry("/cat/bad.jpg", "/cat/bad.jpg: not an image")]
    for name, beams in texts.items():
        best, *others = (text.split() for text in beams)
        alternatives = [caption(words=words) for words in others]
        entries.append(viewer_entry(caption(SPECK, best, alternatives=alternatives), name))
    tab = visit(page(entries))
    first, second, third = texts
    for query, names in [
        ("MAN", [second]),
        ("cat", [second, third]),
        ("cat*", [first, second, third]),
        ("img_01", [first]),
        ("cafe", [second]),
        ("犬", [third]),
        ("park/", [third]),
        ("cats", [second, third]),
        ("child,ball", [first]),
        ("Beach", [first, second]),
        ("women beaches", [first]),
        ("cat/", [first, second, third]),
        ("red kites", [second]),
    ]:
        tab.get_by_role("searchbox").fill(query)
        expect(tab.locator(".tile .name")).to_have_text(names)
    expect(tab.locator(".tile")).to_contain_text("Also: a red kite")
    expect(tab.get_by_text("Nothing matches")).to_be_hidden()
    assert saved_captions(tab) == [["image", "caption"], [second, "a man's café"]]
    tab.get_by_role("searchbox").fill("zebra")
    expect(tab.get_by_text("Nothing matches")).to_be_visible()
    button(tab, "Show all").click()
    expect(tab.locator(".tile")).to_have_count(4)
    expect(tab.locator("#save-all")).to_have_text("Save 3 of 4 captions")
    assert saved_captions(tab)[-1] == [third, "'=a cat"]


def test_neither_an_arrow_for_a_word_nor_a_slip_leaves_the_photo(visit):
    tab = visit(page_of(*[caption(SPECK, ["a", "big", "dog"])] * 2))
    title, held = tab.locator(".card h2"), tab.locator(".word[aria-pressed=true]")
    tab.locator(".tile").first.dblclick(position={"x": 5, "y": 5})
    expect(button(tab, "Copy link")).to_be_hidden()  # nobody else could open this file
    button(tab, "Next").focus()
    word(tab, "a").hover()
    press(tab, "ArrowRight")
    expect(held).to_have_text("big")
    tab.mouse.move(1, 1)
    for focused, key, reached in [("Boxes", "Right", "dog"), ("Next", "Left", "big")]:
        button(tab, focused).focus()
        press(tab, f"Arrow{key}")
        expect(held).to_have_text(reached)
    tab.mouse.move(**centre(word(tab, "dog")))
    tab.mouse.down()
    tab.mouse.move(1279, 719)
    tab.mouse.up()
    tab.mouse.click(1, 1)
    expect(title).to_have_text("0.jpg")
    word(tab, "a").focus()
    press(tab, "Escape")
    button(tab, "Next").focus()
    press(tab, "ArrowRight")
    expect(title).to_have_text("1.jpg")
    word(tab, "a").click()
    press(tab, "Shift+ArrowLeft")
    expect(title).to_have_text("0.jpg")


def test_scrolling_on_a_phone_keeps_the_word_and_the_photo(visit):
    others = [caption(SPECK, [f"word{i}"]) for i in range(5)]
    tab = visit(page_of(*[caption(SPECK, alternatives=others)] * 2), **PHONE)
    tab.locator(".tile").first.tap()
    word(tab, "dog").tap()
    scroll_from(tab, tab.locator(".photo"))
    expect(tab.locator("dialog")).not_to_have_js_property("scrollTop", 0)
    expect(tab.locator(".word[aria-pressed=true][aria-current=true]")).to_have_text("dog")
    expect(tab.locator(".pointing")).to_have_count(0)
    assert tab.locator("html").evaluate("page => page.scrollWidth") == 360


def test_a_link_leads_to_its_photo_and_closing_it_leads_to_its_tile(visit, many, stand_in):
    stand_in.page = many
    tab = visit(stand_in.url)
    tab.locator(".tile").first.click()
    word(tab, "a").click()
    press(tab, "Escape")  # lets the word go, and leaves the photo open
    button(tab, "Previous").click()
    button(tab, "Copy link").click()
    link = clipboard(tab)
    press(tab, "Escape")
    last = tab.locator(".tile", has_text="149.jpg")
    expect(last).to_be_focused()
    expect(last).to_be_in_viewport()
    tab.reload()
    expect(last).to_be_in_viewport()

    tab.goto("about:blank")
    tab.goto(link)
    expect(tab.locator(".card h2")).to_have_text("149.jpg")
    button(tab, "Close").click()
    expect(last).to_be_in_viewport()
    assert "open=" not in tab.evaluate("location.hash")


def test_back_forward_and_reload_keep_the_place(visit, many):
    tab = visit(many)
    tab.get_by_role("searchbox").fill("dog")
    tab.get_by_label("Order").select_option(label="Least confident")
    tab.locator("#more").scroll_into_view_if_needed()
    tile, title = tab.locator(".tile", has_text="70.jpg"), tab.locator(".card h2")
    tile.scroll_into_view_if_needed()
    tab.reload()
    expect(tile).to_be_in_viewport()
    expect(tab.get_by_role("searchbox")).to_have_value("dog")
    tile.click()
    press(tab, "ArrowRight")
    tab.reload()
    expect(title).to_have_text("69.jpg")
    tab.go_back()
    expect(tab.locator("dialog")).to_be_hidden()
    expect(tab.locator(".tile", has_text="69.jpg")).to_be_in_viewport()
    tab.go_forward()
    expect(title).to_have_text("69.jpg")


def test_a_tile_shows_all_of_a_tall_photo_and_the_gallery_can_be_read_by_everyone(visit):
    tall = Image.new("RGB", (100, 300), "blue")
    tall.paste("red", (0, 0, 100, 75))
    entries = [viewer_entry(caption(tall, truncated=True), "a.jpg"), error_entry("b", "b: bad")]
    tab = visit(page(entries))
    red, _, blue = cell_colours(tab.locator(".tile img").screenshot())[0, 1]
    assert red > blue + 50
    expect(tab.locator(".tile").first).to_contain_text("Cut short")
    expect(tab.locator("#about")).to_contain_text("confidence")
    assert serious_faults(tab) == []
    tab.locator(".tile").first.click()
    tab.get_by_text("What the terms mean").click()
    expect(tab.get_by_text("how likely the model found")).to_be_visible()
    assert serious_faults(tab) == []


def test_the_busiest_photo_takes_its_share_of_a_large_gallery_and_shares_no_metadata():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(600, 600, 3), dtype="u1"))
    assert len(json.dumps(viewer_entry(caption(noise), "", MANY_PIXELS))) < 35_000
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "somebody"
    assert viewer_entry(caption(png(WHITE, exif=exif)), "") == viewer_entry(caption(), "")


def test_the_command_writes_a_gallery_with_its_model_beams_and_errors(
    visit, cli, toy_run, tmp_path
):
    files = {"<img onerror=x>.png": square_photo("red", 0), "b.jpg": "not a photo"}
    make(tmp_path, files | {"c.png": png(Image.open(SAMPLES / "cat.jpg"))[:999]})
    file = tmp_path / "out/all.html"
    flags = ["--checkpoint", toy_run, "--sentence", "--html", file]
    status, out, _ = cli("caption", tmp_path, "--top", 2, *flags)
    (name, best), (_, other) = (line.split("\t") for line in out)
    tab = visit(file.read_text())
    errors = ["b.jpg: not an image", "c.png: the file is damaged or truncated"]
    expect(tab.locator(".tile .error")).to_contain_text(errors)
    expect(tab.locator("#about")).to_contain_text(f"Model: {toy_run}")
    tab.locator(".tile").first.click()
    expect(tab.locator(".card h2")).to_have_text(name)
    expect(tab.locator(".beams button span")).to_have_text([best, other])
    assert (status, best[0], best[-1]) == (1, "A", ".")

    cli("caption", name, "--text", 'well, a "red" square!', *flags)
    tab = visit(file.read_text())
    expect(tab.locator(".word")).to_have_text(["Well,", "a", '"red"', "square!"])
    expect(tab.locator(".model")).to_have_text(f"Model: {toy_run}")
