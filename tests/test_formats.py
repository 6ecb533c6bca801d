"""Files that earlier versions wrote. Never write them again: add a folder for a new version."""

import json
import shutil

import pytest
import torch
import torchvision
from conftest import COLOURS, ROOT, make, square_photo
from safetensors.torch import load_file, save_file

from captioner import Captioner
from captioner.config import load_recipe

V1 = ROOT / "tests/formats/v1"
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


@pytest.fixture(autouse=True)
def version_one(tmp_path, monkeypatch):
    lay_out_inputs(shutil.copytree(V1, tmp_path, dirs_exist_ok=True))
    monkeypatch.chdir(tmp_path)


def test_a_checkpoint_gives_the_caption_and_maps_that_it_gave():
    then = json.loads((V1 / "caption.json").read_text())
    now = Captioner.load("run", encoder_weights=WEIGHTS[1]).caption("0.png")
    assert (now.text, now.log_prob) == (then["caption"], pytest.approx(then["log_prob"], abs=1e-2))
    maps = torch.tensor([word["attention"] for word in then["words"]])
    torch.testing.assert_close(torch.from_numpy(now.attention), maps, atol=1e-3, rtol=0)


def test_a_recipe_keeps_its_values():
    config = load_recipe("run/config.toml")
    assert (config.model.state_size, config.encoder.stage, config.train.lr) == (8, 1, 0.05)


def test_a_run_resumes(cli, tmp_path):
    assert cli(*TRAIN.split(), *WEIGHTS, "--epochs", 4)[0] == 0
    log = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    assert (log[:3], len(log)) == ((V1 / "run/metrics.jsonl").read_text().splitlines(), 4)
    assert load_file("run/state.safetensors")["optimizer/output_bias/step"] == 4 * 6


def test_a_captioning_job_resumes(cli, tmp_path):
    assert cli(*CAPTION.split(), *WEIGHTS, *PHOTOS[:3])[0] == 0
    rows = (tmp_path / "job.jsonl").read_text().splitlines()
    assert rows[:2] == (V1 / "job.jsonl").read_text().splitlines()
    assert [json.loads(row)["image"] for row in rows] == PHOTOS[:3]
