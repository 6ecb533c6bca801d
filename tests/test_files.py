"""Replacing files, under the rules of Windows."""

import os
import shutil
from pathlib import Path

import pytest

from captioner import Captioner, files
from captioner.errors import CaptionerError
from captioner.formats.run_state import RunState


@pytest.fixture
def like_windows(monkeypatch):
    """Fails if a file is replaced while we hold it open or mapped. Lists those replaced.

    Only Linux can tell, so elsewhere the system's own rules hold.
    """
    replaced, replace = [], os.replace

    def strictly(source, target):
        if (process := Path("/proc/self")).exists():
            held = "\n".join(
                [*map(os.path.realpath, process.glob("fd/*")), (process / "maps").read_text()]
            )
            assert not any(os.path.realpath(path) in held for path in (source, target))
        replace(source, target)
        replaced.append(Path(target))

    monkeypatch.setattr(os, "replace", strictly)
    return replaced


def test_a_run_resumes_while_its_model_and_state_are_in_use(
    like_windows, cli, toy_call, toy_run, with_curves, tmp_path
):
    run = shutil.copytree(toy_run, tmp_path / "run")
    best, state = run / "best.safetensors", run / "state.safetensors"
    model, loaded = Captioner.load(best), RunState.load(state)
    with with_curves():
        assert cli(*toy_call, "--resume", "--epochs", 5, "--out", run)[0] == 0
    files.write(best, b"a better epoch")
    assert {best, state, run / "curves.png"} <= set(like_windows)
    assert "red" in model.vocabulary and loaded.progress.epoch < RunState.load(state).progress.epoch


@pytest.mark.parametrize("refusals", [3, 100])
def test_another_programs_hold_is_waited_out_if_it_is_brief(tmp_path, monkeypatch, refusals):
    path, pauses, replace = tmp_path / "notes.txt", [], os.replace
    path.write_text("old")

    def held(source, target):
        if len(pauses) < refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr(files.time, "sleep", pauses.append)
    if refusals == 3:
        files.write(path, "new")
    else:
        with pytest.raises(CaptionerError, match=r"notes\.txt: cannot write it \(Access is denied"):
            files.write(path, "new")
    assert path.read_text() == ("new" if refusals == 3 else "old")
    assert [*tmp_path.iterdir()] == [path] and sum(pauses) <= 5


@pytest.mark.skipif(os.name != "posix", reason="POSIX modes and owners")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_its_owner(tmp_path, mode):
    files.write(path := tmp_path / "page.html", "old")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(mode)
    os.utime(path, (0, 0))
    before = path.stat()
    files.write(path, "new")
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, *before[4:6])
    assert (path.read_text(), after.st_mtime > 0) == ("new", True)
