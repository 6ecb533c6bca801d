"""`captioner serve --review`: reading the file, keeping decisions, and the routes."""

import base64
import csv
import io
import json
import math
import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from browsing import (
    MARKUP,
)
from conftest import ROOT, make, square_photo, summary
from PIL import ExifTags, Image
from reviews import KEY, REJECTED, SHEET, UNDECIDED, as_csv, decisions, kept, opened, reviewing
from serving import fetch

from captioner import CaptionerError, files
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.review import Decision
from captioner.server.review.progress import ConflictError, Review

pytest_plugins = ["reviews"]


def test_rows_come_least_confident_first_with_their_beams_and_errors_last(sheet):
    rows = opened(sheet).rows
    assert [row.name for row in rows] == ["b.png", "=c.png", "a.png", "bad.png"]
    assert [row.confidence for row in rows] == [*map(math.exp, (-4 / 2, -6 / 6, -1.5 / 4)), None]
    assert rows[0].captions == ["blue", "a blue café", MARKUP]
    assert (rows[1].captions, rows[3].captions) == (["-1 green square on grey"], [])
    assert "not an image" in rows[3].error


@pytest.mark.parametrize(
    "resave",
    [
        lambda rows: as_csv(rows, "utf-8", lineterminator="\n", quoting=csv.QUOTE_ALL),
        lambda rows: as_csv(rows, "utf-16", delimiter="\t"),
        lambda rows: as_csv(
            [[*r[:2], r[2].replace(".", ","), *r[3:]] for r in rows], delimiter=";"
        ),
        lambda rows: as_csv([[r[0].lstrip("'"), *r[1:]] for r in rows], "cp1252"),
        lambda rows: as_csv([[*map(str.title, rows[0])], *rows[:0:-1], [""] * 6]),
        lambda rows: as_csv([["notes", *r[1:], r[0], ""] for r in rows]),
        lambda rows: as_csv([["Table 1"], *rows]) + as_csv(rows),
    ],
    ids=["quoted", "utf-16", "semicolons", "windows", "sorted", "columns", "joined"],
)
def test_a_spreadsheet_may_have_saved_the_file_again(sheet, resave):
    before = opened(sheet).rows
    sheet.write_bytes(resave(SHEET))
    assert opened(sheet).rows == before


def test_a_confidence_column_decides_and_rows_without_a_score_follow(sheet):
    rows = [["image", "caption", "log_prob", "confidence", "keywords", "truncated"]]
    rows += [["=c.png", "c", "#NUM!", "", "", ""], ["b.png", "b", "-9", "45%", "x", "false"]]
    sheet.write_bytes(as_csv([*rows, ["a.png", "a", "-1", "2.5E-01", "x", "TRUE"]]))
    found = [(row.captions, row.confidence, row.truncated) for row in opened(sheet).rows]
    assert found == [(["a"], 0.25, True), (["b"], 0.45, False), (["c"], None, False)]


def test_photos_are_found_from_where_the_captioning_ran(sheet, tmp_path, monkeypatch):
    photo, rows = str(sheet.with_name("a.png").resolve()), [SHEET[0], ["set/a.png", "a"]]
    make(tmp_path, {"out/deep/c.csv": as_csv(rows), "c.csv": as_csv([SHEET[0], ["a.png", "a"]])})
    assert opened(tmp_path / "out/deep/c.csv").rows[0].photo == photo  # from a folder above
    with pytest.raises(CaptionerError, match=r"none of its photos, such as a\.png; .* --images"):
        opened(tmp_path / "c.csv")
    monkeypatch.chdir(sheet.parent)
    assert opened(tmp_path / "c.csv").rows[0].photo == photo
    monkeypatch.chdir(ROOT)
    assert opened(tmp_path / "c.csv").rows[0].photo == photo  # as last time
    (tmp_path / "c.csv").write_bytes(as_csv([SHEET[0], ["C:\\shoot\\A.png", "a"]]))
    assert opened(tmp_path / "c.csv", sheet.parent).rows[0].photo == photo


def test_the_result_has_each_photos_final_caption_and_the_file_is_untouched(sheet):
    review, before = opened(sheet), sheet.read_bytes()
    for index, caption in [(0, "first"), (1, '=1 café,\n"two"\0'), (2, "gone"), (0, "final")]:
        review.decide(index, Decision(caption=caption))
    review.decide(2, REJECTED)
    assert kept(sheet) == {"b.png": ["final"], "=c.png": ['\'=1 café, "two"']}
    assert decisions(opened(sheet)) == decisions(review)
    assert review.decision(1).caption == '=1 café, "two"'
    assert sheet.read_bytes() == before


def test_reopening_keeps_the_place_and_what_can_be_undone_even_in_a_new_order(sheet):
    review = opened(sheet)
    review.decide(0, Decision(caption="one"))
    review.decide(0, REJECTED)
    assert opened(sheet).place == 1
    review.go(2)
    sheet.write_bytes(as_csv([*SHEET[:3], ["b.png", "blue", "-0.1"], SHEET[4]]))
    review = opened(sheet)
    assert [review.rows[i].name for i in (review.place, 2)] == ["a.png", "b.png"]
    for before in (Decision(caption="one"), UNDECIDED):
        review.undo()
        assert (review.place, opened(sheet).decision(2)) == (2, before)
    with pytest.raises(CaptionerError, match="nothing to undo"):
        review.undo()


@pytest.mark.parametrize("old", [Decision(caption="old"), REJECTED])
@pytest.mark.parametrize("new", [Decision(caption="new"), REJECTED])
@pytest.mark.parametrize("writes", [0, 1])
def test_a_save_that_stops_halfway_leaves_the_old_decision_or_the_new(sheet, old, new, writes):
    review, write, left = opened(sheet), files.write, iter(range(writes))
    review.decide(0, old)

    def failing(*args):
        if next(left, None) is None:
            raise CaptionerError("the disk is full")
        write(*args)

    try:
        with mock.patch.object(files, "write", failing):
            review.decide(0, new)
        allowed = [new]
    except CaptionerError:
        allowed = [old, new]
    assert review.decision(0) == opened(sheet).decision(0) in allowed


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot flush a folder")
def test_both_files_and_their_folder_are_flushed(sheet):
    review, flushed = opened(sheet), []
    with mock.patch("os.fsync", lambda file: flushed.append(os.fstat(file).st_ino)):
        review.decide(0, Decision(caption="blue"))
    paths = (sheet.with_name("c.reviewed.csv"), sheet.with_name(".c.csv.review"), sheet.parent)
    assert set(flushed) == {path.stat().st_ino for path in paths}
    assert flushed[-1] == sheet.parent.stat().st_ino


def test_edits_to_the_result_and_photos_that_left_the_file_are_kept(sheet):
    review, result = opened(sheet), sheet.with_name("c.reviewed.csv")
    review.decide(0, Decision(caption="bleu"))
    result.write_bytes(result.read_bytes().replace(b"bleu", b"deep blue"))
    review.decide(1, Decision(caption="green"))
    sheet.write_bytes(as_csv(SHEET[:2]))
    opened(sheet).decide(0, Decision(caption="red"))
    assert kept(sheet) == {"b.png": ["deep blue"], "=c.png": ["green"], "a.png": ["red"]}


def test_a_review_goes_on_after_its_folder_has_moved(sheet, tmp_path):
    opened(sheet).decide(0, Decision(caption="blue"))
    moved = shutil.copytree(sheet.parent, tmp_path / "moved") / "c.csv"
    assert (opened(moved).place, kept(moved)) == (1, {"b.png": ["blue"]})


def accept(review, **captions):
    for stem, caption in captions.items():
        (index,) = (i for i, row in enumerate(review.rows) if row.name.endswith(f"{stem}.png"))
        review.decide(index, Decision(caption=caption))
    return review


def by_photo(review):
    return {row.photo: review.decision(i).caption for i, row in enumerate(review.rows)}


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("namesake", ["images/b.png", "b.png", "../b.png"])
def test_a_photo_that_moves_away_leaves_its_caption_to_no_namesake(tmp_path, absolute, namesake):
    folder = tmp_path.resolve() / "set"
    names = [str(folder / name) if absolute else name for name in ("old/a.png", "old/b.png")]
    made = {"old/a.png": square_photo("red", 0), "old/b.png": square_photo("blue", 0)}
    other = square_photo("green", 0)
    made |= {namesake: other, namesake.replace("b.png", "old/b.png"): other} | made
    sheet = make(folder, made | {"c.csv": as_csv([SHEET[0], *([n, "x"] for n in names)])}) / "c.csv"
    accept(opened(sheet), a="Rex", b="Biscuit")
    (folder / "old/b.png").rename(tmp_path / "away.png")
    final = {"old/a.png": ["Rex"], "old/b.png": ["Biscuit"]}
    assert kept(sheet) == final
    expected = {str(folder / name): caption for name, (caption,) in final.items()}
    assert (by_photo(opened(sheet)), kept(sheet)) == (expected, final)


def test_the_folder_that_a_review_starts_in_changes_no_photo(cli, toy_run, tmp_path, monkeypatch):
    for corner, folder in enumerate(["shoot", "other", "out"]):
        make(tmp_path / folder, {f"{c}.png": square_photo(c, corner) for c in ("red", "blue")})
    monkeypatch.chdir(tmp_path / "shoot")
    cli("caption", "red.png", "blue.png", "--checkpoint", toy_run, "--output", "../out/c.csv")
    monkeypatch.chdir(tmp_path / "other")
    sheet, shoot = tmp_path / "out/c.csv", tmp_path.resolve() / "shoot"
    expected = {str(shoot / "red.png"): "mine", str(shoot / "blue.png"): None}
    assert by_photo(accept(opened(sheet), red="mine")) == expected
    for hidden in (".c.csv.job", ".c.csv.photos"):
        sheet.with_name(hidden).unlink()
    (shoot / "blue.png").unlink()  # so that the other folders have more of the names
    assert by_photo(opened(sheet)) == expected


def test_a_decision_follows_the_picture_and_not_its_name_or_its_metadata(sheet):
    accept(opened(sheet), a="red one", b="blue one")
    a, b, spare = map(sheet.with_name, ("a.png", "b.png", "spare"))
    for source, target in [(a, spare), (b, a), (spare, b)]:
        source.rename(target)
    opened(sheet)
    assert kept(sheet) == {"b.png": ["red one"], "a.png": ["blue one"]}
    square_photo("red", 0).save(b, dpi=(300, 300))
    a.rename(spare)
    square_photo("yellow", 0).save(a)
    review = opened(sheet)
    assert (review.decision(2), review.displaced(2)) == (UNDECIDED, ["blue one"])
    assert kept(sheet) == {"b.png": ["red one"]}
    accept(review, a="yellow one")
    spare.replace(a)
    review.go(2)
    assert kept(sheet) == {"b.png": ["red one"], "a.png": ["blue one"]}


def test_an_older_copy_of_the_result_erases_nothing_and_its_edits_count(sheet):
    review, result = accept(opened(sheet), b="bleu", c="vert"), sheet.with_name("c.reviewed.csv")
    older = result.read_bytes()
    accept(review, a="red", c="green")
    result.write_bytes(older.replace(b"bleu", b"blue").replace(b"vert", b"lime"))
    review = opened(sheet)
    assert kept(sheet) == {"b.png": ["blue"], "=c.png": ["green"], "a.png": ["red"]}
    assert (review.rivals(1), review.undecided_after(0)) == (["lime"], 1)
    assert "conflicts with 2 of the decisions" in review.notices[0]
    assert accept(review, c="lime").disputed == set()
    result.unlink()
    review.refresh()
    assert kept(sheet) == {"b.png": ["blue"], "=c.png": ["lime"], "a.png": ["red"]}


def test_a_row_that_is_deleted_from_a_later_copy_goes_and_can_be_undone(sheet):
    review, result = accept(opened(sheet), b="blue", a="red"), sheet.with_name("c.reviewed.csv")
    header, _, last = result.read_bytes().splitlines(keepends=True)
    result.write_bytes(header + last)
    review.refresh()
    assert (review.decision(0), review.notices) == (UNDECIDED, [])
    with pytest.raises(ConflictError, match="made elsewhere"):
        review.undo(review.turn - 1)
    review.undo(review.turn)
    assert kept(sheet) == {"b.png": ["blue"], "a.png": ["red"]}


def test_a_review_of_version_2_goes_on(sheet):
    shutil.copytree(ROOT / "tests/formats/review-v2", sheet.parent, dirs_exist_ok=True)
    review = opened(sheet)
    assert decisions(review) == [Decision(caption="a blue café"), REJECTED, UNDECIDED, UNDECIDED]
    assert (review.place, kept(sheet)) == (2, {"b.png": ["a blue café"]})


def test_a_review_of_version_1_goes_on(sheet):
    shutil.copytree(ROOT / "tests/formats/review-v1", sheet.parent, dirs_exist_ok=True)
    review = opened(sheet)
    assert decisions(review) == [Decision(caption="a blue café"), REJECTED, UNDECIDED, UNDECIDED]
    assert (review.place, kept(sheet)) == (2, {"b.png": ["a blue café"]})
    review.undo()
    assert review.decision(1) == UNDECIDED


@pytest.mark.parametrize(
    ("made", "call", "status", "message"),
    [
        ({}, "--review nowhere.csv", 1, "nowhere.csv: no such file"),
        ({}, "--review c.jsonl", 2, "a .csv file"),
        ({}, "--review c.csv --checkpoint soft", 2, "loads no model"),
        ({}, "--images .", 2, "goes with --review"),
        ({"c.csv": ""}, "", 1, "c.csv: "),
        ({"c.csv": "image,caption\n"}, "", 1, "c.csv: lists no photos"),
        ({"c.csv": "x,y\n1,2\n"}, "", 1, "c.csv: not a CSV with the columns image and caption"),
        ({"c.csv": 'image,caption\na.png,"torn'}, "", 1, "c.csv: line 2"),
        ({"c.csv": "image,caption\na.png,one, two"}, "", 1, "line 2 is not valid CSV (more cells"),
        ({"c.reviewed.csv": "image,caption\na.png,mine\n"}, "", 1, "would replace it"),
        ({"c.reviewed.csv": "image,caption,listed_as\na.png,mine,\n"}, "", 1, "would replace it"),
        ({".c.csv.review": "{"}, "", 1, "damaged; delete it"),
        ({".c.csv.review": {"version": 3}}, "", 1, "newer captioner"),
    ],
)
def test_a_mistake_gets_one_line_and_costs_no_file(
    cli, sheet, monkeypatch, made, call, status, message
):
    monkeypatch.chdir(make(sheet.parent, made))
    before = {path: path.read_bytes() for path in sheet.parent.iterdir()}
    found, _, (error,) = cli("serve", "--port", 0, *(call or "--review c.csv").split())
    assert (found, message in error) == (status, True)
    assert {path: path.read_bytes() for path in before} == before


def test_from_captions_through_a_review_that_is_killed_to_training(
    cli, toy_run, toy_data, tmp_path, monkeypatch
):
    names = [f"shoot/{i}.png" for i in range(5)]
    made = {name: (toy_data / "Images" / name[6:]).read_bytes() for name in names}
    monkeypatch.chdir(make(tmp_path, made | {"shoot/bad.png": "text"}))
    call = ["caption", "shoot", "--checkpoint", toy_run, "--top", 2, "--sentence"]
    rows = [row for row in map(json.loads, cli(*call, "--json")[1]) if "error" not in row]
    rows.sort(key=lambda row: row["confidence"])
    cli(*call, "--output", "out/c.csv")
    sheet = tmp_path / "out/c.csv"
    assert [row.confidence for row in opened(sheet).rows[:5]] == pytest.approx(
        [row["confidence"] for row in rows], rel=1e-5
    )

    program = "import sys; sys.modules['torch'] = None; from captioner.cli import main; main()"
    call = [sys.executable, "-c", program, "serve", "--port", "0", "--review", sheet]
    with subprocess.Popen(call, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.findall(r"http://127\.0\.0\.1:(\d+) ", process.stderr.readline())[0])
            key = re.findall(r'"key":"(.+?)"', fetch(port, "GET", "/").text)[0]
            _, _, (error,) = cli("serve", "--port", 0, "--review", "out/c.csv")
            assert error.endswith("c.csv: another process is writing it")
            said = [(0, "Wrong."), (1, "Biscuit " * 5), (2, "Gone."), (0, "Right."), (2, None)]
            for index, caption in [*said, (3, "Biscuit " * 5)]:
                body = json.dumps({"caption": caption, "rejected": not caption})
                path, headers = f"/rows/{index}/decision", KEY | {"X-Review-Key": key}
                assert fetch(port, "POST", path, body, headers).status == 200
        finally:
            process.kill()

    found = summary(tmp_path.resolve(), "out/c.reviewed.csv").values()
    final = {0: "Right.", 1: " ".join(["Biscuit"] * 5), 3: " ".join(["Biscuit"] * 5)}
    assert set().union(*found) == {(rows[i]["image"], text) for i, text in final.items()}
    monkeypatch.chdir(toy_data)
    call = ["train", "--data", tmp_path / "out/c.reviewed.csv", "--init-from", toy_run]
    status, _, errors = cli(*call, "--epochs", 1, "--out", tmp_path / "run")
    (warning,) = (line for line in errors if line.startswith("warning"))
    assert status == 0 and "CIDEr is 0" in warning  # only one photo validates
    assert "biscuit" in Checkpoint.load(tmp_path / "run").tokenizer.vocabulary
    with Review.claimed(sheet) as review:
        assert (review.place, review.decision(2)) == (4, REJECTED)


@pytest.mark.parametrize("count", [2, 3, 8, 40])
def test_any_two_photos_or_more_give_training_both_its_splits(tmp_path, count):
    names = [f"{i}.png" for i in range(count)]
    made = dict.fromkeys(names, "") | {"c.csv": as_csv([SHEET[0], *([n, "a"] for n in names)])}
    review = opened(make(tmp_path, made) / "c.csv")
    for index in range(count):
        review.decide(index, Decision(caption="a"))
    assert summary(tmp_path.resolve(), "c.reviewed.csv").keys() >= {"train", "val"}
    assert len(kept(tmp_path / "c.csv")) == count


def test_only_listed_photos_are_served_upright_and_with_no_metadata(sheet):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "somebody"})
    Image.new("RGB", (2000, 100)).save(sheet.with_name("b.png"), "JPEG", exif=exif, comment="some")
    sheet.with_name("a.png").unlink()
    with reviewing(sheet) as port:
        asked = (0, 2, 3, 4, -1, "b.png", "..%2Fc.csv")
        answers = [fetch(port, "GET", f"/rows/{row}/photo", None, KEY) for row in asked]
    assert [answer.status for answer in answers] == [200, 422, 422, 404, 404, 400, 404]
    jpeg = base64.b64decode(json.loads(answers[0].text)["photo"].partition(",")[2])
    assert (Image.open(io.BytesIO(jpeg)).size, b"some" in jpeg) == ((64, 1280), False)
    assert "a.png: no such photo" in answers[1].text and "secret" not in answers[2].text


def test_a_request_without_the_pages_key_or_a_bad_decision_changes_nothing(sheet):
    good, path = json.dumps({"caption": "a"}), "/rows/0/decision"
    bad = [{}, {"caption": "..."}, {"caption": "a" * 10_001}, {"caption": "a", "rejected": True}]
    nowhere = json.dumps({"caption": "a", "onward": 4})
    with reviewing(sheet) as port:
        for headers in ({"Content-Type": "application/json"}, KEY | {"X-Review-Key": "é"}):
            for route in (path, "/rows/1/visit", "/undo"):
                assert fetch(port, "POST", route, good, headers).status == 403
        assert {fetch(port, "GET", route).status for route in ("/rows", "/rows/0/photo")} == {403}
        assert fetch(port, "POST", path, nowhere, KEY).status == 404
        preflight = fetch(port, "OPTIONS", path, None, {"Origin": "http://other.test"})
        assert "Access-Control-Allow-Origin" not in preflight.headers
        assert fetch(port, "GET", "/", None, {"Host": "other.test"}).status == 400
        assert fetch(port, "GET", "/").headers["X-Frame-Options"] == "DENY"
        for body in [*map(json.dumps, bad), "{", '{"caption": 3}']:
            assert fetch(port, "POST", path, body, KEY).status == 400
    assert (opened(sheet).place, decisions(opened(sheet))) == (0, [UNDECIDED] * 4)


def test_a_server_that_answers_to_any_name_shows_its_page_only_for_the_key(sheet):
    with reviewing(sheet, ["*"]) as port:
        statuses = [fetch(port, "GET", path).status for path in ("/", "/?key=no", "/?key=key")]
    assert statuses == [403, 403, 200]
