"""The page of `captioner serve --review`, in a browser."""

import re
from contextlib import ExitStack

import pytest
from browsing import (
    MARKUP,
    PHONE,
    button,
    centre,
    clipboard,
    confirming,
    kept_items,
    press,
    saved_captions,
    serious_faults,
)
from conftest import make
from playwright.sync_api import expect
from reviews import (
    KEY,
    SHEET,
    UNDECIDED,
    as_csv,
    decisions,
    kept,
    opened,
    reviewing,
)
from serving import until

from captioner.formats.review import Decision

pytest_plugins = ["browsing", "reviews"]


@pytest.fixture
def show(visit):
    """Serves a file's review, and opens it."""

    def tab_of(sheet, **device):
        tab = visit(f"http://127.0.0.1:{stack.enter_context(reviewing(sheet))}/", **device)
        expect(tab.locator("#position")).to_contain_text(" of ")
        return tab

    with ExitStack() as stack:
        yield tab_of


def reach(tab, name, *keys):
    """The keys lead to that photo, and it is ready to be decided."""
    press(tab, *keys)
    expect(tab.locator("#name")).to_have_text(name)
    expect(tab.locator("#accept")).to_be_enabled()


def holds(tab, text, *marks):
    expect(tab.get_by_role("textbox", name="Caption")).to_have_value(text)
    expect(tab.locator("#marks .badge")).to_have_text([*marks])


def test_the_keyboard_alone_goes_from_the_first_photo_to_the_delivery(show, sheet):
    tab = show(sheet)
    expect(tab.get_by_role("img", name="The photo b.png")).to_be_visible()
    expect(tab.get_by_role("radio", name=MARKUP)).not_to_be_checked()
    reach(tab, "=c.png", "ArrowDown", "ArrowDown", "ArrowUp", "Enter")
    assert kept(sheet) == {"b.png": ["a blue café"]}
    expect(tab.locator("#saved")).to_have_text("Saved: accepted b.png.")
    expect(tab.locator("#spoken")).to_contain_text("=c.png, undecided: -1 green square")

    tab.keyboard.type(", near us 2")
    reach(tab, "a.png", "Escape", "ArrowRight")
    tab.keyboard.type("a red square, sure")  # none of its letters is a command
    reach(tab, "bad.png", "Enter")
    expect(tab.locator("#absent")).to_contain_text("not an image")
    press(tab, "Enter")
    expect(tab.locator("#problem")).to_have_text("Not saved: a caption needs at least one word")
    reach(tab, "bad.png")
    reach(tab, "=c.png", "Delete")
    expect(tab.locator("#counts")).to_have_text("1 left, 2 accepted, 1 rejected, 1 unsaved")
    expect(tab.locator("#done")).to_be_hidden()
    press(tab, "Enter")
    expect(tab.locator("#done")).to_be_focused()
    expect(tab.get_by_text("Every photo is decided")).to_be_in_viewport()
    press(tab, "Tab", "Tab", "Enter")
    assert re.search(r"--from .*c\.reviewed\.csv.* --xmp", clipboard(tab))
    final = {"=c.png": ["'-1 green square on grey, near us 2"], "a.png": ["a red square, sure"]}
    assert kept(sheet) == final | {"b.png": ["a blue café"]}
    assert saved_captions(tab)[1:] == [
        ["b.png", "a blue café"],
        ["'=c.png", *final["=c.png"]],
        ["a.png", *final["a.png"]],
    ]
    assert serious_faults(tab) == []


def test_typed_text_looks_unsaved_and_outlasts_undo_a_choice_a_rejection_and_a_reload(show, sheet):
    tab = show(sheet)
    tab.keyboard.type("mine")
    holds(tab, "mine", "unsaved")
    reach(tab, "=c.png", "Enter")
    tab.keyboard.type("next")
    expect(tab.locator("#saved")).to_be_empty()
    reach(tab, "b.png", "Escape", "Control+z")
    holds(tab, "mine", "unsaved")
    assert decisions(opened(sheet)) == [UNDECIDED] * 4
    reach(tab, "=c.png", "Enter")
    holds(tab, "next", "unsaved")
    reach(tab, "b.png", "ArrowLeft")
    holds(tab, "mine", "accepted", "edited")
    press(tab, "Space", "2")
    holds(tab, "mine 2", "unsaved")
    tab.get_by_role("radio", name="a blue café").check()
    tab.reload()
    holds(tab, "a blue café", "unsaved")
    tab.get_by_role("radio", name="mine 2").check()
    press(tab, "Space")  # which is the radio button's own
    tab.locator("#caption").fill("mine 3")
    button(tab, "Reject").click()
    reach(tab, "=c.png")
    reach(tab, "b.png", "ArrowLeft")
    expect(tab.locator("#choices label:has-text('yours') span")).to_have_text(
        ["mine", "mine 2", "mine 3"]
    )
    assert "not accepted" in confirming(tab, button(tab, "Clear unsaved edits"))
    expect(tab.locator("#counts")).to_have_text("3 left, 1 rejected")
    assert kept_items(tab) == []


def test_letter_keys_come_on_request_and_are_remembered(show, sheet):
    tab = show(sheet)
    tab.get_by_label("Letter keys").check()
    tab.reload()
    reach(tab, "=c.png", "2", "a")
    reach(tab, "a.png", "s")
    reach(tab, "bad.png", "r")
    reach(tab, "=c.png", "n")
    reach(tab, "a.png", "u")
    tab.keyboard.type("e, rare")
    reach(tab, "bad.png", "Enter")
    assert kept(sheet) == {"b.png": ["a blue café"], "a.png": ["a red square, rare"]}


def test_a_search_and_a_filter_choose_the_photos_that_are_gone_through(show, tmp_path):
    names = [f"{'beach' if i % 2 else 'town'}/IMG_{1000 + i}.png" for i in range(200)]
    rows = [[name, "a child" if i == 150 else "a dog"] for i, name in enumerate(names)]
    made = dict.fromkeys(names, "") | {"c.csv": as_csv([SHEET[0], *rows])}
    review = opened(sheet := make(tmp_path, made) / "c.csv")
    for index, caption in [(3, "a dog"), (5, "Rex"), (7, None), (190, None)]:
        review.decide(index, Decision(caption=caption, rejected=not caption))
    tab = show(sheet)
    listed, search = tab.locator("#rows .name"), tab.get_by_role("searchbox")
    expect(tab.locator("#rows [aria-selected=true]")).to_be_in_viewport()
    assert listed.count() < 20
    for query, found in [("children", [150]), ("199", [199]), ("beach rex", [5])]:
        search.fill(query)
        expect(listed).to_have_text([names[i] for i in found])
    reach(tab, names[5], "Enter")
    search.clear()
    filters = tab.get_by_label("Filter")
    for label, found in [("Accepted (2)", [3, 5]), ("Edited (1)", [5]), ("Rejected (2)", [7, 190])]:
        filters.select_option(label=label)
        expect(listed).to_have_text([names[i] for i in found])
    reach(tab, names[7])
    tab.get_by_role("listbox").focus()
    reach(tab, names[190], "ArrowDown")
    reach(tab, names[7], "ArrowUp")
    reach(tab, names[190], "Enter", "Enter")  # into the photo, and accept it
    press(tab, "Enter")
    expect(tab.locator("#saved")).to_contain_text("That was the last in the list")
    filters.select_option(label="Undecided (196)")
    reach(tab, names[0])


def test_a_failed_save_a_slow_one_and_a_held_key_decide_no_other_photo(show, sheet):
    tab, held = show(sheet), []
    # A page that is open learns of a route only some time after `route` has returned.
    tab.route("**/decision", lambda route: held.append(route))
    tab.reload()
    tab.locator("#caption").fill("my own")
    press(tab, "Enter")
    until(lambda: tab.title() and held)
    held.pop().abort()
    expect(tab.locator("#problem")).to_contain_text("Not saved: the server did not answer")
    holds(tab, "my own", "unsaved")
    reach(tab, "b.png")
    for _ in range(3):
        tab.keyboard.down("Enter")
    tab.keyboard.up("Enter")
    press(tab, "Enter", "Delete")
    tab.keyboard.type(" are")  # for the next photo
    until(lambda: tab.title() and held)
    expect(tab.locator("#saved")).to_be_empty()
    held[0].continue_()
    holds(tab, "-1 green square on grey are", "unsaved")
    expect(tab.locator("#problem")).to_be_empty()
    assert decisions(opened(sheet)) == [Decision(caption="my own"), *[UNDECIDED] * 3]


def test_another_tab_and_a_spreadsheet_are_shown_their_conflicts(show, sheet):
    tab, result = show(sheet), sheet.with_name("c.reviewed.csv")
    for index, text in [(2, "red"), (0, "the first's")]:
        tab.request.post(f"{tab.url}rows/{index}/decision", headers=KEY, data={"caption": text})
    older = result.read_bytes()
    tab.locator("#caption").fill("the second's")
    press(tab, "Enter")
    expect(tab.locator("#problem")).to_contain_text("now accepted as “the first's”")
    expect(tab.locator("#rows .accepted")).to_have_count(2)
    assert kept(sheet)["b.png"] == ["the first's"]
    reach(tab, "b.png")
    reach(tab, "=c.png", "Enter")
    result.write_bytes(older)
    reach(tab, "b.png", "ArrowLeft")
    expect(tab.locator("#warnings")).to_contain_text("saved “the first's”")
    expect(tab.locator("#counts")).to_contain_text("1 in conflict")
    assert kept(sheet)["b.png"] == ["the second's"]


def test_a_phone_has_all_in_sight_and_a_double_tap_decides_one_photo(show, sheet):
    tab = show(sheet, **PHONE)
    for width, height in [(640, 360), (360, 640)]:
        tab.set_viewport_size({"width": width, "height": height})
        for part in ("#picture", "#caption", "#accept", "#reject"):
            expect(tab.locator(part)).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("radio", name="a blue café").tap()
    tab.evaluate("""() => {
        const real = setTimeout;
        setTimeout = (action, _, given) => (wake = () => (setTimeout = real)(action, 0, given));
    }""")
    accept = centre(button(tab, "Accept"))
    for _ in range(2):  # however fast the server was, and however slow this test is
        tab.touchscreen.tap(**accept)
        expect(tab.locator("#name")).to_have_text("=c.png")
    tab.wait_for_function("() => window.wake")
    tab.evaluate("wake()")
    button(tab, "All photos").tap()
    assert serious_faults(tab) == []
    tab.get_by_role("option", name="b.png").tap()
    holds(tab, "a blue café", "accepted", "edited")
    assert decisions(opened(sheet))[1:] == [UNDECIDED] * 3
    expect(tab.locator("#picture")).to_be_in_viewport(ratio=0.9)
    assert centre(button(tab, "Accept")) == accept
    tab.add_style_tag(content="html { font-size: 200% }")
    assert tab.locator("html").evaluate("page => page.scrollWidth") == 360
