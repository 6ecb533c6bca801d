"""What the tests of the pages share: a browser, and a server with no model.

Test files import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import csv
import io
import json
import shutil
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import image_files
import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from conftest import make
from made_up import WHITE as WHITE
from made_up import caption
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from captioner import CaptionerError
from captioner.photos.regions import as_region
from captioner.visual.entries import photo_entry
from captioner.visual.page import live_page, page
from captioner.visual.word_forms import word_forms
from captioner.words.splitting import split_words

PATIENCE = 120  # seconds
MARKUP = "</script><!--<img src=x onerror=alert(1)>$data"
SPECK = Image.new("RGB", (8, 8))
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
MAX_BYTES = 100_000
STYLES = {"soft": [], "hard": [], "best": ["everyday", "coco"]}

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


class Tab:
    """A tab that notes a script's errors, and any request that leaves its page's own server."""

    def __init__(self, browser, device):
        self.page = browser.new_page(
            reduced_motion="reduce", permissions=["clipboard-read"], **device
        )
        self.home, self.trouble, self.size = "", [], self.page.viewport_size
        note = self.trouble.append
        self.page.set_default_timeout(1000 * PATIENCE)
        self.page.on("request", lambda r: r.url.startswith((self.home, "data:")) or note(r.url))
        self.page.on("console", lambda m: "Content Security" in m.text and note(m.text))
        self.page.on("pageerror", note)

    def tidy(self):
        """For the next test. A new tab would be a new process, which is most of a test's cost."""
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.mouse.move(0, 0)
        self.page.goto("about:blank")
        self.page.emulate_media(color_scheme="light")
        self.page.set_viewport_size(self.size)
        kept = {"origin": self.home, "storageTypes": "local_storage,indexeddb"}
        devtools(self.page, "Storage.clearDataForOrigin", kept)


@pytest.fixture(scope="module")
def tabs():
    """By device."""
    return {}


@pytest.fixture
def visit(browser, tabs, tmp_path):
    """Opens HTML or an address, in the device's shared tab unless the test needs one `apart`.

    A script's error, or a request to anywhere else, fails the test.
    """
    used = []

    def open_tab(content, apart=False, **device):
        url = content if content.startswith("http") else saved(tmp_path, content)
        if apart:
            stack.callback((tab := Tab(browser, device)).page.close)
        else:
            tab = tabs[str(device)] = tabs.get(str(device)) or Tab(browser, device)
            stack.callback(tab.tidy)
        used.append(tab)
        tab.home = url
        tab.trouble.clear()
        tab.page.goto(url)
        return tab.page

    with ExitStack() as stack:
        yield open_tab
        assert [fault for tab in used for fault in tab.trouble] == []


class StandIn(BaseHTTPRequestHandler):
    """Serves the live page. A photo's caption is "a", the model's name and the file's name."""

    def do_GET(self):
        if text := parse_qs(urlsplit(self.path).query, keep_blank_values=True).get("text"):
            return self.answer(200, json.dumps(word_forms(*text)))
        self.answer(200, self.server.page)

    def do_POST(self):
        photo = self.rfile.read(int(self.headers["Content-Length"]))
        query = parse_qs(urlsplit(self.path).query)
        self.server.queries.append(query)
        (name,), (text,) = query["name"], query.get("text", [None])
        words = split_words(text or f"a {query['checkpoint'][0]} {Path(name).stem}")
        region = as_region(query["region"][0]) if "region" in query else None
        result = caption(words=words, truncated="max_words" in query, region=region)
        result = replace(result, alternatives=[] if text else [caption(words=["one", "cat"])])
        try:
            self.answer(200, json.dumps(photo_entry(name, photo, result, text=text)))
        except CaptionerError as error:
            self.answer(422, json.dumps({"error": str(error).replace("<bytes>", name)}))

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def stand_in_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def stand_in(stand_in_server):
    """It notes the `queries`, and a test may give it another `page`."""
    stand_in_server.queries, stand_in_server.page = [], live_page(STYLES, MAX_BYTES)
    return stand_in_server


def viewer_entry(result, name, *options, **more):
    return photo_entry(name, result.image, result, *options, **more)


def page_of(*results):
    return page([viewer_entry(result, f"{i}.jpg") for i, result in enumerate(results)])


def saved(folder, html):
    return (make(folder, {"page.html": html}) / "page.html").as_uri()


def png(photo, **options):
    return image_files.saved(photo, "PNG", **options)


def cell_colours(picture, box=None):
    shot = Image.open(io.BytesIO(picture)).convert("RGB")
    return np.asarray(shot.resize((4, 4), Image.Resampling.BOX, box), int)


def lit_cells(picture, box=None):
    return np.argwhere(cell_colours(picture, box)[..., 0] > 195).tolist()


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def word(place, text):
    return button(place.locator(".words"), text)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def devtools(tab, method, parameters):
    session = tab.context.new_cdp_session(tab)
    session.send(method, parameters)
    session.detach()


def centre(locator):
    box = locator.bounding_box()
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def swipe(tab, start, end):
    """With a finger, so that the browser itself decides whether it is a scroll."""
    session = tab.context.new_cdp_session(tab)
    middle = {axis: (start[axis] + end[axis]) / 2 for axis in "xy"}
    steps = [("Start", [start]), ("Move", [middle]), ("Move", [end]), ("End", [])]
    for second, (step, points) in enumerate(steps):  # so slowly that nothing is flung
        event = {"type": f"touch{step}", "touchPoints": points, "timestamp": time.time() + second}
        session.send("Input.dispatchTouchEvent", event)
    session.detach()


def scroll_from(tab, locator):
    start = centre(locator)
    swipe(tab, start, {"x": start["x"] - 30, "y": start["y"] - 90})


def confirming(tab, trigger, agree=True):
    """Returns the question that a click asks."""
    asked = []

    def reply(dialog):
        asked.append(dialog.message)
        dialog.accept() if agree else dialog.dismiss()

    tab.once("dialog", reply)
    trigger.click()
    (question,) = asked
    return question


def kept_items(tab):
    return tab.evaluate("Object.keys(localStorage)")


def clipboard(tab):
    return tab.evaluate("navigator.clipboard.readText()")


def downloaded(tab, trigger):
    """The name and the bytes of the file that a click saves."""
    with tab.expect_download() as started:
        trigger.click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def saved_captions(tab):
    """The rows of the file that has them all."""
    text = downloaded(tab, tab.locator("#save-all"))[1].decode("utf-8-sig")
    return [*csv.reader(io.StringIO(text))]


def serious_faults(tab):
    """What axe-core finds, in the light theme and then of the dark theme's colours."""
    found = []
    if not tab.evaluate("'axe' in window"):  # `Axe.run` would load it for every run
        tab.evaluate(Axe().axe_script)
    for theme, rules in [("light", {}), ("dark", {"runOnly": ["color-contrast"]})]:
        tab.emulate_media(color_scheme=theme)
        script = "async options => (await axe.run(options)).violations"
        violations = tab.evaluate(script, {"resultTypes": ["violations"]} | rules)
        serious = [v for v in violations if v["impact"] in ("serious", "critical")]
        found += [(theme, v["id"], node["html"]) for v in serious for node in v["nodes"]]
    return found
