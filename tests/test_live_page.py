"""The server's page in a real browser."""

import subprocess
import sys

import pytest
from browsing import (
    MARKUP,
    MAX_BYTES,
    PHONE,
    SPECK,
    WHITE,
    button,
    clipboard,
    downloaded,
    png,
    press,
    serious_faults,
    word,
)
from conftest import ROOT, make, square_photo
from playwright.sync_api import expect

pytest_plugins = ["browsing"]

ENTRY = "**/entry?*"


@pytest.fixture
def tab(visit, stand_in):
    return visit(stand_in.url)


def choose(tab, *names):
    photos = [{"name": name, "mimeType": "image/png", "buffer": png(SPECK)} for name in names]
    tab.set_input_files("#file", photos)


def drop(tab, *paths):
    """As from a file manager, which a script in the page cannot imitate."""
    session = tab.context.new_cdp_session(tab)
    data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 50, "y": 150, "data": data})


def shows(tab, *captions):
    expect(tab.locator(".words")).to_have_text([*captions])


def test_the_real_server_gives_the_commands_caption_for_each_model(visit, cli, toy_run, tmp_path):
    photo = make(tmp_path, {"red.png": square_photo("red", 1)}) / "red.png"
    call = [sys.executable, "-m", "captioner", "serve", "--port", "0", "--checkpoint"]
    call += [toy_run, toy_run / "best.safetensors"]
    with subprocess.Popen(call, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            _, (line,), _ = cli("caption", photo, "--checkpoint", toy_run)
            tab = visit(process.stderr.readline().split()[1])
            tab.set_input_files("#file", photo)
            shows(tab, *[line.split("\t")[1]] * 2)
            tab.get_by_role("checkbox").last.uncheck()
            tab.get_by_label("Your own caption").fill("A <b>pink square")
            press(tab, "Enter")
            expect(tab.locator(".unknown")).to_contain_text(["b", "pink"])
        finally:
            process.terminate()


def test_the_sample_is_captioned_announced_copied_edited_and_saved(tab):
    assert serious_faults(tab) == []
    button(tab, "Try a sample").click()
    expect(tab.locator("#status[role=status]")).to_have_text(
        "sample.webp. soft: a soft sample. hard: a hard sample"
    )
    card = tab.locator(".card").last
    button(card, "Copy").click()
    assert clipboard(tab) == "a hard sample"
    button(card, "Edit").click()
    tab.keyboard.type(", edited!")
    press(tab, "Escape", "Enter")
    shows(tab, *["a hard sample, edited!"] * 2)
    assert downloaded(tab, button(card, "Save text")) == ("sample.txt", b"a hard sample, edited!\n")
    tab.get_by_label("Your own caption").clear()
    shows(tab, "a soft sample", "a hard sample")


def test_every_dropped_photo_is_kept_and_what_is_not_a_photo_says_why(tab, stand_in, tmp_path):
    files = {"dog.png": SPECK, "album/a.png": SPECK, "notes.txt": "text", "cow.png": SPECK}
    make(tmp_path, files | {"cut.png": png(WHITE)[:200], "big.png": bytes(MAX_BYTES + 1)})
    names = ["notes.txt", "dog.png", "album", "cut.png", "big.png", "cow.png"]
    drop(tab, *(tmp_path / name for name in names))
    shows(tab, "a soft dog", "a hard dog")
    expect(tab.locator("#photos img")).to_have_count(2)
    causes = ["album: is a folder", "notes.txt: not an image", "cut.png: the file is damaged"]
    expect(tab.locator("[role=alert] p")).to_contain_text([*causes, "big.png: larger than"])

    field = tab.get_by_label("Your own caption")
    field.fill("my dog")
    press(tab, "Enter")
    button(tab, "cow.png").click()
    shows(tab, "a soft cow", "a hard cow")
    expect(field).to_have_value("")
    button(tab, "dog.png").click()
    shows(tab, "my dog", "my dog")

    field.fill("half a thou")
    drop(tab, tmp_path / "notes.txt")
    expect(tab.locator("[role=alert] p")).to_contain_text(["notes.txt: not an image"])
    expect(field).to_have_value("half a thou")
    (tmp_path / "dog.png").unlink()
    field.press("Enter")
    expect(tab.locator(".failed")).to_contain_text(["dog.png: cannot be read. Was it moved"] * 2)
    shows(tab, "my dog", "my dog")
    tab.get_by_text("Steer the caption").click()
    assert serious_faults(tab) == []


def test_a_photo_can_be_pasted_and_names_stay_text(tab):
    script = """(body, [name, bytes]) => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], name));
        body.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData }));
    }"""
    tab.locator("body").evaluate(script, [MARKUP, [*b"not a photo"]])
    expect(tab.get_by_role("alert")).to_contain_text(f"{MARKUP}: not an image")
    tab.locator("body").evaluate(script, ["image.png", [*png(SPECK)]])
    shows(tab, "a soft image", "a hard image")


def test_photos_past_the_limit_are_counted(tab):
    tab.route(ENTRY, lambda route: None)
    choose(tab, *(f"{i}.png" for i in range(203)))
    expect(tab.get_by_role("alert")).to_contain_text("holds 200 photos, so 3 more did not fit")


def test_ticking_a_model_leaves_the_others_as_they_were(tab, stand_in):
    choose(tab, "dog.png")
    shows(tab, "a soft dog", "a hard dog")
    tab.locator(".beams button").nth(1).click()
    word(tab, "cat").click()
    tab.get_by_label("best").check()
    tab.get_by_label("hard", exact=True).uncheck()
    shows(tab, "one cat", "a best dog")
    expect(tab.locator(".word[aria-pressed=true]")).to_have_text("cat")
    assert [query["checkpoint"] for query in stand_in.queries] == [["soft"], ["hard"], ["best"]]


def test_quick_presses_wait_their_turn_and_a_failure_can_be_retried(tab, stand_in):
    tab.get_by_label("hard", exact=True).uncheck()
    choose(tab, "dog.png")
    shows(tab, "a soft dog")
    waiting = []
    tab.route(ENTRY, lambda route: waiting.append(route))
    tab.get_by_label("Your own caption").focus()
    with tab.expect_request(ENTRY):
        press(tab, *["x", "Enter"] * 10)
    expect(tab.locator("#status")).to_have_text("Looking at dog.png…")
    (first,) = waiting
    first.continue_()
    tab.unroute(ENTRY)
    shows(tab, "x" * 10)
    assert [query.get("text") for query in stand_in.queries] == [None, ["x"], ["x" * 10]]

    busy = {"status": 503, "headers": {"Retry-After": "0"}, "json": {"error": "dog.png: busy"}}
    tab.route(ENTRY, lambda route: route.fulfill(**busy), times=2)
    press(tab, "y", "Enter")
    shows(tab, "x" * 10 + "y")  # with no help from the user
    press(tab, "z")
    for fail, message in [
        (lambda route: route.fulfill(**busy), "dog.png: busy"),
        (lambda route: route.fulfill(status=500, body="oops"), "failed, with status 500"),
        (lambda route: route.abort(), "Is captioner serve still running?"),
    ]:
        tab.route(ENTRY, fail)
        press(tab, "Enter")
        expect(tab.locator(".failed")).to_contain_text(message)
    tab.unroute(ENTRY)
    button(tab, "Retry").click()
    shows(tab, "x" * 10 + "yz")
    expect(tab.locator(".failed")).to_have_count(0)


def test_steering_is_sent_and_its_refusal_is_shown(tab, stand_in):
    tab.get_by_label("hard", exact=True).uncheck()
    choose(tab, "dog.png")
    tab.get_by_text("Steer the caption").click()
    typed = {"Prefix": "a b&w", "Include": "Biscuit, Golden Gate,", "Exclude": "man,cat"}
    for label, text in (typed | {"Min words": "3", "Max words": "9"}).items():
        tab.get_by_label(label).fill(text)
    press(tab, "Enter")
    expect(tab.locator(".truncated")).to_be_visible()
    plain, steered = stand_in.queries
    assert plain == {"checkpoint": ["soft"], "top": ["3"], "name": ["dog.png"]}
    assert steered == plain | {
        "prefix": ["a b&w"],
        "include": ["Biscuit", "Golden Gate"],
        "exclude": ["man", "cat"],
        "min_words": ["3"],
        "max_words": ["9"],
    }
    tab.get_by_label("Your own caption").fill("mine")
    press(tab, "Enter")
    shows(tab, "mine")
    assert stand_in.queries[-1].keys() == {"checkpoint", "name", "text"}

    refusal = {"error": "dog.png: 'broken' does not fit"}  # which is not about the file
    tab.route(ENTRY, lambda route: route.fulfill(status=400, json=refusal))
    tab.get_by_label("Max words").fill("2")
    button(tab, "Apply").click()
    expect(tab.locator(".failed")).to_contain_text(refusal["error"])


def test_large_text_keeps_every_control_on_a_phone(visit, stand_in):
    tab = visit(stand_in.url, **PHONE)
    tab.add_style_tag(content="html { font-size: 200% }")
    choose(tab, "dog.png")
    shows(tab, "a soft dog", "a hard dog")
    tab.get_by_text("Steer the caption").tap()
    expect(button(tab, "Show")).to_have_css("font-size", "30px")
    edges = "all => all.map(control => control.getBoundingClientRect().right)"
    assert max(tab.locator("button, input, label").evaluate_all(edges)) <= 360


def place(tab, x, y):
    box = tab.locator(".photo").first.bounding_box()
    return {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}


def asked_for(tab, stand_in, region):
    expect(tab.locator(".region:not(.draft)")).to_have_count(2)  # on each model's photo
    edges = stand_in.queries[-1]["region"][0].split(",")
    assert [*map(float, edges)] == pytest.approx(region, abs=0.01)


def test_a_region_is_dragged_or_keyed_and_the_whole_photo_comes_back(tab, stand_in):
    choose(tab, "dog.png")
    shows(tab, "a soft dog", "a hard dog")
    tab.locator(".photo").first.click()  # which is no drag
    tab.mouse.move(**place(tab, 0.75, 0.5))
    tab.mouse.down()
    tab.mouse.move(**place(tab, -0.1, 0.25))  # backwards, and off the photo
    tab.mouse.up()
    asked_for(tab, stand_in, [0, 0.25, 0.75, 0.5])
    button(tab, "Attention").first.click()
    button(tab, "Whole photo").click()
    expect(tab.locator(".region")).to_have_count(0)
    expect(tab.locator(".switch [aria-pressed=true]")).to_have_text(["Attention"] * 2)

    press(tab, "Tab", *["ArrowLeft", "ArrowUp"] * 3, "Enter", "Escape")
    press(tab, "ArrowRight", "Enter", "ArrowRight", "ArrowDown", "Enter")
    asked_for(tab, stand_in, [0.25, 0, 0.75, 0.5])
    expect(tab.locator(".photo").first).to_be_focused()
    tab.get_by_label("Your own caption").fill("mine")
    press(tab, "Enter")
    shows(tab, "mine", "mine")
    assert ["region" in query for query in stand_in.queries[::2]] == [False, True, True, False]


def test_a_finger_drags_a_region(visit, stand_in):
    tab = visit(stand_in.url, **PHONE)
    choose(tab, "dog.png")
    shows(tab, "a soft dog", "a hard dog")
    tab.locator(".photo").first.scroll_into_view_if_needed()
    session = tab.context.new_cdp_session(tab)
    steps = [("touchStart", 0.9), ("touchMove", 0.5), ("touchMove", 0.2), ("touchEnd", None)]
    for step, at in steps:
        points = [place(tab, at, at)] if at else []
        session.send("Input.dispatchTouchEvent", {"type": step, "touchPoints": points})
    asked_for(tab, stand_in, [0.2, 0.2, 0.9, 0.9])
