"""Long jobs: their files, and what a kill or a full disk does to them."""

import csv
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest
import torch
from conftest import ROOT, make, square_photo
from safetensors.torch import load_file

from captioner.cli import main
from captioner.training.run import Run


def start(*args):
    call = [sys.executable, "-m", "captioner", *map(str, args)]
    return subprocess.Popen(call, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def main_without_curves(call):
    with mock.patch.object(Run, "draw"):
        main(call)


def kill_once_it_writes(call, file, delay):
    def version():
        return file.stat().st_mtime_ns if file.exists() else None

    forks = multiprocessing.get_context("forkserver")  # which spares each process its imports
    forks.set_forkserver_preload(
        ["torchvision", "captioner.training.train", "pytest", "hypothesis"]
    )
    before, process = version(), forks.Process(target=main_without_curves, args=[[*map(str, call)]])
    process.start()
    while version() == before and process.is_alive():
        time.sleep(0.002)
    time.sleep(delay)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "it ended before it could be killed"


def test_training_killed_three_times_ends_with_the_same_weights(cli, toy_call, tmp_path):
    call = [*toy_call, "--attention", "hard", "--epochs", 8, "--resume", "--out"]
    cli(*call, tmp_path / "whole")
    rng, killed = random.Random(0), tmp_path / "killed"
    for _ in range(3):
        kill_once_it_writes([*call, killed], killed / "state.safetensors", rng.uniform(0, 0.3))
    assert cli(*call, killed)[0] == 0
    for name in ("best.safetensors", "state.safetensors"):
        expected = load_file(tmp_path / "whole" / name)
        torch.testing.assert_close(load_file(killed / name), expected, rtol=0, atol=0)


def test_captioning_killed_three_times_gives_the_same_rows(cli, toy_run, toy_data, tmp_path):
    call = ["caption", "gone.jpg", *[toy_data] * 6, "--checkpoint", toy_run, "--resume", "--output"]
    cli(*call, tmp_path / "whole.csv")
    rng, killed = random.Random(0), tmp_path / "killed.csv"
    for _ in range(3):
        kill_once_it_writes([*call, killed], killed, rng.uniform(0, 0.1))
        with killed.open("a") as file:
            file.write('half a row,"')
    assert cli(*call, killed)[0] == 1  # it tries gone.jpg again
    assert killed.read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_full_disk_gets_one_line_and_the_job_resumes(
    cli, toy_run, toy_data, tmp_path, monkeypatch
):
    call = ["caption", toy_data, "--checkpoint", toy_run, "--resume", "--output"]
    cli(*call, tmp_path / "whole.jsonl")
    room = iter(range(7))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, (error,) = cli(*call, tmp_path / "cut.jsonl")
    assert (status, "cut.jsonl" in error, "No space" in error) == (1, True, True)
    assert cli(*call, tmp_path / "cut.jsonl")[0] == 0
    assert (tmp_path / "cut.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


def test_an_output_is_neither_replaced_unasked_nor_resumed_as_another(
    cli, toy_run, toy_data, tmp_path
):
    first, second, out = toy_data / "Images/0.png", toy_data / "Images/1.png", tmp_path / "o.jsonl"
    call = ["caption", "--checkpoint", toy_run, "--output", out]
    cli(*call, first)
    before = out.read_text()
    for more, message in [
        ([second], "already exists"),
        ([second, "--resume"], "photos are not those"),
        ([first, "--resume", "--beam-size", 1], "beam_size was None, is now 1"),
    ]:
        status, _, (error,) = cli(*call, *more)
        assert (status, message in error, out.read_text()) == (2, True, before)
    assert cli(*call, second, "--overwrite")[0] == 0
    assert json.loads(out.read_text())["image"] == str(second)


def test_csv_cells_stay_text(cli, toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, {"=SUM(1,2).png": square_photo("red", 0)}))
    cli(
        "caption",
        "=SUM(1,2).png",
        "@gone",
        "--checkpoint",
        toy_run,
        "--output",
        "o.csv",
        "--top",
        2,
    )
    with open("o.csv", encoding="utf-8-sig", newline="") as file:
        good, bad = csv.DictReader(file)
    assert (good["image"], bad["image"], bad["error"][:6]) == ("'=SUM(1,2).png", "'@gone", "'@gone")
    assert float(good["log_prob"]) < 0 and "red" in good["caption"]
    assert (good["caption_2"] != "", bad["caption_2"]) == (True, "")


def test_new_csv_columns_come_on_request_and_after_the_others(cli, toy_run, tmp_path):
    photo = make(tmp_path, {"a.png": square_photo("red", 0)}) / "a.png"
    call = ["caption", photo, "gone", "--checkpoint", toy_run, "--top", 2, "--output"]
    cli(*call, tmp_path / "a.csv")
    cli(*call, tmp_path / "b.csv", "--confidence", "--keywords", "--max-words", 9)
    plain, (header, good, bad) = (
        [*csv.reader((tmp_path / name).read_text().splitlines())] for name in ("a.csv", "b.csv")
    )
    assert [cells[:5] for cells in (header, good, bad)] == plain
    assert (header[5:], bad[5:]) == (["confidence", "keywords", "truncated"], [""] * 3)
    assert (0 < float(good[5]) < 1, "red" in good[6].split(", "), good[7]) == (True, True, "false")


def test_sidecars_replace_nothing_unasked(cli, toy_run, tmp_path):
    red, blue = square_photo("red", 0), square_photo("blue", 0)
    make(tmp_path, {"a.bmp": red, "a.png": blue, "b.png": blue, "b.txt": "mine"})
    call = ["caption", tmp_path, "--checkpoint", toy_run, "--sidecar", "--sentence"]
    status, _, errors = cli(*call)
    assert (status, len(errors), (tmp_path / "b.txt").read_text()) == (1, 2, "mine")
    cli(*call, "--overwrite")
    for name, colour in (("a.txt", "red"), ("b.txt", "blue")):
        text = (tmp_path / name).read_text()
        assert text.startswith(f"A big {colour} square") and text.endswith(".\n")


@pytest.mark.skipif(os.name == "nt", reason="POSIX pipes and signals")
@pytest.mark.parametrize(("stop", "status"), [("close the pipe", 141), ("terminate", 130)])
def test_a_closed_pipe_and_sigterm_end_quietly(toy_run, toy_data, stop, status):
    with start("caption", *[toy_data] * 50, "--checkpoint", toy_run) as process:
        process.stdout.readline()
        if stop == "terminate":
            process.terminate()
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def rows_of(path):
    text = path.read_text("utf-8-sig").splitlines()
    rows = csv.DictReader(text) if path.suffix == ".csv" else map(json.loads, text)
    return {os.path.basename(row["image"]): row for row in rows}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_resuming_renews_replaced_and_repaired_photos_and_keeps_edits(cli, toy_run, tmp_path, kind):
    red, blue, out = square_photo("red", 0), square_photo("blue", 0), tmp_path / f"o.{kind}"
    make(tmp_path, {"a.bmp": red, "b.bmp": "broken", "c.bmp": square_photo("green", 0)})
    call = ["caption", tmp_path, "--checkpoint", toy_run, "--output", out, "--resume", "--sidecar"]
    assert cli(*call)[0] == 1
    text = out.read_text().replace(rows_of(out)["c.bmp"]["caption"], "my own")
    added = (
        text.replace("\n", ",note\n") if kind == "csv" else text.replace("}\n", ',"note":"note"}\n')
    )
    out.write_text(added)
    before = (tmp_path / "a.bmp").stat()
    make(tmp_path, {"a.bmp": blue, "b.bmp": red, "c.bmp": blue})
    os.utime(tmp_path / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))  # and as large
    status, _, (warning,) = cli(*call)
    a, b, c = rows_of(out).values()
    assert (status, "c.bmp: has changed" in warning, c["caption"]) == (0, True, "my own")
    assert "blue" in a["caption"] and "red" in b["caption"] and not b.get("error")
    assert (a["note"], (tmp_path / "a.txt").read_text()) == ("note", a["caption"] + "\n")


def test_files_that_are_asked_for_late_are_written_for_every_row(cli, toy_run, tmp_path):
    make(tmp_path, {"a.png": square_photo("red", 0), "b.png": square_photo("blue", 0)})
    out = tmp_path / "o.csv"
    call = ["caption", tmp_path, "--checkpoint", toy_run, "--output", out, "--resume"]
    cli(*call)
    out.write_text(edited := out.read_text().replace(rows_of(out)["a.png"]["caption"], "my own"))
    assert (cli(*call, "--sidecar", "--xmp")[0], out.read_text()) == (0, edited)
    for name, row in rows_of(out).items():
        assert (tmp_path / name).with_suffix(".txt").read_text() == row["caption"] + "\n"
        assert f">{row['caption']}<" in (tmp_path / f"{name}.xmp").read_text()
    make(tmp_path, {"b.txt": "mine since"})
    assert cli(*call, "--sidecar", "--xmp") == (0, [], [])


def test_a_folder_run_leaves_out_its_own_pictures(cli, toy_run, tmp_path):
    make(tmp_path, {"a.jpg": square_photo("red", 0)})
    call = ["caption", tmp_path, "--checkpoint", toy_run]
    _, first, _ = cli(*call, "--overlay", tmp_path, "--animate", tmp_path / "gifs")
    assert {"a.png", "a.gif"} <= {path.name for path in tmp_path.rglob("*")}
    assert cli(*call)[1] == first


def test_a_pattern_that_no_shell_has_expanded_is_expanded(cli, toy_run, tmp_path):
    names = ["2020 [old]/a.jpg", "2020 [old]/b.jpg", "2020 [old]/c.png"]
    make(tmp_path, dict.fromkeys(names, square_photo("red", 0)))
    patterns = tmp_path / "2020 [old]/*.jpg", tmp_path / "*.gif"
    status, lines, (error,) = cli("caption", *patterns, "--checkpoint", toy_run)
    assert [line.split("\t")[0] for line in lines] == [str(tmp_path / name) for name in names[:2]]
    assert (status, "*.gif" in error) == (1, True)
