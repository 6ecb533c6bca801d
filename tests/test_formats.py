"""Files that earlier versions wrote. Never write them again: add a folder for a new version."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torchvision
from conftest import COLOURS, ROOT, make, rewritten, square_photo
from safetensors.torch import load_file, save_file

from captioner import Captioner, Translator
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import file_digest
from captioner.formats.recipe import load_recipe
from captioner.formats.tensors import weights_hash

FORMATS = ROOT / "tests/formats"
TRAIN = "train --data . --recipe run/config.toml --out run --resume"
CAPTION = "caption --checkpoint run --output job.jsonl --resume"
BEGUN = "train --data more.csv --epochs 2 --batch-size 4 --out begun --resume"
BEGUN += " --set train.precision=float32 --set search.max_words=4"
WEIGHTS = ["--encoder-weights", "weights.safetensors"]
GET_BEST_1 = "git show 555ce1c:checkpoints/best-1.safetensors"
PHOTOS = [f"{i}.png" for i in range(16)]


def lay_out_inputs(folder):
    """What the files were made from, with no random numbers, which may change between versions."""
    rows = [f"{i}.png,a {COLOURS[i % 4]} square,{'train' if i < 12 else 'val'}" for i in range(16)]
    files = {f"{i}.png": square_photo(COLOURS[i % 4], i // 4) for i in range(16)}
    table = "\n".join(["image,caption,split", *rows])
    make(folder, files | {"captions.csv": table, "more.csv": table.replace("red", "ruby")})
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


only_v1, only_v2, only_v3 = (
    pytest.mark.parametrize("written", [version], indirect=True) for version in ("v1", "v2", "v3")
)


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


@only_v1
def test_a_captioning_job_of_version_2_knows_its_photos(cli, written, tmp_path):
    shutil.copytree(FORMATS / "job-v2", tmp_path, dirs_exist_ok=True)
    make(tmp_path, {"0.ppm": b"P6 1 1 255 abc", "1.ppm": b"P6 1 1 255 new"})
    assert cli(*CAPTION.split(), *WEIGHTS, "0.ppm", "1.ppm")[0] == 0
    rows = [*map(json.loads, (tmp_path / "job.jsonl").read_text().splitlines())]
    assert [row["caption"] == "as it was" for row in rows] == [True, False]


@only_v2
def test_a_translation_checkpoint_gives_the_words_and_maps_that_it_gave(written):
    then = json.loads((written / "translation.json").read_text())
    now = Translator.load("translator.safetensors").translate(then["text"])
    assert (now.source, now.text) == (then["source"], then["translation"])
    maps = torch.tensor([word["attention"] for word in then["words"]])
    torch.testing.assert_close(torch.from_numpy(now.attention), maps, atol=1e-3, rtol=0)


def ends_as_the_unbroken_run_did(cli, written, *more):
    """`begun` stopped in its first epoch. It started from v2's run, and adds the word "ruby"."""
    status, _, errors = cli(*BEGUN.split(), *WEIGHTS, *more)
    assert status == 0, errors
    then, now = (
        [json.loads(line)["nll"] for line in path.read_text().splitlines()]
        for path in (written / "unbroken.jsonl", Path("begun/metrics.jsonl"))
    )
    assert now == pytest.approx(then, rel=1e-3)
    model, parent = Checkpoint.load("begun"), Checkpoint.load(FORMATS / "v2/run")
    assert model.tokenizer.vocabulary == (*parent.tokenizer.vocabulary, "ruby")
    assert model.training["started_from"] == parent.digest()


@only_v2
def test_a_run_from_another_model_needs_that_models_words_once(cli, written, tmp_path):
    for more in ([], ["--init-from", FORMATS / "v1/run"]):
        status, _, errors = cli(*BEGUN.split(), *WEIGHTS, *more)
        assert (status, "the model that it began from" in errors[-1]) == (2, True)
    ends_as_the_unbroken_run_did(cli, written, "--init-from", "run")
    shutil.rmtree("run")
    assert cli(*BEGUN.split(), *WEIGHTS, "--init-from", "run", "--epochs", 3)[0] == 0


@only_v2
def test_a_run_that_needs_best_1_says_where_it_is_and_goes_on_with_it(cli, written, monkeypatch):
    monkeypatch.setattr("captioner.training.run.BEST_1_WEIGHTS", Checkpoint.load("run").digest())
    for more in ([], ["--init-from", "best"], ["--init-from", "best-1"]):
        status, _, (line,) = cli(*BEGUN.split(), *WEIGHTS, *more)
        assert (status, GET_BEST_1 in line, "--init-from" in line) == (2, True, True)
    ends_as_the_unbroken_run_did(cli, written, "--init-from", "run/best.safetensors")


@only_v1
def test_a_job_that_needs_best_1_says_where_it_is_and_goes_on_with_it(cli, written, monkeypatch):
    monkeypatch.setattr("captioner.outputs.jobs.BEST_1_FILE", file_digest("run"))
    call, output = ["caption", "--output", "job.jsonl", "--resume", *PHOTOS[:3]], Path("job.jsonl")
    before = output.read_text()
    for more in ([], ["--checkpoint", "best"], ["--checkpoint", "best-1"]):
        status, _, (line,) = cli(*call, *more)
        assert (status > 0, GET_BEST_1 in line, output.read_text()) == (True, True, before)
    assert cli(*call, *WEIGHTS, "--checkpoint", "run/best.safetensors")[0] == 0
    assert output.read_text().removeprefix(before).count("\n") == 1


@only_v3
@pytest.mark.parametrize("more", [[], ["--init-from", "gone"], ["--init-from", "soft"]])
def test_a_run_goes_on_when_its_starting_model_is_gone_or_has_changed(cli, written, more):
    ends_as_the_unbroken_run_did(cli, written, *more)


@pytest.mark.parametrize("written", ["v6"], indirect=True)
def test_a_run_remembers_the_score_of_its_starting_model(cli, written):
    assert cli(*BEGUN.split(), *WEIGHTS, "--epochs", 3)[0] == 0
    log = Path("begun/metrics.jsonl").read_text().splitlines()
    assert (log[:3], len(log)) == ((written / "begun/metrics.jsonl").read_text().splitlines(), 4)
    assert json.loads(log[0])["epoch"] == 0


@pytest.mark.parametrize("epoch_done", [True, False])
def test_a_version_two_run_from_an_earlier_bundled_model_resumes(
    cli, toy_data, tmp_path, epoch_done
):
    call = ["train", "--data", toy_data, "--limit", 2, "--init-from", "soft", "--lr", 0, "--resume"]
    assert cli(*call, "--out", tmp_path, "--epochs", 1)[0] == 0

    def as_before(header, _):
        header["version"], header["fingerprint"]["starting model"] = 2, "an earlier soft"

    rewritten(tmp_path / "state.safetensors", tmp_path / "state.safetensors", as_before)
    if not epoch_done:
        (tmp_path / "best.safetensors").unlink()
    assert cli(*call, "--out", tmp_path, "--epochs", 2)[0] == 0
    record = Checkpoint.load(tmp_path).training
    assert (record["epoch"], record["started_from"]) == (2, "an earlier soft")


def test_a_parent_keeps_the_hash_by_which_version_one_runs_knew_it():
    path = FORMATS / "v1/run/best.safetensors"
    stored = {
        name.removeprefix("decoder."): value.numpy() for name, value in load_file(path).items()
    }
    assert Checkpoint.load(path).digest() == weights_hash(stored)
