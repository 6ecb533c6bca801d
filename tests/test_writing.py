"""`--read-text`: reading pictures that are drawn here, choosing a quote, and showing it."""

import copy
import json
import os
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
from conftest import SAMPLES, square_photo
from PIL import Image, ImageDraw, ImageFont
from serving import HOSTS, fetch, served

from captioner import Captioner
from captioner.errors import UsageError
from captioner.inference import captioning, writing
from captioner.inference.quoting import choose, quoted, wording
from captioner.inference.writing import Line, load_page, read
from captioner.onnx.cache import threads
from captioner.photos.regions import Box
from captioner.search.steering import Steering
from captioner.server import schema, service
from captioner.visual.entries import photo_entry
from captioner.visual.scene import Scene, View
from captioner.words.english import ENGLISH
from captioner.words.language import UNKNOWN_LANGUAGE

HOSTILE = 'Tom & "Jo" </script> $x^$'


def line(text, left=0.2, top=0.4, size=0.1, confidence=0.99, slant=0.0):
    right = min(1, left + 0.5 * size * len(text))
    return Line(text, Box(left, top, right, top + size), confidence, size, slant)


def column(*texts, top=0.3, size=0.03, step=0.08):
    return [line(text, 0.05, top + i * step, size) for i, text in enumerate(texts)]


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run)


@pytest.fixture
def sign(monkeypatch, tmp_path):
    """A photo, in which the reader is made to find awkward characters."""
    monkeypatch.setattr(captioning, "read", lambda page: [line(HOSTILE, 0.1, size=0.06)])
    square_photo("red", 0).save(tmp_path / "sign.png")
    return tmp_path / "sign.png"


def test_drawn_words_are_read_where_they_are_with_no_network_and_no_noise(capfd, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    picture, font = Image.new("RGB", (320, 200), "navy"), ImageFont.load_default(44)
    draw, drawn = ImageDraw.Draw(picture), {"Harbour": (70, 40), "Books 24": (60, 95)}
    for text, corner in drawn.items():
        draw.text(corner, text, "white", font)
    lines = read(load_page(picture))
    assert wording(choose(lines, "photo")) == "Harbour Books 24"
    for found, (text, corner) in zip(lines, drawn.items(), strict=True):
        box = np.divide(draw.textbbox(corner, text, font), 2 * picture.size)
        assert found.text == text and found.box == pytest.approx(box, abs=0.06)
    assert capfd.readouterr() == ("", "")
    for network in writing._networks():
        assert network.session.session.get_session_options().intra_op_num_threads == threads()


def test_nothing_is_quoted_from_a_cat():
    assert choose(read(load_page(SAMPLES / "cat.jpg").reduce(2)), "photo") == []


@pytest.mark.parametrize("size", [(1, 1), (5000, 2), (2, 5000)])
def test_a_picture_of_any_shape_can_be_read(size):
    assert read(load_page(Image.new("RGB", size))) == []


BODY = column("Name", "Location", "Size on disk", "Cancel")


@pytest.mark.parametrize(
    ("kind", "lines", "quote"),
    [
        ("photo", [line("NO", top=0.3), line("PARKING")], "NO PARKING"),
        ("photo", [line("WAY", 0.38, 0.39), line("ONE")], "ONE WAY"),
        ("photo", [line("SELF-", top=0.3), line("SERVICE")], "SELF-SERVICE"),
        ("photo", [line("Bakery"), line("since 1950", top=0.5, size=0.04)], "Bakery"),
        ("photo", [line("Bakery", size=0.11), line("Florist", top=0.7)], "Bakery"),
        (None, [line("出口")], "出口"),
        ("logo", [line("Acme", top=0.88)], "Acme"),
        ("logo", [line("Acme.com")], "Acme.com"),
        ("screenshot", column("Options", "General", "Tools", top=0.01, step=0.03), "Options"),
        ("screenshot", column("Save your", "changes?", top=0.01, step=0.03), "Save your changes?"),
        ("photo", [line("wards", left=0)], ""),
        ("screenshot", [line("Properties", top=0.01, size=0.03), *BODY], "Properties"),
        ("screenshot", [line("Welcome", top=0.2, size=0.05), *BODY], "Welcome"),
        ("photo", [line("NO", top=0.3, confidence=0.7), line("PARKING")], ""),
        ("photo", [line("Bakery", size=0.02)], ""),
        ("photo", [line("Bakery", slant=45)], ""),
        ("photo", [line("Jane Doe", 0.7, 0.92, 0.06)], ""),
        ("photo", column(*["many words in a long notice"] * 5, size=0.05, step=0.05), ""),
        ("screenshot", [line("File Edit View", top=0.01, size=0.03), *BODY], ""),
        ("diagram", column("Cortex", "Stem", "Lobe", top=0.05), ""),
    ],
)
def test_the_prominent_lines_are_chosen(kind, lines, quote):
    assert wording(choose(lines, kind)) == quote


@pytest.mark.parametrize(
    "text",
    ["© Jane Doe", "Photo by Jane", "shutterstock", "example.com", "@jane", "II", "口", "10:45",
     "2009/07/14", "SEP 9 2004", "07/14/2009 10:45 PM", "2009年7月14日"],
)  # fmt: skip
def test_a_watermark_a_date_or_a_scrap_is_not_quoted_however_large(text):
    assert choose([line(text)], "photo") == []


@pytest.mark.parametrize(
    ("caption", "lead"),
    [
        ("a logo of a bird", "with the text"),
        ("a red stop sign", "that reads"),
        ("a logo with blue letters", "that read"),
        ("a dialog with two buttons", "and the text"),
        ("a dialog with a list and a slider", "as well as the text"),
    ],
)
def test_the_words_before_a_quote_suit_the_caption(caption, lead):
    assert " ".join(ENGLISH.before_a_quote(caption.split())) == lead


def test_a_quote_adds_words_and_maps_and_changes_nothing_else(model, sign):
    plain, result = (model.caption(sign, top=2, read_text=wanted) for wanted in (False, True))
    assert plain.writing is None and [found.text for found in result.writing] == [HOSTILE]
    for before, after in [(plain, result), (*plain.alternatives, *result.alternatives)]:
        assert after.text == f"{before.text} with the text “{HOSTILE}”"
        for name in ("probabilities", "attention", "grounding", "boxes", "absent", "unknown"):
            values = getattr(after, name)
            assert len(values) == len(after.words)
            np.testing.assert_equal(values[: len(before.words)], getattr(before, name))
        assert len(after.gates) == len(after.words) * bool(before.gates)
        assert (after.confidence, after.keywords) == (before.confidence, before.keywords)
        assert after.grounding.sum((1, 2)) == pytest.approx(1, abs=1e-4)
    assert copy.deepcopy(result).boxes[-1] == pytest.approx(result.writing[0].box)
    (beam, _) = photo_entry("sign", sign, result)["beams"]
    assert [piece.strip() for piece in beam["pieces"]] == result.words
    scene = Scene.of(result, View(boxes=True))
    assert scene.title == result.text and f"“{HOSTILE}”" in [thing.name for thing in scene.things]


def test_another_language_gets_no_english(model, sign):
    plain = replace(model.caption(sign), _language=UNKNOWN_LANGUAGE)
    assert quoted(plain, [line("Zum Löwen")], Steering()).text == f"{plain.text} (“Zum Löwen”)"


@pytest.mark.parametrize("demand", [{"max_words": 8}, {"exclude": "tom"}])
def test_a_quote_gives_way_to_the_users_demands(model, sign, demand):
    result = model.caption(sign, read_text=True, **demand)
    assert result.writing and result.text == model.caption(sign, **demand).text


def test_only_a_region_is_read_and_its_boxes_are_in_the_whole_photo(model, sign):
    assert load_page(sign, Box(0.1, 0.1, 0.4, 0.4)).getcolors() == [(256 * 256, (255, 0, 0))]
    result = model.caption(sign, region=(0.5, 0, 1, 0.5), read_text=True)
    assert result.writing[0].box == result.boxes[-1] == pytest.approx((0.55, 0.2, 0.925, 0.23))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_pipe_is_opened_once(model, sign, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[sign.read_bytes()], daemon=True).start()
    assert HOSTILE in model.caption(pipe, read_text=True).text


def test_the_command_sends_the_quote_to_every_output(cli, toy_run, sign, tmp_path):
    page, rows = tmp_path / "page.html", tmp_path / "rows.jsonl"
    call = ["caption", sign, "--checkpoint", toy_run, "--output", rows]
    assert cli(*call, "--read-text", "--sidecar", "--html", page)[0] == 0
    row = json.loads(rows.read_text())
    assert row["writing"] == [{"text": HOSTILE, "box": [0.1, 0.4, 0.85, 0.46], "confidence": 0.99}]
    assert row["caption"].endswith(f"“{HOSTILE}”")
    assert sign.with_suffix(".txt").read_text("utf-8").strip() == row["caption"]
    assert "</script> $x" not in page.read_text("utf-8") and "$x^$" in page.read_text("utf-8")
    status, _, (error,) = cli(*call, "--resume")
    assert status == 2 and "read_text was True" in error


def test_the_server_reads_on_request(model, sign):
    with served(service.application({"toy": model}, HOSTS)) as port:
        plain, reading, refused = (
            fetch(port, "POST", f"/caption?{query}", sign.read_bytes())
            for query in ("", "read_text=true", "read_text=true&text=a+square")
        )
    assert "writing" not in json.loads(plain.text) and refused.status == 400
    row = schema.Captioned.model_validate_json(reading.text)
    assert HOSTILE in row.caption and row.writing[0].text == HOSTILE


def test_without_the_extra_one_line_says_what_to_install(model, sign, monkeypatch):
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    assert not writing.can_read_text()
    with pytest.raises(UsageError, match=r'pip install "\.\[ocr\]"'):
        model.caption_many([sign], read_text=True)


@pytest.mark.parametrize("text", ["src/app/main.c", "expect(total).toBe(2)", "MAX_SIZE = 3"])
def test_a_screenshots_code_is_not_quoted(text):
    assert choose([line(text, size=0.03)], "screenshot") == []
    assert wording(choose([line("notes.txt (read only)")], "screenshot")) == "notes.txt (read only)"
