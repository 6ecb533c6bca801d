import json
import math
import os
import socket
import subprocess
import sys

import pytest
from conftest import ROOT, SAMPLES, square_photo
from pycocotools.coco import COCO


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    square_photo("red", 0).save(tmp_path / "photos/a.png")
    (tmp_path / "photos/b.jpg").write_text("not a photo")
    square_photo("blue", 3).save(tmp_path / "photos/c.png")
    return tmp_path / "photos"


def python(*args, **environment):
    call = [sys.executable, *map(str, args)]
    return subprocess.run(
        call, capture_output=True, text=True, env=os.environ | environment, cwd=ROOT
    )


def test_json_has_a_line_for_each_photo_in_order(cli, toy_run, photos):
    status, out, errors = cli(
        "caption", photos, "--checkpoint", toy_run, "--json", "--maps", "--top", 2
    )
    red, broken, blue = map(json.loads, out)
    assert (status, len(errors)) == (1, 1)
    assert broken == {
        "image": str(photos / "b.jpg"),
        "error": f"{photos / 'b.jpg'}: not an image in a known format",
    }
    assert set(red) == {
        *["image", "caption", "log_prob", "confidence", "truncated", "words", "alternatives"]
    }
    assert math.log(red["confidence"]) * (len(red["words"]) + 1) == pytest.approx(
        red["log_prob"], abs=1e-4
    )
    assert all(0 < word["gate"] <= 1 for word in red["words"])
    assert [word["word"] for word in blue["words"]] == blue["caption"].split()
    assert "red" in red["caption"] and "blue" in blue["caption"]
    assert [len(row) for row in red["words"][0]["attention"]] == [4] * 4
    assert len(red["alternatives"]) == 1


def test_text_is_followed_and_drawn(cli, toy_run, photos, tmp_path):
    call = ["caption", photos / "a.png", "--checkpoint", toy_run, "--overlay", tmp_path / "out"]
    status, out, _ = cli(*call, "--text", "A pink square", "--overlay-format", "svg")
    assert (status, out) == (0, [f"{photos / 'a.png'}\tA pink square\tunknown: pink"])
    assert "pink (unknown)" in (tmp_path / "out/a.svg").read_text()


def test_a_page_replaces_only_a_page_unasked_and_never_a_photo(cli, toy_run, photos):
    page, odd = photos / "page.html", (photos / "c.png").rename(photos / "photo.html")
    call = ["caption", odd, "--checkpoint", toy_run, "--html"]
    page.write_text("mine")
    for more, status, message in [
        ([page], 2, "add --overwrite"),
        ([odd, "--overwrite"], 2, "is one of the photos"),
        ([page / "under.html"], 1, "cannot write it"),
    ]:
        exited, out, (error,) = cli(*call, *more)
        assert (exited, out, message in error) == (status, [], True)
    assert page.read_text() == "mine"
    assert cli(*call, page, "--overwrite")[0] == cli(*call, page, "--text", "mauve")[0] == 0
    assert cli("caption", "gone.jpg", *call[2:], page)[0] == 1
    assert "mauve" in page.read_text()


def test_a_gif_replaces_only_its_own_earlier_self(cli, toy_run, photos):
    photo = (photos / "a.png").rename(photos / "a.gif")
    before, call = photo.read_bytes(), ["caption", photo, "--checkpoint", toy_run]
    assert cli(*call, "--animate", photos)[0] == cli(*call, "--animate", photos)[0] == 0
    (gif,) = photos.glob("a-*.gif")
    assert (gif.read_bytes()[:6], photo.read_bytes()) == (b"GIF89a", before)


def test_a_files_name_cannot_command_the_terminal(cli, toy_run, photos):
    good = (photos / "a.png").rename(photos / "\x1b[2J\n.png")
    _, out, errors = cli("caption", good, "\x1b[2J.jpg", "--checkpoint", toy_run)
    assert (len(out), len(errors)) == (1, 1)
    assert all("\x1b" not in line and r"\x1b[2J" in line for line in out + errors)


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("caption", 2, "required"),
        ("caption a.jpg --beam-size 0", 2, "from 1 to 100"),
        ("caption a.jpg --maps", 2, "--json"),
        ("caption a.jpg --device abacus", 2, "abacus"),
        ("caption a.jpg --checkpoint nowhere", 1, "nowhere: no such checkpoint"),
        ("caption --html a.jpg b.jpg", 2, "a .html file"),
        ("caption a.jpg --html a.html --output a.csv --resume", 2, "no --resume"),
        ("caption a.jpg --animate a.gif", 2, "a folder"),
        ("serve --port 70000", 2, "0 to 65535"),
        ("serve --port 0 --checkpoint nowhere", 1, "nowhere: no such checkpoint"),
        ("train --data nowhere", 1, "nowhere: No such file"),
        ("train --data d --set epochs", 2, "KEY=VALUE"),
        ("train --data d --set model.attention=sharp", 2, "one of soft, hard, none"),
        ("train --data d --encoder alexnet", 2, "dinov2, hf:OWNER/MODEL or timm:MODEL"),
        ("train --data d --recipe nowhere", 2, "default, finetune, gpu, paper"),
    ],
)
def test_a_mistake_gets_one_line(cli, call, status, message):
    exited, out, (error,) = cli(*call.split())
    assert (exited, out, message in error) == (status, [], True)


def test_evaluate_repeats_the_validation_score_of_training(cli, toy_run, toy_data):
    call = ["evaluate", "--data", toy_data, "--checkpoint", toy_run, "--no-meteor", "--json"]
    _, (line,), _ = cli(*call, "--split", "val")
    rows = map(json.loads, (toy_run / "metrics.jsonl").read_text().splitlines())
    assert json.loads(line)["cider"] == pytest.approx(max(row["val_cider"] for row in rows))


def test_pycocotools_loads_the_results_file(cli, toy_run, photos, tmp_path):
    images = [{"id": 31, "file_name": "a.png"}, {"id": 5, "file_name": "c.png"}]
    annotations = [{"id": i, "image_id": i, "caption": "a square"} for i in (31, 5)]
    file = photos / "captions_val.json"
    file.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations}))
    call = ["evaluate", "--data", file, "--checkpoint", toy_run, "--no-meteor"]
    status, out, _ = cli(*call, "--results", tmp_path / "results.json")
    assert (status, out[0].startswith("val: 2 photos")) == (0, True)
    results = COCO(file).loadRes(str(tmp_path / "results.json")).imgToAnns
    assert "red" in results[31][0]["caption"] and "blue" in results[5][0]["caption"]


def test_results_replace_only_our_own_earlier_file_unasked(cli, toy_run, toy_data, tmp_path):
    path = tmp_path / "results.json"
    call = [
        "evaluate",
        "--data",
        toy_data,
        "--checkpoint",
        toy_run,
        "--no-meteor",
        "--results",
        path,
    ]
    assert cli(*call)[0] == cli(*call, "--beam-size", 1)[0] == 0
    path.write_text(theirs := '[{"image_id": 1, "caption": "another system"}]')
    status, _, (error,) = cli(*call)
    assert (status, "--overwrite" in error, path.read_text()) == (2, True, theirs)
    assert (cli(*call, "--overwrite")[0], "square" in path.read_text()) == (0, True)


@pytest.mark.parametrize(
    "call", ["caption.py --help", "train.py --data d --epochs 0", "-m captioner serve --port -1"]
)
def test_help_and_wrong_calls_import_no_torch(call):
    imports = python("-X", "importtime", *call.split()).stderr
    assert "captioner.cli" in imports
    assert "torch" not in imports and "fastapi" not in imports


def test_offline_with_no_cached_encoder_one_line_says_what_to_do(tmp_path):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))  # it never listens, so connections fail
        offline = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "no_proxy": "*"}
        empty = dict.fromkeys(("HF_HUB_CACHE", "CAPTIONER_CACHE"), str(tmp_path))
        done = python("caption.py", SAMPLES / "cat.jpg", **empty, **offline)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert "go online" in line and "--encoder-weights" in line
