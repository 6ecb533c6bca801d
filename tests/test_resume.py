"""Resuming a job whose output was torn by a kill, or edited by its user."""

import csv
import io
import json
import random

import pytest

from captioner.errors import CaptionerError, UsageError
from captioner.formats.paths import BEST
from captioner.outputs.jobs import Job, Outcome
from captioner.outputs.records import RowFormat

FORMAT = RowFormat(top=2, maps=False, sentence=False)
IMAGES = [
    "a.jpg",
    "a.jpg.png",
    "=b, c.jpg",
    'd "é".jpg',
    "e\n\x1b.jpg",
    "a.jpg",
    "f\udcff",
    "g.jpg",
]


def row(kind, image, text="ours"):
    return (FORMAT.csv if kind == "csv" else FORMAT.json)(image, CaptionerError(text))


def run(path, batches=9, settings=None):
    """As the command does, with two photos a batch."""
    kind = path.suffix[1:]
    job = Job(path, IMAGES, settings or {}, FORMAT.csv_header() * (kind == "csv"))
    with job.claimed(resume=True, overwrite=False):
        for first in range(job.done, len(IMAGES), 2)[:batches]:
            job.append([Outcome(image, row(kind, image)) for image in IMAGES[first : first + 2]])
    return path.read_bytes()


def parsed(kind, data):
    """By the standard library's strict readers."""
    text = data.decode("utf-8-sig")
    if kind == "csv":
        rows = [*csv.DictReader(io.StringIO(text, newline=""), strict=True)]
        assert all(None not in cells and None not in cells.values() for cells in rows)
    else:
        rows = [json.loads(line) for line in text.splitlines() if line.strip()]
    return [(cells["image"], cells["error"]) for cells in rows]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_kill_at_any_byte_of_a_batch_loses_and_doubles_nothing(tmp_path, kind):
    whole, path = run(tmp_path / f"whole.{kind}"), tmp_path / f"job.{kind}"
    size, note = len(run(path, 1)), tmp_path / f".job.{kind}.job"
    saved = note.read_bytes()
    for end in range(size, whole.index(b"e\\n") + 9):
        path.write_bytes(whole[:end])
        note.write_bytes(saved)
        assert run(path) == whole


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("seed", range(60))
def test_edits_are_kept_or_the_file_is_refused_and_unchanged(tmp_path, kind, seed):
    rng, path = random.Random(seed), tmp_path / f"job.{kind}"
    expected = [image for image, _ in parsed(kind, run(tmp_path / f"whole.{kind}"))]
    done = 2 * rng.randint(1, 3)
    run(path, done // 2)
    rows = [(image, rng.choice(["ours", "", 'my "own", longer\ttext'])) for image in IMAGES[:done]]
    rows += [(name, "added") for name in ("new.jpg", "g.jpg") if rng.random() < 0.3]
    rng.shuffle(rows)
    lossy = rng.choice([None, None, None, "delete", "cut"])
    lines = [row(kind, image, text) for image, text in rows[lossy == "delete" :]]
    text = FORMAT.csv_header()[rng.random() < 0.5 :] * (kind == "csv") + "".join(lines)
    text = text.replace("\r\n", rng.choice(["\r\n", "\n"]))
    text = rng.choice([text, text.rstrip(), text + "\n"])
    edited = text.encode(errors="backslashreplace")
    path.write_bytes(before := edited[: rng.randrange(len(edited))] if lossy == "cut" else edited)

    try:
        after = parsed(kind, run(path))
    except UsageError as error:
        assert (bool(lossy), path.read_bytes(), "cannot resume" in str(error)) == (
            True,
            before,
            True,
        )
        return
    assert sorted(image for image, _ in after if image != "new.jpg") == sorted(expected)
    if lossy != "cut":
        assert after[: len(lines)] == parsed(kind, edited)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(",", ";").encode(), "its first line is not image,caption"),
        (lambda text: text.replace("ours", "é")[1:].encode("cp1252"), "line 2 is not UTF-8"),
        (lambda text: text.replace("ours", '"ours', 1).encode(), "quotation mark is not closed"),
    ],
)
def test_a_file_that_our_rows_would_not_fit_is_refused(tmp_path, edit, message):
    path = tmp_path / "job.csv"
    path.write_bytes(edited := edit(run(path, 1).decode()))
    with pytest.raises(UsageError, match=message):
        run(path)
    assert path.read_bytes() == edited


def test_a_note_from_before_a_setting_existed_resumes_only_with_it_off(tmp_path):
    run(tmp_path / "job.jsonl", 1, {"top": 2})
    with pytest.raises(UsageError, match="keywords was None, is now True"):
        run(tmp_path / "job.jsonl", 1, {"top": 2, "keywords": True})
    assert run(tmp_path / "job.jsonl", 1, {"top": 2, "keywords": False}).count(b"\n") == 4


def test_control_characters_are_spelt_out_in_csv():
    assert row("csv", "a\x1b[2J\0\r.jpg", "\t=1") == "a\\x1b[2J\\x00\\r.jpg,,,'\\t=1,\r\n"


@pytest.mark.parametrize(("digest", "goes_on"), [("15fbbcd0109f", True), ("0123456789ab", False)])
def test_a_job_of_an_earlier_best_goes_on_with_the_new_one(
    cli, toy_run, toy_data, tmp_path, monkeypatch, digest, goes_on
):
    monkeypatch.chdir(tmp_path)
    for module in ("formats.paths", "outputs.jobs"):
        monkeypatch.setattr(f"captioner.{module}.bundled", lambda: {"best": toy_run / BEST})
    call = ["caption", "--output", "job.jsonl", "--resume", toy_data / "Images/0.png"]
    assert cli(*call)[0] == 0
    note = json.loads((path := tmp_path / ".job.jsonl.job").read_text())
    path.write_text(json.dumps(note | {"settings": note["settings"] | {"checkpoint": digest}}))
    status, _, (line,) = cli(*call, toy_data / "Images/1.png")
    rows = len((tmp_path / "job.jsonl").read_text().splitlines())
    assert (status, rows, "goes on with the new" in line) == (
        (0, 2, True) if goes_on else (2, 1, False)
    )
