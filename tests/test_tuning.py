"""Training with no feature cache, and fine-tuning the encoder."""

import numpy as np
import pytest
import torch
from conftest import COLOURS, rewritten, square_photo
from safetensors.torch import load_file

from captioner import Captioner
from captioner.devices import to_tensors
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.tensors import prefixed
from captioner.inference.on_torch import TorchModel
from captioner.training import trainer
from captioner.training.trainer import Trainer

TUNE = ["--set", "train.encoder_lr=1e-4", "--set", "data.crop=0.2", "--limit", 24, "--epochs", 2]


def test_with_no_cache_training_keeps_no_features_and_gives_the_same_model(
    cli, toy_call, toy_run, tmp_path, monkeypatch
):
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path / "cache"))
    assert cli(*toy_call, "--set", "data.cache=false", "--out", tmp_path)[0] == 0
    assert not (tmp_path / "cache").exists()
    live, cached = Captioner.load(tmp_path), Captioner.load(toy_run)
    for photo in (square_photo(colour, 2) for colour in COLOURS):
        assert live.caption(photo).log_prob == pytest.approx(
            cached.caption(photo).log_prob, abs=0.05
        )


def test_a_tuned_encoder_is_stored_and_captions_the_same_after_loading(
    cli, toy_call, toy_weights, tmp_path, monkeypatch
):
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(toy_weights.read_bytes())
    learners, validate = [], Trainer._validate

    def rising(self, model):  # so that the last epoch is the one saved
        learners.append(self.learner)
        return validate(self, model) | {"cider": len(learners)}

    monkeypatch.setattr(Trainer, "_validate", rising)
    assert cli(*toy_call, *TUNE, "--encoder-weights", weights, "--out", tmp_path / "run")[0] == 0
    weights.unlink()

    before = load_file(toy_weights)
    after = to_tensors(Checkpoint.load(tmp_path / "run").encoder_weights)
    changed = {name for name in after if not torch.equal(after[name], before[name])}
    assert changed == {n for n in after if n.startswith("layer2") and "running" not in n}
    assert 1e-5 < max((after[name] - before[name]).abs().max() for name in changed) < 1e-3

    learner = learners[-1].requires_grad_(False)
    live = Captioner(TorchModel(learner.model.checkpoint, learner.decoder, learner.encoder))
    loaded = Captioner.load(tmp_path / "run")
    for photo in (square_photo(colour, 1) for colour in COLOURS):
        then, now = live.caption(photo), loaded.caption(photo)
        assert now.words == then.words
        np.testing.assert_allclose(now.attention, then.attention, atol=5e-3)


def test_an_interrupted_tuning_run_resumes_to_the_very_same_weights(
    cli, toy_call, tmp_path, monkeypatch
):
    call = [*toy_call, *TUNE, "--resume", "--out"]
    cli(*call, tmp_path / "whole")
    step, steps = Trainer.step, []

    def interrupted(self, *args):
        steps.append(step(self, *args))
        if len(steps) == 4:  # the first is the forecast's
            raise KeyboardInterrupt
        return steps[-1]

    monkeypatch.setattr(Trainer, "step", interrupted)
    monkeypatch.setattr(trainer, "SAVE_EVERY", 0)
    assert [cli(*call, tmp_path / "broken")[0] for _ in range(2)] == [130, 0]
    whole, broken = (load_file(tmp_path / run / "state.safetensors") for run in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)


def test_freezing_every_stage_is_refused(cli, toy_call, tmp_path):
    status, _, errors = cli(*toy_call, *TUNE, "--set", "train.frozen_stages=2", "--out", tmp_path)
    assert (status, "leaves none to tune" in errors[-1]) == (2, True)


def test_a_run_holds_the_encoder_that_only_its_starting_model_had(cli, toy_run, toy_data, tmp_path):
    whole = rewritten(
        toy_run / "best.safetensors",
        tmp_path / "whole.safetensors",
        lambda header, tensors: (
            tensors.update(prefixed("encoder.", load_file(header["config"]["encoder.weights"]))),
            header["config"].update({"encoder.weights": "gone.safetensors"}),
        ),
    )
    call = ["train", "--data", toy_data, "--init-from", whole, "--limit", 9, "--resume", "--out"]
    assert cli(*call, tmp_path / "run", "--epochs", 1)[0] == 0
    whole.unlink()
    assert cli(*call, tmp_path / "run", "--epochs", 2)[0] == 0
    assert "red" in Captioner.load(tmp_path / "run").caption(square_photo("red", 0)).words
