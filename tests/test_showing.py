"""Grounding, boxes and regions in what `captioner caption` writes."""

import json

import numpy as np
import pytest
from conftest import make, square_photo
from made_up import BOX, REGION, dragon

from captioner import Caption
from captioner.outputs.records import RowFormat
from captioner.server import schema


@pytest.fixture
def call(toy_run, tmp_path):
    photo = make(tmp_path, {"a.png": square_photo("red", 0)}) / "a.png"
    return ["caption", photo, "--checkpoint", toy_run]


@pytest.mark.parametrize("maps", [False, True])
def test_json_gives_each_word_its_box_and_on_request_its_grounding(maps):
    result = dragon(region=REGION, alternatives=[dragon()])
    line = RowFormat(top=2, maps=maps, sentence=False).json("a.png", result)
    schema.Captioned.model_validate_json(line, strict=True, extra="forbid")
    record = json.loads(line)
    words = record["words"]
    assert (record["region"], record["alternatives"][0]["words"]) == ([*REGION], words)
    assert [word["box"] for word in words] == [None, [*BOX], [*BOX], None, None]
    assert [word.get("absent") for word in words] == [None, None, None, True, None]
    grounding = [word["grounding"] for word in words if "grounding" in word]
    assert np.allclose(grounding, result.grounding) if maps else not grounding


def test_text_and_csv_compute_no_grounding(cli, call, tmp_path, monkeypatch):
    for name in ("grounding", "boxes", "absent"):
        monkeypatch.setattr(Caption, name, property(lambda _: pytest.fail("it was computed")))
    assert cli(*call, "--top", 2)[0] == cli(*call, "--output", tmp_path / "a.csv")[0] == 0


def test_the_flags_reach_the_overlay_and_the_page(cli, call, tmp_path):
    call += ["--overlay", tmp_path, "--overlay-format", "svg", "--html", tmp_path / "a.html"]
    call += ["--map-style", "heatmap"]
    assert cli(*call, "--show", "attention", "--draw-boxes", "--region", "0,0,0.5,0.5")[0] == 0
    svg, page = ((tmp_path / name).read_text() for name in ("a.svg", "a.html"))
    assert "Attention: where" in svg and "dashed region" in svg and ">most<" in svg
    assert '{"show":"attention","boxes":true,"style":"heatmap",' in page
    assert '"region":[0.0,0.0,0.5,0.5]' in page
    assert cli(*call[:-4], "--overlay-layout", "summary")[0] == 0
    assert (tmp_path / "a.svg").read_text().count("<image") == 1


def test_a_job_resumes_only_with_its_own_region(cli, call, tmp_path):
    call += ["--resume", "--output"]
    half, whole = [*call, tmp_path / "half.csv"], [*call, tmp_path / "whole.csv"]
    assert cli(*half, "--region", "0,0,0.5,1")[0] == cli(*half, "--region", "0,0,.5,1.0")[0] == 0
    assert cli(*whole)[0] == 0
    for changed in (half, [*half, "--region", "0,0,1,1"], [*whole, "--region", "0,0,1,1"]):
        status, _, (error,) = cli(*changed)
        assert (status, "cannot resume: region was" in error) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--region 0,0,1", "region"),
        ("--region 0,0,1,1 --text dog", "takes no --region"),
        ("--show attention", "--show goes with --overlay"),
        ("--show both --overlay out", "grounding"),
        ("--map-style heatmap", "--map-style goes with --overlay"),
        ("--overlay-layout summary --html a.html", "--overlay-layout goes with --overlay"),
        ("--overlay out --overlay-layout summary --map-style heatmap", "cannot be a heatmap"),
        ("--draw-boxes --json", "--draw-boxes goes with --overlay"),
    ],
)
def test_a_mistake_gets_one_line(cli, flags, message):
    status, out, (error,) = cli("caption", "a.jpg", *flags.split())
    assert (status, out, message in error) == (2, [], True)
