import json
import os

import pytest
import safetensors.torch
import torch
import torchvision
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

from captioner.config import EncoderConfig
from captioner.encoders.table import make_encoder
from captioner.errors import CaptionerError


@pytest.mark.parametrize(
    ("name", "stage", "size", "layer", "shape"),
    [
        ("resnet18", 0, 224, "layer4", (49, 512)),
        ("resnet18", 2, 64, "layer2", (64, 128)),
        ("resnet50", 0, 224, "layer4", (49, 2048)),
        ("resnet50", 3, 224, "layer3", (196, 1024)),
        ("resnet101", 4, 96, "layer4", (9, 2048)),
        ("vgg19", 0, 224, "features.35", (196, 512)),
    ],
)
def test_features_are_torchvisions(tmp_path, name, stage, size, layer, shape):
    torch.manual_seed(0)
    if name == "vgg19":  # without its 120 million classifier weights
        network = torch.nn.Sequential()
        network.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
    else:
        network = torchvision.models.get_model(name)
        network(torch.randn(4, 3, 64, 64))  # gives the batch norms statistics to fold
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    pixels = torch.randint(256, (1, size, size, 3), dtype=torch.uint8)
    images = normalize(
        pixels.permute(0, 3, 1, 2) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    )
    expected = create_feature_extractor(network.eval(), [layer])(images)[layer]

    encoder = make_encoder(EncoderConfig(name, stage, size, str(tmp_path / "weights.pth")))
    features = encoder(pixels).values

    assert features.shape == (1, *shape)
    assert encoder.width == shape[1]
    expected = expected.permute(0, 2, 3, 1).reshape(features.shape)
    assert (features - expected).norm() < 1e-3 * expected.norm()


def test_the_hash_follows_the_values_not_the_file(toy_weights, tmp_path):
    def hash_of(path):
        return make_encoder(EncoderConfig("resnet18", weights=str(path))).weights_hash

    weights = safetensors.torch.load_file(toy_weights)
    torch.save(weights, tmp_path / "same.pth")
    torch.save(weights | {"bn1.bias": weights["bn1.bias"] + 1}, tmp_path / "other.pth")
    assert hash_of(toy_weights) == hash_of(tmp_path / "same.pth") != hash_of(tmp_path / "other.pth")


def test_another_networks_weights_are_refused(toy_weights):
    with pytest.raises(CaptionerError, match="not torchvision's resnet50"):
        make_encoder(EncoderConfig("resnet50", weights=str(toy_weights)))


def test_a_pickled_object_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": MakesAFolder()}, tmp_path / "weights.pth")
    with pytest.raises(CaptionerError, match=r"weights\.pth: not a"):
        make_encoder(EncoderConfig("resnet18", weights=str(tmp_path / "weights.pth")))
    assert not (tmp_path / "ran").exists()


def test_only_the_cache_tells_bfloat16_from_float32(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    layout = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=32)
    transformers.ViTModel(layout).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({}))
    module = "captioner.encoders.huggingface"
    monkeypatch.setattr(
        f"{module}.hub_file",
        lambda name, repository, revision, file="model.safetensors": tmp_path / file,
    )
    monkeypatch.setattr(f"{module}.has_bfloat16", lambda _: False)
    encoder = make_encoder(EncoderConfig("hf:some/vit", size=32))
    recorded, pixels = encoder.identity(), torch.full((1, 32, 32, 3), 99)
    assert encoder.cache_identity() == recorded
    exact = encoder(pixels).values

    monkeypatch.setattr(f"{module}.has_bfloat16", lambda _: True)
    rounded = recorded | {"precision": "bfloat16"}
    assert (encoder.identity(), encoder.cache_identity()) == (recorded, rounded)
    assert not torch.equal(encoder(pixels).values, exact)
    assert "precision" not in encoder.thawed(0).cache_identity()
    monkeypatch.setattr(f"{module}.has_bfloat16", lambda _: False)  # moved, but already rounded
    assert encoder.cache_identity() == rounded


@pytest.mark.parametrize("scale", [1e9, torch.nan])
def test_weights_that_give_no_finite_features_get_one_line(
    cli, toy_call, toy_weights, tmp_path, scale
):
    weights, path = safetensors.torch.load_file(toy_weights), tmp_path / "wild.safetensors"
    safetensors.torch.save_file(weights | {"conv1.weight": scale * weights["conv1.weight"]}, path)
    status, _, errors = cli(*toy_call, "--encoder-weights", path, "--out", tmp_path / "run")
    assert (status, f"{path}: gives features that are not finite" in errors[-1]) == (1, True)
