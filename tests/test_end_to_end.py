"""The paper's recipe and each kind of encoder: train, score, and caption."""

import json

import pytest
import safetensors.torch
import torch
import torchvision
from conftest import downloads, square_photo

import captioner
from captioner import Captioner, CaptionerError
from captioner.config import EncoderConfig
from captioner.encoders.table import ENCODERS, make_encoder
from captioner.formats.checkpoint import Checkpoint

QUICK = {"data.min_count": 1, "search.max_words": 5, "train.precision": "float32"}
QUICK |= {f"model.{kind}dropout": 0 for kind in ("", "word_", "channel_")}
SMALL = {f"model.{layer}_size": 16 for layer in ("annotation", "embedding", "state")}
PIXELS = torch.randint(256, (1, 224, 224, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Random ones for the encoders that come from torchvision's own server."""
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    vgg = torch.nn.Sequential()  # without its 120 million classifier weights
    vgg.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
    resnet = torchvision.models.resnet101(zero_init_residual=True)
    for name, network in {"vgg19": vgg, "resnet101": resnet}.items():
        safetensors.torch.save_file(network.state_dict(), folder / f"{name}.safetensors")
    return {path.stem: path for path in folder.iterdir()}


def whole_way(data, out, **options):
    """Returns a caption, once the model has learnt and `evaluate` has repeated its score."""
    path = captioner.train(data=data, out=out, limit=2, epochs=2, **options)
    first, second = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    assert second["nll"] < first["nll"]
    scores = captioner.evaluate(data=data, checkpoint=path, split="val", limit=2, no_meteor=True)
    assert scores["rouge_l"] == Checkpoint.load(path).training["val_rouge_l"]
    return Captioner.load(path).caption(square_photo("red", 0))


def test_the_paper_recipe_attends_to_vggs_196_cells(toy_data, weights, tmp_path):
    """Hard attention takes the soft path too, for half of its captions."""
    options = {"recipe": "paper", "attention": "hard", "encoder_weights": weights["vgg19"]}
    result = whole_way(toy_data, tmp_path, set=QUICK | {"model.state_size": 64}, **options)
    assert result.attention.shape[1:] == (14, 14)
    assert Checkpoint.load(tmp_path).weights["cell.from_step.weight"].shape == (4 * 64, 512 + 64)


AT_HAND = ("resnet50", "siglip2", "vgg19", "resnet101")
NAMES = (*ENCODERS, "timm:resnet18.a1_in1k", "hf:facebook/dinov2-small")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[downloads] * (n not in AT_HAND)) for n in NAMES]
)
def test_each_encoder(toy_data, weights, tmp_path, name):
    size = 28 * 2 if "dinov2" in name else 64
    settings = QUICK | SMALL | {"encoder.size": size}
    options = {"encoder": name, "encoder_weights": weights.get(name), "set": settings}
    result = whole_way(toy_data, tmp_path, **options)
    assert result.attention.shape[1:] == ((2, 2) if "resnet" in name else (4, 4))


@downloads
@pytest.mark.parametrize(
    ("by_name", "listed"),
    [
        (EncoderConfig("timm:resnet18.a1_in1k"), EncoderConfig("resnet18")),
        (EncoderConfig("timm:resnet18.a1_in1k", stage=4), EncoderConfig("resnet18", stage=3)),
        (EncoderConfig("hf:facebook/dinov2-small"), EncoderConfig("dinov2")),
    ],
)
def test_a_network_by_name_gives_the_listed_ones_features(by_name, listed):
    found, expected = (make_encoder(config)(PIXELS).cells.float() for config in (by_name, listed))
    assert (found - expected).norm() < 1e-3 * expected.norm()


@downloads
def test_a_registered_name_stands_for_a_timm_model_that_is_tuned_whole(toy_data, tables, tmp_path):
    captioner.register_encoder("small", "timm:resnet18.a1_in1k")
    settings = QUICK | SMALL | {"encoder.size": 32, "train.encoder_lr": 1e-4}
    call = {"data": toy_data, "encoder": "small", "limit": 2, "epochs": 1, "out": tmp_path}
    with pytest.raises(CaptionerError, match=r"train\.frozen_stages=0"):
        captioner.train(**call, set=settings)
    path = captioner.train(**call, set=settings | {"train.frozen_stages": 0})
    tuned = Checkpoint.load(path).encoder_weights["conv1.weight"]
    assert (
        abs(tuned - make_encoder(EncoderConfig("small")).weights["conv1.weight"].numpy()).max() > 0
    )
    assert Captioner.load(path).caption(square_photo("red", 0)).attention.shape[1:] == (1, 1)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder in the place of any repository, and a way to save a model there."""
    monkeypatch.setattr("captioner.encoders.huggingface.has_bfloat16", lambda _: False)
    monkeypatch.setattr(
        "captioner.encoders.huggingface.hub_file",
        lambda name, repository, revision, file="model.safetensors": tmp_path / file,
    )
    colours = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(colours))
    return tmp_path


@pytest.mark.parametrize("kind", ["vit", "clip", "convnext"])
@torch.no_grad()
def test_other_kinds_of_hugging_face_model_give_the_librarys_features(hub, kind):
    t = pytest.importorskip("transformers")
    tiny = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    whole = {
        "vit": lambda: t.ViTForImageClassification(t.ViTConfig(**tiny, patch_size=32)),
        "clip": lambda: t.CLIPModel(t.CLIPConfig(text_config=tiny, vision_config=tiny)),
        "convnext": lambda: t.ConvNextModel(t.ConvNextConfig(hidden_sizes=[8] * 4, depths=[1] * 4)),
    }[kind]().eval()
    whole.save_pretrained(hub)
    tower = whole.vision_model if kind == "clip" else whole.base_model
    images = ((PIXELS / 255 - torch.tensor([0.1, 0.2, 0.3])) / 0.5).permute(0, 3, 1, 2)
    last = tower(images).last_hidden_state
    expected = last.flatten(2).mT if kind == "convnext" else last[:, 1:]
    expected = tower.post_layernorm(expected) if kind == "clip" else expected
    found = make_encoder(EncoderConfig("hf:me/mine"))(PIXELS)
    assert (found.grid, found.pooled.shape) == ((7, 7), (1, 1, 8))
    assert (found.cells - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("kind", ["bert", "my-own"])
def test_a_text_model_or_one_that_brings_its_own_code_is_refused(hub, kind):
    settings = {"model_type": kind, "auto_map": {"AutoModel": "mine.Mine"}}
    (hub / "config.json").write_text(json.dumps(settings))
    with pytest.raises(CaptionerError, match="hf:me/mine: not an image model"):
        make_encoder(EncoderConfig("hf:me/mine"))
