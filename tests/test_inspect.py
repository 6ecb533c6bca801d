import json

import pytest
from conftest import make, square_photo

from captioner.datasets.checks import checked
from captioner.datasets.readers.layouts import read_datasets


@pytest.fixture
def troubled(tmp_path):
    red, blue = square_photo("red", 0), square_photo("blue", 0)
    files = {"a.png": red, "twin.png": red, "held.png": blue, "leak.png": blue, "bad.png": "?"}
    rows = [f"{name}.png,A big dog,train" for name in ("a", "twin", "leak", "bad", "gone")]
    rows += ["held.png,A \x1b[2J cat,val", "a.png,...,train", f"a.png,{'long ' * 3000},train"]
    return make(tmp_path, files | {"mine.csv": "\n".join(["image,caption,split", *rows])})


def test_every_problem_is_found_at_once(cli, troubled):
    status, (line,), _ = cli("inspect", troubled, "--json")
    facts = json.loads(line)
    assert (status, facts["format"], facts["images"], facts["captions"]) == (1, "table", 3, 3)
    assert facts["splits"] == {"train": 2, "val": 1, "test": 0}
    problems = [(p["kind"], p["message"].split(":")[0].split("/")[-1]) for p in facts["problems"]]
    assert sorted(problems) == [
        ("caption", "a.png"),
        ("caption", "a.png"),
        ("duplicate", "twin.png"),
        ("leaked", "leak.png"),
        ("missing", "gone.png"),
        ("unreadable", "bad.png"),
    ]


def test_dump_prints_the_pairs_as_text(cli, troubled):
    assert cli("inspect", troubled, "--dump")[1] == [
        f"{troubled / 'a.png'}\tA big dog",
        f"{troubled / 'twin.png'}\tA big dog",
        f"{troubled / 'held.png'}\tA \\x1b[2J cat",
    ]


def test_training_runs_the_same_checks_and_goes_on(cli, toy_call, toy_data, troubled):
    call = [troubled if part == str(toy_data) else part for part in toy_call]
    status, _, errors = cli(*call, "--set", "data.min_count=1", "--out", troubled / "run")
    *faults, last = (line for line in errors if line.startswith("warning"))
    assert (status, len(faults)) == (0, 6) and "CIDEr is 0" in last  # one photo validates
    assert any(line.startswith("2 photos to train on, 1 to validate on") for line in errors)


def test_a_dataset_given_twice_counts_once(toy_data):
    assert checked(read_datasets([toy_data] * 2)).photos == read_datasets([toy_data]).photos


def test_lengths_and_coverage(cli, toy_data):
    status, out, _ = cli("inspect", toy_data)
    assert status == 0
    assert "lengths     shortest 4, median 4.0, longest 6" in out
    assert "coverage    train 1.0, val 1.0, test 1.0" in out


def test_a_checkpoint_says_how_it_was_trained(cli, toy_run, toy_data):
    facts = json.loads(cli("inspect", toy_run, "--json")[1][0])
    assert (facts["training"]["data"], facts["config"]["train.lr"]) == ([toy_data.name], 0.02)
    assert "  name resnet18" in cli("inspect", toy_run / "best.safetensors")[1]
