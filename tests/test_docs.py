"""The manual's quick examples, as written: those that need only the sample photos."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT, SAMPLES

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    found
    for page in PAGES
    for found in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
]
COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for language, block in BLOCKS
    for line in block.splitlines()
    if language == "sh" and line.startswith(("captioner caption data/samples", "captioner fetch"))
]
PROGRAMS = [block for language, block in BLOCKS if language == "python" and "data/samples" in block]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("call", COMMANDS, ids=" ".join)
def test_a_command_succeeds_and_writes_what_it_names(cli, clone, call, tmp_path):
    assert cli(*call)[0] == 0
    assert all((tmp_path / part).exists() for part in call if part.startswith("out"))


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_runs_and_saves_its_figures(clone, program, tmp_path):
    exec(program, {})
    assert all((tmp_path / name).exists() for name in re.findall(r'savefig\("(.*?)"', program))


def test_the_examples_were_found():
    assert len(COMMANDS) > 5 and len(PROGRAMS) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
