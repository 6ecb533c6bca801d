"""A small file of captions to review, and ways to open it.

Test files import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import csv
import io
from contextlib import contextmanager

import pytest
from browsing import (
    MARKUP,
)
from conftest import make, square_photo, summary
from serving import HOSTS, served

from captioner.formats.review import Decision
from captioner.server.review.progress import Review
from captioner.server.review.routes import application

KEY = {"X-Review-Key": "key", "Content-Type": "application/json"}
REJECTED, UNDECIDED = Decision(rejected=True), Decision()
# In the order of review: b, =c, a, bad.
SHEET = [
    ["image", "caption", "log_prob", "error", "caption_2", "caption_3"],
    ["a.png", "a red square", "-1.5", "", "a square", "red"],
    ["bad.png", "", "", "bad.png: not an image in a known format", "", ""],
    ["b.png", "blue", "-4.0", "", "a blue café", MARKUP],
    ["'=c.png", "'-1 green square on grey", "-6.0", "", "", ""],
]


def as_csv(rows, encoding="utf-8-sig", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


@pytest.fixture
def sheet(tmp_path):
    photos = {"a.png": "red", "b.png": "blue", "=c.png": "green"}
    made = {name: square_photo(colour, 0) for name, colour in photos.items()}
    return make(tmp_path / "set", made | {"bad.png": "secret", "c.csv": as_csv(SHEET)}) / "c.csv"


def opened(sheet, images=None):
    return Review(sheet, images)


def kept(sheet):
    """What `train` reads in the result."""
    found = summary(sheet.parent.resolve(), "c.reviewed.csv").values()
    return {name: captions for split in found for name, *captions in split}


def decisions(review):
    return [review.decision(i) for i in range(len(review.rows))]


@contextmanager
def reviewing(sheet, hosts=HOSTS):
    with served(application(opened(sheet), hosts, "key")) as port:
        yield port
