import json
import shutil

import numpy as np
import pytest
import torch
from conftest import COLOURS, square_photo
from safetensors.torch import load_file

from captioner import Captioner
from captioner.config import Config
from captioner.datasets.readers.layouts import read_datasets
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.recipe import load_recipe
from captioner.training import trainer
from captioner.training.run import Run
from captioner.training.trainer import Trainer


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def script_cider(monkeypatch, *values):
    scores = iter(values)
    monkeypatch.setattr(Trainer, "_validate", lambda *_: {"val_cider": next(scores)})


@pytest.mark.parametrize("name", ["config.toml", "metrics.jsonl", "curves.png"])
def test_a_run_does_not_begin_where_it_would_replace_a_file(cli, toy_call, tmp_path, name):
    (mine := tmp_path / name).write_text("mine")
    status, _, errors = cli(*toy_call, "--out", tmp_path, "--resume")
    assert (status, name in errors[-1], mine.read_text()) == (2, True, "mine")


def test_a_run_clears_away_only_its_own_scraps(tmp_path):
    theirs = [tmp_path / name for name in (".thesis.partial.tex", ".1.partial.png", ".lock")]
    for path in (*theirs, ours := tmp_path / ".captioner-1.partial.safetensors"):
        path.write_text("text")
    with Run(tmp_path).claimed(Config(), resume=False):
        assert not ours.exists()
    assert [path.read_text() for path in theirs] == ["text"] * 3


def test_a_run_leaves_its_model_recipe_log_and_curves(toy_run):
    names = {path.name for path in toy_run.iterdir() if not path.name.startswith(".")}
    assert names == {
        "best.safetensors",
        "state.safetensors",
        "config.toml",
        "metrics.jsonl",
        "curves.png",
    }
    assert load_recipe(toy_run / "config.toml") == Checkpoint.load(toy_run).config
    rows = history(toy_run)
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4]
    assert rows[-1]["nll"] < rows[0]["nll"] / 2


@pytest.mark.parametrize(
    "options",
    [
        ["--attention", "soft", "--set", "train.precision=bfloat16"],
        ["--attention", "hard"],
        ["--attention", "hard", "--set", "loss.estimator=reinforce", "--set", "loss.samples=2"],
        ["--attention", "none"],
    ],
)
def test_each_model_learns_to_name_the_colour(cli, toy_call, tmp_path, options):
    assert cli(*toy_call, *options, "--epochs", 6, "--out", tmp_path)[0] == 0
    model = Captioner.load(tmp_path)
    named = [colour in model.caption(square_photo(colour, 1)).words for colour in COLOURS]
    assert named == [True] * 4


@pytest.mark.parametrize(
    "options", [[], ["--attention", "hard", "--set", "loss.estimator=reinforce"]]
)
def test_an_interrupted_run_resumes_to_the_very_same_weights(
    cli, toy_call, tmp_path, monkeypatch, options
):
    call = [*toy_call, *options, "--epochs", 2, "--resume", "--out"]
    cli(*call, tmp_path / "whole")

    step, steps = Trainer.step, []

    def interrupted(self, *args):
        steps.append(step(self, *args))
        if len(steps) in (1, 8, 30):
            raise KeyboardInterrupt
        return steps[-1]

    monkeypatch.setattr(Trainer, "step", interrupted)
    monkeypatch.setattr(trainer, "SAVE_EVERY", 0)
    assert [cli(*call, tmp_path / "broken")[0] for _ in range(4)] == [130, 130, 130, 0]

    for name in ("best.safetensors", "state.safetensors"):
        whole, broken = (load_file(tmp_path / run / name) for run in ("whole", "broken"))
        torch.testing.assert_close(broken, whole, rtol=0, atol=0)


def test_the_best_epoch_is_kept_and_a_stale_run_stops(cli, toy_call, tmp_path, monkeypatch):
    script_cider(monkeypatch, 5.0, 5.0, 4.0, 4.5, 9.0)
    cli(*toy_call, "--epochs", 9, "--limit", 20, "--set", "train.patience=2", "--out", tmp_path)
    assert len(history(tmp_path)) == 4
    assert Checkpoint.load(tmp_path).training["epoch"] == 2


def test_the_papers_criterion_is_bleu(cli, toy_call, tmp_path, monkeypatch):
    scores = ({"val_cider": i, "val_bleu4": bleu} for i, bleu in enumerate([3.0, 5.0, 4.0, 9.0]))
    monkeypatch.setattr(Trainer, "_validate", lambda *_: next(scores))
    criterion = f"train.criterion={load_recipe('paper', Config()).train.criterion}"
    settings = "--set", "train.patience=1", "--set", criterion
    cli(*toy_call, "--epochs", 9, "--limit", 20, *settings, "--out", tmp_path)
    assert len(history(tmp_path)) == 3
    assert Checkpoint.load(tmp_path).training["epoch"] == 2


@pytest.mark.parametrize("edit", ["", "# try a lower rate next\n"])
def test_resuming_renews_the_recipe_unless_it_was_edited(cli, toy_call, toy_run, tmp_path, edit):
    recipe = shutil.copytree(toy_run, tmp_path / "run") / "config.toml"
    recipe.write_text(edited := edit + recipe.read_text())
    assert cli(*toy_call, "--resume", "--epochs", 5, "--out", recipe.parent)[0] == 0
    assert recipe.read_text() == (edited if edit else edited.replace("epochs = 4", "epochs = 5"))


def test_a_run_is_neither_overwritten_nor_resumed_as_another(
    cli, toy_call, toy_run, toy_data, tmp_path
):
    before = (toy_run / "best.safetensors").read_bytes()
    other = shutil.copytree(toy_data, tmp_path / "data")
    (other / "captions.txt").write_text((other / "captions.txt").read_text().replace("red", "pink"))
    with_other_data = [str(other) if part == str(toy_data) else part for part in toy_call]
    for call, message in [
        (toy_call, "already holds a run"),
        ([*toy_call, "--resume", "--lr", 0.5], "train.lr was 0.02, is now 0.5"),
        ([*with_other_data, "--resume"], "training data and validation data changed"),
    ]:
        status, _, errors = cli(*call, "--out", toy_run)
        assert (status, message in errors[-1]) == (2, True)
    assert (toy_run / "best.safetensors").read_bytes() == before


@pytest.mark.parametrize("lr", [1e6, 1e30, 1e300])
@pytest.mark.parametrize("batch", [18, 9999], ids=["many steps", "one step"])
def test_a_diverging_run_stops_and_saves_nothing_infinite(cli, toy_call, tmp_path, lr, batch):
    status, _, errors = cli(
        *toy_call, "--lr", lr, "--batch-size", batch, "--limit", 30, "--out", tmp_path
    )
    assert (status, "diverged" in errors[-1]) == (1, True)
    assert all(t.isfinite().all() for t in load_file(tmp_path / "state.safetensors").values())


def test_the_vocabulary_comes_from_the_training_split(cli, toy_call, toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    photos = read_datasets([data]).photos
    with (data / "captions.txt").open("a") as file:
        file.writelines(f"{photo.path.name},only{photo.split}\n" for photo in photos)
    call = [str(data) if part == str(toy_data) else part for part in toy_call]
    cli(*call, "--epochs", 1, "--out", tmp_path / "run")
    words = Checkpoint.load(tmp_path / "run").tokenizer.vocabulary
    assert [word for word in words if word.startswith("only")] == ["onlytrain"]


def test_init_from_keeps_what_the_model_knows_and_adds_words(cli, toy_run, toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    (data / "captions.txt").write_text((data / "captions.txt").read_text().replace("red", "ruby"))
    call = ["train", "--data", data, "--init-from", toy_run, "--out"]
    red = square_photo("red", 0)

    assert cli(*call, tmp_path / "still", "--lr", 0, "--epochs", 1)[0] == 0
    before, after = Checkpoint.load(toy_run), Checkpoint.load(tmp_path / "still")
    assert after.tokenizer.vocabulary == (*before.tokenizer.vocabulary, "ruby")
    for name, value in before.weights.items():
        assert (after.weights[name][: len(value)] == value).all()

    assert cli(*call, tmp_path / "tuned", "--lr", 0.02, "--epochs", 4)[0] == 0
    assert "ruby" in Captioner.load(tmp_path / "tuned").caption(red).words

    status, _, (error,) = cli(*call, tmp_path / "wider", "--set", "model.state_size=64")
    assert (status, "model.state_size = 32" in error) == (2, True)


@pytest.mark.parametrize(("grid", "engines"), [(0, 1), (3, 0)])
def test_the_engine_gives_many_photos_torchs_features_if_it_can_be_built(
    cli, toy_call, tmp_path, monkeypatch, grid, engines
):
    def features(many):
        monkeypatch.setattr("captioner.training.photo_inputs.MANY", many)
        monkeypatch.setenv("CAPTIONER_CACHE", str(cache := tmp_path / str(many)))
        call = [*toy_call, "--set", f"encoder.grid={grid}", "--limit", 8, "--epochs", 1]
        assert cli(*call, "--out", cache / "run")[0] == 0
        (rows,) = cache.glob("features/*/rows")
        built = len([*cache.glob("engines/*/manifest.json")])
        return np.fromfile(rows, np.float16), rows.parent.name, built

    (expected, name, none), (found, same_name, built) = features(1000), features(8)
    np.testing.assert_allclose(found, expected, rtol=2**-10, atol=1e-4)
    assert (same_name, none, built) == (name, 0, engines)

    shutil.rmtree(tmp_path / "8/run")
    shutil.rmtree(tmp_path / "8/engines")
    assert features(8)[2] == 0  # nothing is left to encode

    shutil.rmtree(tmp_path / "8/run")
    keys = tmp_path / "8/features" / name / "keys"
    keys.write_bytes(keys.read_bytes()[:-1])  # as if it was killed at the last photo
    resumed, _, built = features(8)
    assert (resumed.tobytes(), built) == (found.tobytes(), engines)
