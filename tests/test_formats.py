"""Files that earlier versions wrote. Never write them again: add a folder for a new version."""

import json
import shutil

import pytest
import torch
import torchvision
from conftest import COLOURS, ROOT, make, square_photo
from safetensors.torch import load_file, save_file

from captioner import Captioner, Translator
from captioner.checkpoint import Checkpoint
from captioner.config import load_recipe
from captioner.model.weights import weights_hash
from captioner.training.transfer import lineage

FORMATS = ROOT / "tests/formats"
TRAIN = "train --data . --recipe run/config.toml --out run --resume"
CAPTION = "caption --checkpoint run --output job.jsonl --resume"
WEIGHTS = ["--encoder-weights", "weights.safetensors"]
PHOTOS = [f"{i}.png" for i in range(16)]


def lay_out_inputs(folder):
    """What the files were made from, with no random numbers, which may change between versions."""
    rows = [f"{i}.png,a {COLOURS[i % 4]} square,{'train' if i < 12 else 'val'}" for i in range(16)]
    files = {f"{i}.png": square_photo(COLOURS[i % 4], i // 4) for i in range(16)}
    make(folder, files | {"captions.csv": "\n".join(["image,caption,split", *rows])})
    weights = {}
    for name, value in torchvision.models.resnet18().state_dict().items():
        if name.startswith(("conv1", "bn1", "layer1")):
            pattern = (torch.arange(value.numel()) * 7919 % 257 - 128).view(value.shape) / 1024
            weights[name] = pattern if "conv" in name else value
    save_file(weights, folder / "weights.safetensors")


@pytest.fixture(params=["v1", "v2"])
def written(request, tmp_path, monkeypatch):
    """The folder of one version's files. The test runs in a copy, beside their inputs."""
    lay_out_inputs(shutil.copytree(FORMATS / request.param, tmp_path, dirs_exist_ok=True))
    monkeypatch.chdir(tmp_path)
    return FORMATS / request.param


only_v1, only_v2 = (pytest.mark.parametrize("written", [v], indirect=True) for v in ("v1", "v2"))


def test_a_checkpoint_gives_the_caption_and_maps_that_it_gave(written):
    then = json.loads((written / "caption.json").read_text())
    now = Captioner.load("run", encoder_weights=WEIGHTS[1]).caption("0.png")
    assert (now.text, now.log_prob) == (then["caption"], pytest.approx(then["log_prob"], abs=1e-2))
    maps = torch.tensor([word["attention"] for word in then["words"]])
    torch.testing.assert_close(torch.from_numpy(now.attention), maps, atol=1e-3, rtol=0)


def test_a_recipe_keeps_its_values(written):
    config = load_recipe("run/config.toml")
    assert (config.model.state_size, config.encoder.stage, config.train.lr) == (8, 1, 0.05)


def test_a_run_resumes(cli, written, tmp_path):
    assert cli(*TRAIN.split(), *WEIGHTS, "--epochs", 4)[0] == 0
    log = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    assert (log[:3], len(log)) == ((written / "run/metrics.jsonl").read_text().splitlines(), 4)
    assert load_file("run/state.safetensors")["optimizer/output_bias/step"] == 4 * 6


@only_v1
def test_a_captioning_job_resumes(cli, written, tmp_path):
    assert cli(*CAPTION.split(), *WEIGHTS, *PHOTOS[:3])[0] == 0
    rows = (tmp_path / "job.jsonl").read_text().splitlines()
    assert rows[:2] == (written / "job.jsonl").read_text().splitlines()
    assert [json.loads(row)["image"] for row in rows] == PHOTOS[:3]


@only_v2
def test_a_translation_checkpoint_gives_the_words_and_maps_that_it_gave(written):
    then = json.loads((written / "translation.json").read_text())
    now = Translator.load("translator.safetensors").translate(then["text"])
    assert (now.source, now.text) == (then["source"], then["translation"])
    maps = torch.tensor([word["attention"] for word in then["words"]])
    torch.testing.assert_close(torch.from_numpy(now.attention), maps, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("soft", "8486da6bee2c1c35aa7ea68bacb9a701e576e54e8c91b7aa202a463207ce22f3"),
        ("hard", "65b0fb98d7d2952589eee0071ca9e6b72bd282d0a8a9f80080a18a553f5137eb"),
    ],
)
def test_a_run_from_an_earlier_bundled_model_resumes_with_todays(
    cli, toy_data, tmp_path, monkeypatch, name, released
):
    call = ["train", "--data", toy_data, "--limit", 2, "--init-from", name, "--lr", 0, "--resume"]
    for folder, parent, status in [("own", released, 0), ("other", released[::-1], 2)]:
        with monkeypatch.context() as patch:
            patch.setattr("captioner.training.trainer.lineage", lambda _, parent=parent: parent)
            assert cli(*call, "--out", tmp_path / folder, "--epochs", 1)[0] == 0
        assert cli(*call, "--out", tmp_path / folder, "--epochs", 2)[0] == status
    record = Checkpoint.load(tmp_path / "own").training
    assert (record["epoch"], record["started_from"]) == (2, released)


def test_a_parent_keeps_the_hash_by_which_version_one_runs_knew_it():
    path = FORMATS / "v1/run/best.safetensors"
    stored = {name.removeprefix("decoder."): value for name, value in load_file(path).items()}
    assert lineage(Checkpoint.load(path)) == weights_hash(stored)
