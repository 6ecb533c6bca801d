"""`best` is the default, and commands that were set up for earlier models keep working."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import rewritten
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import captioner
from captioner.encoders import parts
from captioner.encoders.table import ENCODERS
from captioner.errors import CaptionerError
from captioner.formats import paths
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.run_state import RunState
from captioner.formats.tensors import weights_hash
from captioner.runtime import choice

PROBE = torch.ones(1)
FILES = {
    "resnet50": {"layer4.2.conv3.weight": PROBE},
    "resnet101": {"layer4.2.conv3.weight": PROBE, "layer3.6.conv3.weight": PROBE + 1},
    "siglip": {"vision_model.head.probe": PROBE, "text_model.head.bias": PROBE + 1},
    "siglip2": {"vision_model.head.probe": PROBE + 1},
}


@pytest.fixture
def bundle(toy_run, tmp_path, monkeypatch):
    """Makes a bundled model of the toy one. The machine is offline, and its cache is empty."""
    (folder := tmp_path / "bundled").mkdir()
    monkeypatch.setattr(paths, "_FOLDERS", (folder,))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path / "cache"))  # engines hold encoders too
    monkeypatch.chdir(tmp_path)

    def add(name, settings=()):
        def edit(header, tensors):
            header["config"].update(settings)
            header["training"]["name"] = name  # so that the files differ
            if header["config"]["encoder.name"] == "siglip":
                header["encoders"][0]["weights_sha256"] = weights_hash({"head.probe": PROBE})
            if header["config"]["encoder.name"] == "siglip2":
                header["vocabularies"]["target"][-1] = "new"
                tensors["decoder.output_bias"] = tensors["decoder.output_bias"] + 1

        rewritten(toy_run / paths.BEST, folder / f"{name}.safetensors", edit)

    return add


@pytest.fixture
def said(bundle, monkeypatch):
    """The warnings so far, where the bundled models name their real encoders."""
    for name, encoder in {"best": "siglip2", "best-1": "siglip", "soft": "resnet50"}.items():
        bundle(name, {"encoder.name": encoder, "encoder.weights": ""})
    lines = []
    monkeypatch.setattr(choice.log, "warning", lambda text, *args: lines.append(text % args))
    return lines


def put_in_cache(encoder):
    """Whole, as earlier versions left it."""
    origin = ENCODERS[encoder]
    folder = parts.part_path(origin.model, origin.revision, "").parents[2] / "snapshots"
    (folder / origin.revision).mkdir(parents=True)
    save_file(FILES[encoder], folder / origin.revision / "model.safetensors")


@pytest.mark.parametrize(
    ("named", "weights", "cached", "expected"),
    [
        (None, None, "", "best"),
        (None, None, "resnet50 siglip siglip2", "best"),
        (None, None, "resnet50", "soft"),
        (None, None, "resnet50 siglip", "soft"),
        (None, None, "siglip", "best-1"),
        (None, "resnet50", "siglip2", "soft"),
        (None, "resnet101", "resnet50", "best"),
        (None, "siglip", "", "best-1"),
        (None, "siglip2", "resnet50", "best"),
        ("best", None, "resnet50", "best"),
        ("best", None, "resnet50 siglip", "best-1"),
        ("best", "resnet50", "", "best"),
        ("best", "siglip", "siglip2", "best-1"),
        ("best", "siglip2", "siglip", "best"),
        ("hard", "siglip", "siglip", "hard"),
        (Path("best"), "siglip", "", Path("best")),
    ],
)
def test_the_model_follows_the_encoder_that_can_be_had(said, named, weights, cached, expected):
    for encoder in cached.split():
        put_in_cache(encoder)
    if weights:
        save_file(FILES[weights], "weights.safetensors")
    assert choice.choose_model(named, weights and "weights.safetensors") == expected
    changed = expected != (named or "best")
    assert [line.split(":")[0] for line in said] == [f"using the model {expected}"] * changed


def test_a_machine_that_is_online_gets_best_whatever_it_has_cached(said, monkeypatch):
    put_in_cache("resnet50")
    monkeypatch.setattr(parts, "can_download", lambda *_: True)
    assert (choice.choose_model(None), said) == ("best", [])


@pytest.mark.parametrize("command", ["caption DATA", "evaluate --data DATA", "fetch", "python"])
def test_every_command_asks_for_the_choice(cli, said, toy_data, command):
    """The stand-in weights then do not fit, and the error names the encoder that was chosen."""
    torch.save(FILES["resnet50"], "weights.pth")
    if command == "python":
        with pytest.raises(CaptionerError, match="not torchvision's resnet50"):
            captioner.Captioner.load(encoder_weights="weights.pth")
    else:
        call = [toy_data if word == "DATA" else word for word in command.split()]
        assert "not torchvision's resnet50" in cli(*call, "--encoder-weights", "weights.pth")[2][-1]
    assert len(said) == 1


@pytest.mark.parametrize("asked", [{"encoder": "siglip"}, {"recipe": "own.toml"}])
def test_training_from_best_on_the_first_siglip_starts_from_the_first_best(said, asked):
    Path("own.toml").write_text('encoder.name = "siglip"')
    with pytest.raises(CaptionerError, match="nowhere"):  # so the settings did fit
        captioner.train(data="nowhere", init_from="best", **asked)
    assert said == ["using the model best-1: best needs siglip2, but the encoder is to be siglip"]


@pytest.mark.parametrize(
    ("began", "named", "goes_on"),
    [
        ("soft", None, "soft"),
        ("hard", None, "hard"),
        ("best", None, "best"),
        ("best-1", None, "best"),
        ("best-1", "best", "best"),
        ("best-1", "best-1", "best-1"),
        ("soft", "best", None),
        ("best", "best-1", None),
        ("own", None, None),
    ],
)
def test_a_job_goes_on_with_its_own_model(cli, bundle, toy_run, toy_data, began, named, goes_on):
    for name in ("best", "best-1", "hard", "soft"):
        bundle(name)
    call = ["caption", "--output", "job.jsonl", "--resume", toy_data / "Images/0.png"]
    assert cli(*call, "--checkpoint", toy_run if began == "own" else began)[0] == 0
    status, _, errors = cli(
        *call, toy_data / "Images/1.png", *["--checkpoint", named] * bool(named)
    )
    rows = len(Path("job.jsonl").read_text().splitlines())
    if not goes_on:
        assert (status, rows, "cannot resume" in errors[0]) == (2, 1, True)
        return
    note = json.loads(Path(".job.jsonl.job").read_text())
    assert (status, rows, note["settings"]["checkpoint"]) == (0, 2, paths.file_digest(goes_on))
    assert ["goes on with the new best" in line for line in errors] == [True] * (began != goes_on)


@pytest.mark.parametrize(("version", "has_best"), [(1, False), (2, False), (2, True), (3, False)])
def test_a_run_begun_from_the_earlier_best_resumes_to_the_same_weights(
    cli, bundle, toy_data, monkeypatch, version, has_best
):
    for name in ("best", "best-1"):
        bundle(name)
    monkeypatch.setattr("captioner.training.run.Run.report", lambda *_: None)  # slow to draw
    save, state = RunState.save, Path("runs/soft", paths.STATE)

    def keep_a_copy(self, path):
        save(self, path)
        if self.progress.epoch == 1 and not Path("half").exists():
            shutil.copytree(path.parent, "half")

    monkeypatch.setattr(RunState, "save", keep_a_copy)
    call = ["train", "--data", toy_data, "--limit", 4, "--epochs", 2, "--init-from", "best"]
    assert cli(*call)[0] == 0
    state.parent.rename("whole")
    Path("half").rename(state.parent)
    rewritten(state, state, lambda header, _: header.update(version=version))
    if not has_best:
        state.with_name(paths.BEST).unlink(missing_ok=True)

    bundle("best", {"encoder.name": "siglip2", "model.attention": "hard", "loss.penalty": 0.7})
    status, _, errors = cli(*call, "--resume")
    assert (status, [line for line in errors if "best" in line and "warning" in line]) == (0, [])
    expected = Path("whole", paths.STATE)
    torch.testing.assert_close(load_file(state), load_file(expected), rtol=0, atol=0)
    words = RunState.load(state).origin.tokenizer.vocabulary
    assert words == Checkpoint.load("whole").tokenizer.vocabulary
