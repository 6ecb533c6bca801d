"""The pages' main jobs in stock Firefox and WebKit, which only WebDriver can drive."""

import os
import shutil

import pytest
from browsing import PATIENCE, SPECK, caption, lit_cells, page_of, saved
from conftest import make
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from serving import HOSTS, served

from captioner.server.review.progress import Review
from captioner.server.review.routes import application

pytest_plugins = ["browsing"]


def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (program and (driver := shutil.which("geckodriver"))):
        pytest.skip("needs Firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


def webkit():
    if not ((driver := shutil.which("WebKitWebDriver")) and os.environ.get("DISPLAY")):
        pytest.skip("needs WebKitWebDriver on the PATH, and a display")
    return webdriver.WebKitGTK(service=webdriver.WebKitGTKService(driver))


class Window:
    def __init__(self, driver):
        self.driver = driver

    def until(self, condition):
        stale = [StaleElementReferenceException]
        return WebDriverWait(self.driver, PATIENCE, 0.05, stale).until(lambda _: condition())

    def find(self, selector):
        return self.until(lambda: self.driver.find_element("css selector", selector))

    def shows(self, selector, *texts):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        self.until(lambda: self.driver.execute_script(script, selector) == [*texts])

    def in_sight(self, selector):
        script = """const { top, bottom } = arguments[0].getBoundingClientRect();
            return top > -2 && bottom < innerHeight + 2"""
        self.until(lambda: self.driver.execute_script(script, self.find(selector)))

    def shot(self, selector):
        """The window, and a box. WebKit's picture of one element of a dialog is black."""
        x, y, width, height = map(self.find(selector).rect.get, ("x", "y", "width", "height"))
        return self.driver.get_screenshot_as_png(), (x, y, x + width, y + height)

    def reload(self):
        """As a user does. WebDriver's own reload is a hard one, which drops the history's state."""
        self.driver.execute_script("document.body.id = 'old'; location.reload()")
        self.find("body:not(#old) #controls:not([inert])")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()


@pytest.fixture(scope="module", params=[firefox, webkit])
def window(request):
    with request.param() as driver:
        driver.set_window_size(1100, 800)
        yield Window(driver)


def test_a_gallery_lights_copies_searches_and_keeps_its_place(window, tmp_path):
    others = [caption(SPECK, ["a", "dogfish"])] * 99
    window.driver.get(saved(tmp_path, page_of(caption(), *others)))
    window.find(".tile").click()
    window.find(".play").click()
    window.press(Keys.RIGHT, Keys.RIGHT)
    window.shows(".word[aria-pressed=true]", "dog")
    window.until(lambda: lit_cells(*window.shot(".photo")) == [[1, 3]])
    window.press(Keys.ESCAPE)
    window.shows(".word[aria-pressed=true]")
    window.find(".copy").click()
    window.find("#previous").click()
    window.reload()
    window.shows(".card h2", "99.jpg")
    window.driver.back()
    window.shows(".card h2")
    window.in_sight(".tile:nth-child(100)")
    window.reload()
    window.in_sight(".tile:nth-child(100)")
    window.find("#search").send_keys(Keys.CONTROL, "v")
    window.shows(".tile .name", "0.jpg")


def test_the_live_page_captions_keeps_and_steers(window, stand_in, tmp_path):
    make(tmp_path, {"dog.png": SPECK, "notes.png": "text"})
    window.driver.get(stand_in.url)
    window.find("#sample").click()
    window.shows(".words", "a soft sample", "a hard sample")
    window.find("#caption").send_keys(", all mine!", Keys.ENTER)
    mine = ["a soft sample, all mine!"] * 2
    window.shows(".words", *mine)
    window.find("#file").send_keys(f"{tmp_path / 'notes.png'}\n{tmp_path / 'dog.png'}")
    window.shows(".words", "a soft dog", "a hard dog")
    assert window.find("#refused").text.startswith("notes.png: not an image")
    window.find("#steering summary").click()
    window.find("[name=include]").send_keys("Biscuit, ball", Keys.ENTER)
    window.until(lambda: stand_in.queries[-1].get("include") == ["Biscuit, ball"])
    window.driver.refresh()
    window.find("[role=option]").click()
    window.shows(".words", *mine)


def test_a_review_takes_typing_accepts_and_undoes(window, tmp_path):
    rows = "image,caption\na.png,one\nb.png,two\n"
    make(tmp_path, {"a.png": SPECK, "b.png": SPECK, "c.csv": rows})
    with served(application(Review(tmp_path / "c.csv", None), HOSTS, "key")) as port:
        window.driver.get(f"http://127.0.0.1:{port}/")
        window.shows("#position", "1 of 2")
        window.press("a red car", Keys.ENTER)
        window.shows("#rows .text", "a red car", "two")
        window.shows("#name", "b.png")
        window.find("#undo").click()
        window.shows("#marks", "unsaved")
        assert window.find("#caption").get_property("value") == "a red car"
