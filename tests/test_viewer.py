"""One result's card in a real browser. The gallery and the live page have their own files."""

import numpy as np
import pytest
from browsing import (
    MARKUP,
    PATIENCE,
    PHONE,
    button,
    caption,
    cell_colours,
    clipboard,
    downloaded,
    lit_cells,
    page_of,
    png,
    press,
    serious_faults,
    viewer_entry,
    word,
)
from made_up import BOX, REGION, dragon
from PIL import ExifTags, Image
from playwright.sync_api import expect

from captioner import Translation
from captioner.visual.entries import alignment_entry
from captioner.visual.page import page
from captioner.visual.scene import View
from captioner.words.splitting import split_words

pytest_plugins = ["browsing"]


def seen(tab):
    """The colour on the screen of each cell of the photo."""
    expect(tab.locator(".lit canvas").last).to_be_visible()
    return cell_colours(tab.locator(".photo").screenshot())


def stop_the_clock(tab):
    tab.clock.install(time=0)
    tab.clock.pause_at(10 * PATIENCE)


@pytest.mark.parametrize("floor", [0.0, 0.01], ids=["hard", "soft"])
def test_a_words_map_covers_its_part_of_a_wide_photo(visit, floor):
    result = caption(floor=floor)
    tab = visit(page([viewer_entry(result, "")], View("attention")))
    box = tab.locator(".photo").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(3, rel=0.01)
    for text, cell in zip(result.words, ([2, 0], [1, 3]), strict=True):
        word(tab, text).hover()
        assert np.argwhere(seen(tab)[..., 0] > 195).tolist() == [cell]
    expect(tab.locator(".readout dd")).to_have_text(["50%", "0.25", "37%"])
    expect(tab.locator(".stop")).to_have_text([] if floor else ["1", "2"])
    expect(tab.get_by_text("The line joins the cells")).to_be_visible(visible=not floor)


def corners(tab, selector):
    """In shares of the photo."""
    photo, box = (tab.locator(each).bounding_box() for each in (".photo", selector))
    x, y = box["x"] - photo["x"], box["y"] - photo["y"]
    edges = np.array([x, y, x + box["width"], y + box["height"]])
    return pytest.approx(edges / ([photo["width"], photo["height"]] * 2), abs=0.01)


def test_grounding_is_shown_first_and_a_word_with_no_place_gets_no_spot(visit):
    tab = visit(page_of(dragon()))
    for text, note, probability in [("zebra", "not found", "50%"), ("zyxxy", "unknown", "–")]:
        word(tab, text).click()
        assert seen(tab).max() < 150
        expect(tab.locator(".note")).to_contain_text(note)
        expect(tab.locator(".probability dd")).to_have_text(probability)
    expect(tab.locator(".absent span")).to_have_css("text-decoration-line", "line-through")
    word(tab, "dragon").click()
    for name, cell in [("Grounding", [1, 2]), ("Attention", [2, 1])]:
        expect(button(tab, name)).to_have_attribute("aria-pressed", "true")
        expect(tab.locator(".shown p")).to_contain_text(f"{name}: where")
        assert np.argwhere(seen(tab)[..., 0] > 195).tolist() == [cell]
        button(tab, "Attention").click()


def test_boxes_come_on_request_and_the_choice_holds_for_the_next_photo(visit):
    tab = visit(page_of(dragon(region=REGION), caption(words=["a", MARKUP], boxes=[None, BOX])))
    expect(tab.locator(".tile .region")).to_have_count(1)
    tab.locator(".tile").first.click()
    assert corners(tab, ".card .region") == REGION
    expect(tab.locator(".box")).to_have_count(0)
    button(tab, "Boxes").click()
    expect(tab.locator(".box")).to_have_text(["komodo dragon"])
    assert corners(tab, ".box") == BOX
    for text, count in [("a", 0), ("komodo", 1)]:
        word(tab, text).hover()
        expect(tab.locator(".box")).to_have_count(count)
    button(tab, "Next").click()
    expect(tab.locator(".box")).to_have_text([MARKUP])


def test_a_map_that_beams_share_is_stored_once():
    alone, shared = (viewer_entry(caption(alternatives=[caption()] * n), "") for n in (0, 2))
    assert (len(shared["beams"]), shared["maps"]) == (3, alone["maps"])


def test_a_words_map_covers_its_part_of_a_photo_that_exif_turns(visit):
    upright, exif = Image.new("RGB", (200, 400), "blue"), Image.Exif()
    upright.paste("red", (150, 100, 200, 200))
    exif[ExifTags.Base.Orientation] = 6
    tab = visit(page_of(caption(png(upright.rotate(90, expand=True), exif=exif), floor=0)))
    word(tab, "dog").hover()
    cells, box = seen(tab), tab.locator(".photo").bounding_box()
    assert box["height"] / box["width"] == pytest.approx(2, rel=0.01)
    assert np.argwhere(cells.max(2) > 150).tolist() == [[1, 3]]
    assert cells[1, 3].argmax() == 0  # red


def test_pointing_at_a_place_picks_out_the_words_that_looked_there(visit):
    tab = visit(page_of(caption()))
    box = tab.locator(".photo").bounding_box()
    for x, y, words in [(0.9, 0.4, ["dog"]), (0.1, 0.6, ["a"]), (0.1, 0.1, [])]:
        tab.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        expect(tab.locator(".looked")).to_have_text(words)


def test_the_keyboard_reaches_places_words_and_beams(visit):
    tab = visit(page_of(caption(alternatives=[caption(words=["one", "cat"], cells=[0, 2])])))
    for key in ("Tab", "ArrowRight", "ArrowUp"):  # from the middle of the photo
        tab.keyboard.press(key)
    expect(tab.locator(".note")).to_have_text("Found here: dog")
    for key in ("Tab", "Tab", "ArrowRight"):
        tab.keyboard.press(key)
    assert np.argwhere(seen(tab)[..., 0] > 195).tolist() == [[1, 3]]
    for key in (*["Tab"] * 6, "Enter", *["Shift+Tab"] * 6):
        tab.keyboard.press(key)
    expect(tab.locator("[aria-current=true]")).to_have_text("cat")
    assert seen(tab)[..., 0].argmax() == 2


def test_a_phone_fits_the_page_and_keeps_what_was_tapped(visit):
    tab = visit(page_of(caption(words=["long" * 30, "dog"])), **PHONE)
    word(tab, "dog").tap()
    assert np.argwhere(seen(tab)[..., 0] > 195).tolist() == [[1, 3]]
    tab.locator(".photo").tap(position={"x": 320, "y": 40})
    expect(tab.locator(".looked")).to_have_text(["dog"])
    assert tab.locator("html").evaluate("page => page.scrollWidth") == 360
    for kept in (1, 0):
        word(tab, "dog").tap()
        expect(tab.locator(".lit")).to_have_count(kept)
    expect(tab.get_by_text("how likely the model found")).to_be_hidden()
    tab.get_by_text("What the terms mean").tap()
    for term in ("Probability", "Gate", "Confidence"):
        expect(tab.locator(".terms b", has_text=term)).to_be_visible()


def test_the_photo_and_the_word_of_a_long_caption_are_on_screen_together(visit):
    words = [f"word{i}" for i in range(80)]
    tab = visit(page_of(caption(Image.new("RGB", (30, 40)), words)))
    for width, height in [(360, 640), (568, 320), (844, 390), (1280, 720)]:
        tab.set_viewport_size({"width": width, "height": height})
        for end in (tab.locator(".word").first, tab.locator(".word").last):
            end.evaluate("word => word.scrollIntoView({ block: 'nearest' })")
            expect(end).to_be_in_viewport(ratio=0.9)
            expect(tab.locator(".photo")).to_be_in_viewport(ratio=0.9)


def test_playing_goes_word_by_word_and_the_arrows_go_on_from_where_it_is(visit):
    tab = visit(page_of(caption(words=["a", "big", "red", "dog"])), apart=True)
    current = tab.locator("[aria-current=true]")
    stop_the_clock(tab)
    button(tab, "Play").click()
    for words in (["a"], ["big"], ["red"], ["dog"], []):
        expect(current).to_have_text(words)
        tab.clock.run_for(810)
    word(tab, "a").click()
    button(tab, "Play").click()
    tab.clock.run_for(1700)
    for key, text in [("Right", "dog"), ("Right", "dog"), ("Left", "red")]:
        press(tab, f"Arrow{key}")
        expect(current).to_have_text(text)
    expect(tab.locator(".play")).to_have_text("Play")


def test_a_word_is_kept_saved_and_released(visit):
    tab = visit(page([viewer_entry(caption(), "pets/rex.v2.jpg")]))
    button(tab, "Save map").click()
    expect(tab.locator(".note")).to_contain_text("Click a word first")
    word(tab, "dog").click()
    name, picture = downloaded(tab, button(tab, "Save map"))
    assert (name, lit_cells(picture)) == ("rex.v2-2-dog.png", [[1, 3]])
    for release in (word(tab, "dog").click, lambda: press(tab, "Enter", "Escape")):
        release()
        tab.mouse.move(0, 0)
        expect(tab.locator(".lit, .word[aria-pressed=true]")).to_have_count(0)


def test_the_chosen_beam_is_copied_and_the_beams_are_shown_by_rank(visit):
    shorter = caption(words=["dogs"], log_prob=-1.0, truncated=True)  # likelier, yet second
    tab = visit(page_of(caption(words=["a", "big", "dog"], alternatives=[shorter])))
    start, end = (word(tab, text).bounding_box() for text in ("a", "dog"))
    tab.mouse.move(start["x"] + 3, start["y"] + 15)
    tab.mouse.down()
    tab.mouse.move(end["x"] + end["width"] - 3, end["y"] + 15, steps=3)
    tab.mouse.up()
    press(tab, "Control+c")
    assert clipboard(tab) == "a big dog"
    expect(tab.locator(".beams")).to_contain_text("best first")
    expect(tab.locator(".beams button")).to_have_text(["a big dog", "dogs"])
    expect(tab.locator(".truncated")).to_be_hidden()
    tab.locator(".beams button").last.click()
    expect(tab.locator(".truncated")).to_be_visible()
    button(tab, "Copy").click()
    assert clipboard(tab) == "dogs"


@pytest.mark.parametrize(
    ("text", "sentence", "pieces"),
    [
        ('Look, a "dog" - (wet)!', False, ["Look, ", "a ", '"dog" - ', "(wet)!"]),
        (" a dog 's cafe\u0301 ", True, ["A ", "dog 's ", "café."]),
        ('he said "no!"', True, ["He ", "said ", '"no!"']),
        ("犬、猫", True, ["犬、", "猫。"]),
        ("dog", True, ["Dog."]),
    ],
)
def test_a_typed_caption_keeps_its_punctuation(text, sentence, pieces):
    entry = viewer_entry(caption(words=split_words(text)), "", text=text, sentence=sentence)
    assert (entry["beams"][0]["pieces"], entry["beams"][0]["text"]) == (pieces, "".join(pieces))


def test_a_card_can_be_read_by_everyone(visit):
    other = caption(words=["one", "cat"])
    result = dragon(floor=0, region=REGION, truncated=True, alternatives=[other])
    tab = visit(page([viewer_entry(result, "")], View("attention", boxes=True)))
    tab.get_by_text("What the terms mean").click()
    word(tab, "dragon").click()
    assert serious_faults(tab) == []
    tab.locator(".photo").hover()  # which dims the words
    assert serious_faults(tab) == []


def test_a_notebook_shows_each_result_in_a_frame_of_its_own(visit):
    frame = caption(words=[f'"{MARKUP}', "dog"], unknown=[True, False])._repr_html_()
    tab = visit("<meta charset=utf-8>" + frame + caption()._repr_html_())
    first, second = (tab.frame_locator("iframe").nth(i) for i in (0, 1))
    expect(first.locator(".unknown")).to_have_text(f'"{MARKUP}')
    word(first, "dog").click()
    expect(first.locator(".lit canvas").last).to_be_visible()
    expect(second.locator("canvas")).to_have_count(0)
    assert downloaded(tab, button(first, "Save map"))[0] == "photo-2-dog.png"
    button(second, "Copy").click()
    assert clipboard(tab) == "a dog"


def test_an_alignment_shows_both_ways(visit):
    weights = np.array([[0.9, 0.1, 0.0], [0.0, 0.2, 0.8]])
    result = Translation(["ein", MARKUP, "Hund"], ["a", "dog"], [0.5, 0.5], weights, -2.0, [])
    tab = visit(page([alignment_entry(result.source, result)]))
    source = tab.locator(".source .word")
    expect(source).to_have_text(["ein", MARKUP, "Hund"])
    expect(tab.locator(".gate")).to_be_hidden()
    expect(button(tab, "Grounding")).to_be_hidden()
    word(tab, "dog").hover()
    heat = source.evaluate_all("all => all.map(word => +word.style.getPropertyValue('--heat'))")
    assert heat == pytest.approx([0, 0.25, 1], abs=0.01)
    expect(tab.locator("tr.now td").last).to_have_attribute("title", "dog ← Hund: 80%")
    source.first.hover()
    expect(tab.locator(".looked")).to_have_text(["a"])
    assert serious_faults(tab) == []
