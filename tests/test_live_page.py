"""The server's page in a real browser."""

from unittest import mock

import pytest
from browsing import (
    MARKUP,
    MAX_BYTES,
    PHONE,
    SPECK,
    STYLES,
    WHITE,
    button,
    clipboard,
    confirming,
    downloaded,
    kept_items,
    png,
    press,
    saved_captions,
    scroll_from,
    serious_faults,
    swipe,
    word,
)
from conftest import make, square_photo
from playwright.sync_api import expect
from serving import served

from captioner.visual.page import live_page

pytest_plugins = ["browsing"]

ENTRY = "**/entry?*"


@pytest.fixture
def tab(visit, stand_in):
    """With one model."""
    stand_in.page = live_page({"soft": STYLES["best"]}, MAX_BYTES)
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


def holds(tab, text):
    expect(tab.locator("#caption")).to_have_value(text)


def listed(tab, *captions):
    expect(tab.locator("#rows .text")).to_have_text([*captions])


def test_the_real_server_gives_the_commands_caption_for_each_model(visit, cli, toy_run, tmp_path):
    photo = make(tmp_path, {"red.png": square_photo("red", 1)}) / "red.png"
    _, (line,), _ = cli("caption", photo, "--checkpoint", toy_run)
    with mock.patch("uvicorn.Server") as server:  # which would never return
        cli("serve", "--port", 0, "--checkpoint", toy_run, toy_run / "best.safetensors")
    with served(server.call_args.args[0].app) as port:
        tab = visit(f"http://127.0.0.1:{port}/")
        tab.set_input_files("#file", photo)
        shows(tab, *[line.split("\t")[1]] * 2)
        tab.locator("#checkpoints input").last.uncheck()
        tab.locator("#caption").fill("A <b>pink square")
        press(tab, "Enter")
        expect(tab.locator(".unknown")).to_contain_text(["b", "pink"])


def test_what_is_in_the_field_is_what_is_copied_and_saved(tab):
    button(tab, "Try a sample").click()
    expect(tab.locator("#status[role=status]")).to_have_text("sample.webp. soft: a soft sample")
    tab.locator("#caption").focus()
    tab.keyboard.type(', "edited"!')  # and not yet shown
    mine = 'a soft sample, "edited"!'
    button(tab, "Copy").click()
    assert clipboard(tab) == mine
    assert downloaded(tab, button(tab, "Save text")) == ("sample.txt", f"{mine}\n".encode())
    tab.get_by_role("radio", name="one cat").check()
    shows(tab, "one cat")
    assert saved_captions(tab) == [["image", "caption"], ["sample.webp", "one cat"]]
    press(tab, "Escape")
    tab.get_by_role("radio", name="yours").check()
    shows(tab, mine)
    holds(tab, mine)


def test_a_folder_goes_by_keyboard_to_a_file_that_the_command_delivers(
    tab, cli, tmp_path, monkeypatch
):
    names = ["trip/2.png", "trip/10.png", "trip/town/dog.png"]
    others = {"trip/2.txt.bak": "text", "trip/.hidden/3.png": SPECK}
    monkeypatch.chdir(make(tmp_path, dict.fromkeys(names, SPECK) | others))
    drop(tab, tmp_path / "trip")
    listed(tab, "a soft 2", "a soft 10", "a soft dog")
    tab.get_by_role("searchbox").fill("dogs town")
    listed(tab, "a soft dog")
    tab.get_by_role("searchbox").clear()
    press(tab, "Enter", "Tab", "Control+a", *"=1", "PageDown", "Control+a", "Delete", "Escape")
    press(tab, "ArrowRight", *["Tab"] * 6, "ArrowDown")
    listed(tab, "=1", "", "one cat")
    expect(tab.locator("#save-all")).to_have_text("Save 2 of 3 captions")
    (tmp_path / "c.csv").write_bytes(downloaded(tab, tab.locator("#save-all"))[1])
    assert cli("caption", "trip", "--from", "c.csv")[1] == [
        f"{names[0]}\t=1",
        f"{names[2]}\tone cat",
    ]


def test_work_outlasts_a_reload_and_a_renamed_file_until_it_is_cleared(tab, stand_in, tmp_path):
    make(tmp_path, {"dog.png": SPECK, "cow.png": SPECK})
    tab.route(ENTRY, lambda route: route.abort(), times=1)
    drop(tab, tmp_path / "dog.png", tmp_path / "cow.png")
    listed(tab, "", "a soft cow")
    (tmp_path / "dog.png").rename(tmp_path / "renamed.png")
    button(tab, "Retry").click()
    listed(tab, "a soft dog", "a soft cow")
    tab.get_by_role("option", name="cow.png").click()
    tab.get_by_text("Steer this caption").click()
    tab.get_by_label("Prefix").fill("not yet appl")
    tab.locator("#caption").fill("half a thou")
    tab.reload()
    shows(tab, "half a thou")
    listed(tab, "a soft dog", "half a thou")
    expect(tab.get_by_label("Prefix")).to_have_value("not yet appl")
    assert [query.get("text") for query in stand_in.queries] == [None, None, ["half a thou"]]

    stand_in.page = live_page({"hard": []}, MAX_BYTES)  # another server, at the same address
    tab.reload()
    listed(tab, "a hard dog", "half a thou")
    assert "the caption" in confirming(tab, button(tab, "Remove this photo"), agree=False)
    press(tab, "ArrowLeft")
    button(tab, "Remove this photo").click()
    listed(tab, "half a thou")
    confirming(tab, button(tab, "Clear all"))
    expect(button(tab, "Choose photos")).to_be_visible()
    assert kept_items(tab) == []
    assert tab.evaluate("shelf.get(IDBKeyRange.lowerBound([]))") is None
    assert serious_faults(tab) == []


def test_a_browser_that_keeps_nothing_says_so_and_still_captions(tab):
    tab.evaluate("""() => {
        Storage.prototype.setItem = IDBObjectStore.prototype.put = () => { throw new Error(); };
    }""")
    choose(tab, "dog.png")
    shows(tab, "a soft dog")
    expect(tab.locator("#unkept")).to_contain_text("not keeping your work")


def test_what_is_not_a_photo_says_why_and_disturbs_no_typing(tab, tmp_path):
    files = {"dog.png": SPECK, "album/a.txt": "", "notes.txt": "text", "cow.png": SPECK}
    make(tmp_path, files | {"cut.png": png(WHITE)[:200], "big.png": bytes(MAX_BYTES + 1)})
    names = ["notes.txt", "dog.png", "cut.png", "big.png", "cow.png"]
    drop(tab, *(tmp_path / name for name in names))
    shows(tab, "a soft dog")
    listed(tab, "a soft dog", "a soft cow")
    causes = ["big.png: larger than", "notes.txt: not an image", "cut.png: the file is damaged"]
    expect(tab.locator("#refused p")).to_contain_text(causes)
    tab.locator("#caption").fill("half a thou")
    for name, cause in [("album", "has no photos"), ("notes.txt", "notes.txt: not an image")]:
        drop(tab, tmp_path / name)
        expect(tab.locator("#refused p")).to_contain_text([cause])
        holds(tab, "half a thou")
    drop(tab, tmp_path / "cow.png")  # which is there already
    shows(tab, "a soft cow")
    listed(tab, "half a thou", "a soft cow")
    tab.get_by_text("Steer this caption").click()
    assert serious_faults(tab) == []


def test_a_photo_can_be_pasted_and_names_stay_text(tab):
    script = """(body, [name, bytes]) => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], name));
        body.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData }));
    }"""
    tab.locator("body").evaluate(script, [MARKUP, [*b"not a photo"]])
    expect(tab.locator("#refused")).to_contain_text(f"{MARKUP}: not an image")
    for photo in (SPECK, WHITE):
        tab.locator("body").evaluate(script, ["image.png", [*png(photo)]])
    expect(tab.locator("#rows .name")).to_have_text(["image.png", "image (2).png"])


def test_photos_past_the_limit_are_counted(visit, stand_in, monkeypatch):
    monkeypatch.setattr("captioner.visual.page.MAX_LIVE_PHOTOS", 1)
    stand_in.page = live_page(STYLES, MAX_BYTES)
    choose(tab := visit(stand_in.url), "a.png", "b.png", "c.png")
    expect(tab.locator("#refused")).to_contain_text("so 2 more did not fit")
    shows(tab, "a soft a", "a hard a")


def test_models_stand_side_by_side_and_each_gets_only_a_style_that_it_has(visit, stand_in):
    choose(tab := visit(stand_in.url), "dog.png")
    shows(tab, "a soft dog", "a hard dog")
    word(tab, "soft").click()
    tab.get_by_role("checkbox", name="hard").uncheck()
    tab.get_by_role("checkbox", name="best").check()
    shows(tab, "a soft dog", "a best dog")
    expect(tab.locator(".word[aria-pressed=true]")).to_have_text("soft")
    assert [query["checkpoint"] for query in stand_in.queries] == [["soft"], ["hard"], ["best"]]
    for control in (
        lambda: tab.get_by_label("Style").select_option("coco"),
        tab.get_by_label("Neutral").check,
    ):
        control()
        expect(tab.locator("#cards")).to_have_attribute("aria-busy", "false")
    manners = [(*q["checkpoint"], q.get("style"), q.get("neutral")) for q in stand_in.queries[3:]]
    assert manners == [
        ("best", ["coco"], None),
        ("soft", None, ["true"]),
        ("best", ["coco"], ["true"]),
    ]
    tab.get_by_role("radio", name="a best dog").check()
    shows(tab, "a best dog", "a best dog")
    tab.reload()
    expect(tab.get_by_label("Style")).to_have_value("coco")
    expect(tab.locator("#manner input:checked")).to_have_count(3)
    shows(tab, "a best dog", "a best dog")


def test_quick_presses_wait_their_turn_and_a_failure_can_be_retried(tab, stand_in):
    choose(tab, "dog.png")
    shows(tab, "a soft dog")
    waiting = []
    tab.route(ENTRY, lambda route: waiting.append(route))
    tab.locator("#caption").clear()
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
        expect(tab.locator("#problems")).to_contain_text(message)
    tab.unroute(ENTRY)
    button(tab, "Retry").click()
    shows(tab, "x" * 10 + "yz")
    expect(tab.locator("#problems")).to_be_empty()


def test_steering_stays_with_its_photo_and_its_refusal_is_shown(tab, stand_in):
    choose(tab, "dog.png")
    tab.get_by_text("Steer this caption").click()
    typed = {"Prefix": "a b&w", "Include": "Biscuit, Golden Gate", "Exclude": "man,cat"}
    for label, text in (typed | {"Min words": "3", "Max words": "9"}).items():
        tab.get_by_label(label).fill(text)
    press(tab, "Enter")
    expect(tab.locator(".truncated")).to_be_visible()
    choose(tab, "cow.png")
    shows(tab, "a soft cow")
    expect(tab.get_by_label("Prefix")).to_have_value("")
    plain, steered, other = stand_in.queries
    assert plain == {"checkpoint": ["soft"], "top": ["3"], "name": ["dog.png"]}
    assert other == plain | {"name": ["cow.png"]}
    sent = {label.lower(): [text] for label, text in typed.items()}
    assert steered == plain | sent | {"min_words": ["3"], "max_words": ["9"]}

    tab.get_by_role("option", name="dog.png").click()
    tab.locator("#caption").fill("mine")
    press(tab, "Enter")
    shows(tab, "mine")
    assert stand_in.queries[-1].keys() == {"checkpoint", "name", "text"}
    refusal = {"error": "'broken' does not fit"}  # which is not about the file
    tab.route(ENTRY, lambda route: route.fulfill(status=400, json=refusal))
    tab.get_by_label("Max words").fill("2")
    button(tab, "Apply to all photos").click()
    expect(tab.locator("#problems")).to_contain_text(refusal["error"])
    expect(tab.locator("#rows .marks")).to_have_text(["editedsteeredfailed", "steeredfailed"])
    holds(tab, "mine")


def place(tab, x, y):
    box = tab.locator(".photo").bounding_box()
    return {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}


def asked_for(tab, stand_in, region):
    expect(tab.locator(".region:not(.draft)")).to_have_count(1)
    edges = stand_in.queries[-1]["region"][0].split(",")
    assert [*map(float, edges)] == pytest.approx(region, abs=0.01)


def test_a_region_is_dragged_or_keyed_and_the_whole_photo_comes_back(tab, stand_in):
    choose(tab, "dog.png")
    shows(tab, "a soft dog")
    tab.locator(".photo").click()  # which is no drag
    tab.mouse.move(**place(tab, 0.75, 0.5))
    tab.mouse.down()
    tab.mouse.move(**place(tab, -0.1, 0.25))  # backwards, and off the photo
    tab.mouse.up()
    asked_for(tab, stand_in, [0, 0.25, 0.75, 0.5])
    button(tab, "Attention").click()
    button(tab, "Whole photo").click()
    expect(tab.locator(".region")).to_have_count(0)
    expect(button(tab, "Attention")).to_have_attribute("aria-pressed", "true")

    press(tab, "Enter", *["ArrowLeft", "ArrowUp"] * 3, "Enter", "Escape")
    press(tab, "ArrowRight", "Enter", "ArrowRight", "ArrowDown", "Enter")
    asked_for(tab, stand_in, [0.25, 0, 0.75, 0.5])
    expect(tab.locator(".photo")).to_be_focused()
    tab.locator("#caption").fill("mine")
    press(tab, "Enter")
    shows(tab, "mine")
    assert ["region" in query for query in stand_in.queries] == [False, True, True, False]


def test_a_finger_scrolls_unless_a_region_was_asked_for_and_the_correction_stays(visit, stand_in):
    stand_in.page = live_page({"soft": []}, MAX_BYTES)
    choose(tab := visit(stand_in.url, **PHONE), "dog.png", "cow.png")
    shows(tab, "a soft dog")
    for part in (".photo", "#caption", "#copy", "#next", "#save-all"):
        expect(tab.locator(part)).to_be_in_viewport(ratio=0.99)
    tab.locator("#caption").fill("my dog")
    button(tab, "Show words").tap()
    shows(tab, "my dog")
    word(tab, "my").tap()
    before = tab.evaluate("scrollY")
    scroll_from(tab, tab.locator(".photo"))
    tab.wait_for_function("before => scrollY > before", arg=before)
    expect(tab.locator(".word[aria-pressed=true]")).to_have_text("my")
    expect(tab.locator("#marks")).to_have_text("edited")

    button(tab, "Region").tap()
    swipe(tab, place(tab, 0.9, 0.9), place(tab, 0.2, 0.2))
    asked_for(tab, stand_in, [0.2, 0.2, 0.9, 0.9])
    holds(tab, "my dog")
    button(tab, "All photos").tap()
    tab.get_by_role("option", name="cow.png").tap()
    shows(tab, "a soft cow")
    tab.get_by_text("Steer this caption").tap()
    tab.add_style_tag(content="html { font-size: 200% }")
    edges = "all => all.map(control => control.getBoundingClientRect().right)"
    assert max(tab.locator("button, input, label").evaluate_all(edges)) <= 360
