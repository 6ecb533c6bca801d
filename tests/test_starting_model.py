"""What a run with --init-from keeps as its best, and what it takes over from its starting model."""

import json

import pytest
from conftest import rewritten

from captioner.formats.checkpoint import Checkpoint
from captioner.training.trainer import Trainer


@pytest.fixture
def tune(cli, toy_run, toy_data, tmp_path, monkeypatch):
    """Runs with these scores, from epoch 0 on. Gives the best epoch, and all that was said."""

    def run(scores, *more, start=toy_run):
        left = iter(scores)
        monkeypatch.setattr(Trainer, "_validate", lambda *_: {"val_cider": next(left)})
        call = ["train", "--data", toy_data, "--limit", 4, "--init-from", start, "--epochs", 3]
        status, out, errors = cli(*call, "--out", tmp_path / "run", "--resume", *more)
        assert (status, [*left]) == (0, [])
        return Checkpoint.load(tmp_path / "run").training["epoch"], "\n".join(errors + out)

    return run


PICKING = "--set", "train.min_val=4"


def test_the_starting_model_stays_the_best_until_an_epoch_beats_it(tune, toy_run, tmp_path):
    epoch, said = tune([5, 3, 4, 2], *PICKING)
    assert (epoch, "no epoch beat the starting model" in said, "best so far" in said) == (0, 1, 0)
    assert Checkpoint.load(tmp_path / "run").digest() == Checkpoint.load(toy_run).digest()
    assert Checkpoint.load(tmp_path / "run/last.safetensors").training["epoch"] == 3
    rows = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert [(row["epoch"], row["val_cider"]) for row in rows] == [*enumerate([5, 3, 4, 2])]

    epoch, said = tune([4.5, 6, 1], *PICKING, "--epochs", 6, start="gone")
    assert (epoch, "no epoch beat" in said, said.count("best so far")) == (5, False, 1)
    assert not (tmp_path / "run/last.safetensors").exists()


@pytest.mark.parametrize(("scores", "kept"), [([5, 9, 7, 6], 3), ([5, 9, 7, 4], 0)])
def test_a_few_photos_pick_no_epoch_and_stop_no_run(tune, scores, kept):
    epoch, said = tune(scores, "--set", "train.patience=1")
    assert (epoch, "4 held out are too few" in said) == (kept, True)


def test_a_run_for_another_kind_of_model_is_kept_and_says_that_it_scores_less(tune, tmp_path):
    epoch, said = tune([5, 3, 4, 2], *PICKING, "--attention", "hard")
    assert (epoch, "scores below the starting model" in said, "best so far" in said) == (2, 1, 0)
    assert Checkpoint.load(tmp_path / "run").config.model.attention == "hard"


def test_a_discreet_model_stays_so(tune, toy_run, tmp_path):
    def discreet(header, _):
        header["config"]["search.discreet"] = True

    start = rewritten(toy_run / "best.safetensors", tmp_path / "start.safetensors", discreet)
    assert tune([1, 2], "--epochs", 1, start=start)[0] == 1
    assert Checkpoint.load(tmp_path / "run").config.search.discreet
