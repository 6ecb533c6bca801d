"""What the tests of the pages share: a browser, and a server with no model.

Test files import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import io
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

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
from captioner.words.splitting import split_words

PATIENCE = 120  # seconds
MARKUP = "</script><!--<img src=x onerror=alert(1)>$data"
SPECK = Image.new("RGB", (8, 8))
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
MAX_BYTES = 100_000

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML or an address. A script's error, or a request to anywhere else, fails the test."""
    tabs, trouble = [], []

    def open_tab(content, **device):
        url = content if content.startswith("http") else saved(tmp_path, content)
        tab = browser.new_page(reduced_motion="reduce", permissions=["clipboard-read"], **device)
        tabs.append(tab)
        tab.set_default_timeout(1000 * PATIENCE)
        tab.on("request", lambda r: r.url.startswith((url, "data:")) or trouble.append(r.url))
        tab.on("console", lambda m: "Content Security" in m.text and trouble.append(m.text))
        tab.on("pageerror", lambda error: trouble.append(error))
        tab.goto(url)
        return tab

    yield open_tab
    for tab in tabs:
        tab.close()
    assert trouble == [], trouble


class StandIn(BaseHTTPRequestHandler):
    """Serves the live page. A photo's caption is "a", the model's name and the file's name."""

    def do_GET(self):
        self.answer(200, live_page(["soft", "hard", "best"], MAX_BYTES))

    def do_POST(self):
        photo = self.rfile.read(int(self.headers["Content-Length"]))
        query = parse_qs(urlsplit(self.path).query)
        self.server.queries.append(query)
        (name,), (text,) = query["name"], query.get("text", [None])
        words = split_words(text or f"a {query['checkpoint'][0]} {name.split('.')[0]}")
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


@pytest.fixture
def stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.queries, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def viewer_entry(result, name, *options, **more):
    return photo_entry(name, result.image, result, *options, **more)


def page_of(*results):
    return page([viewer_entry(result, f"{i}.jpg") for i, result in enumerate(results)])


def saved(folder, html):
    return (make(folder, {"page.html": html}) / "page.html").as_uri()


def png(photo, **options):
    file = io.BytesIO()
    photo.save(file, "PNG", **options)
    return file.getvalue()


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


def clipboard(tab):
    return tab.evaluate("navigator.clipboard.readText()")


def downloaded(tab, trigger):
    """The name and the bytes of the file that a click saves."""
    with tab.expect_download() as started:
        trigger.click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def serious_faults(tab):
    """What axe-core finds, in the light theme and then of the dark theme's colours."""
    found = []
    for theme, rules in [("light", {}), ("dark", {"runOnly": ["color-contrast"]})]:
        tab.emulate_media(color_scheme=theme)
        report = Axe().run(tab, options={"resultTypes": ["violations"]} | rules).response
        serious = [v for v in report["violations"] if v["impact"] in ("serious", "critical")]
        found += [(theme, v["id"], node["html"]) for v in serious for node in v["nodes"]]
    return found
