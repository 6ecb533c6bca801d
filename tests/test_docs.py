"""The manual's quick examples, as written: those that need only the sample photos."""

import csv
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from conftest import ROOT, SAMPLES
from PIL import Image

from captioner import Captioner

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[cd]*/README.md")])
BLOCKS = [
    block
    for page in PAGES
    for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
]
COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for language, block in BLOCKS
    for line in block.splitlines()
    if language == "sh" and line.startswith(("captioner caption data/samples", "captioner fetch"))
]
PYTHON = [block for language, block in BLOCKS if language == "python" and "data/samples" in block]
PROGRAMS = [program for program in PYTHON if "register_head" not in program]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("call", COMMANDS, ids=" ".join)
def test_a_command_does_what_it_says(cli, clone, call, tmp_path):
    status, out, _ = cli(*call)
    assert status == 0
    if call[0] == "fetch":
        (line,) = out
        assert Captioner.load(line.removesuffix(" is ready for use offline")).vocabulary
        return
    photos = sorted(Path(call[1]).glob("*.jpg")) if Path(call[1]).is_dir() else [Path(call[1])]
    top = int(call[call.index("--top") + 1]) if "--top" in call else 1
    rows = [line.split("\t") for line in out]
    if "--output" in call:
        rows = [*csv.reader(Path(call[call.index("--output") + 1]).read_text().splitlines())][1:]
        rows = [[row[0], text] for row in rows for text in (row[1], *row[4:])]
    assert [row[0] for row in rows] == [str(photo) for photo in photos for _ in range(top)]
    assert all(len(row[1].split()) > 3 for row in rows)
    for flag, path in pairwise(call):
        if flag in ("--overlay", "--animate"):
            assert sorted(file.stem for file in Path(path).iterdir()) == [p.stem for p in photos]
        if flag == "--html":
            assert rows[0][1] in Path(path).read_text("utf-8")


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_runs_and_saves_its_figures(clone, program, tmp_path):
    exec(program, {})
    assert all((tmp_path / name).exists() for name in re.findall(r'savefig\("(.*?)"', program))


def test_the_tutorial_is_short_and_its_head_learns(clone, toy_data, tables, tmp_path):
    (program,) = {*PYTHON} - {*PROGRAMS}
    assert len(program.splitlines()) < 40
    shutil.copytree(toy_data, tmp_path / "data/flickr8k")
    exec(program, scope := {})
    head = scope["model"].decoder.attention
    assert (type(head), head.sharpness.item() != 5) == (scope["Cosine"], True)
    assert scope["scores"]["bleu1"] > 70
    assert Image.open("cosine.png").width > 500


def test_the_examples_were_found():
    assert len(COMMANDS) > 5 and len(PROGRAMS) > 2 and len(PYTHON) == len(PROGRAMS) + 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
