import onnxruntime
import pytest
import torch
from conftest import SAMPLES, downloads
from test_files import like_windows  # noqa: F401
from torch.nn.functional import cosine_similarity

from captioner import Captioner
from captioner.config import EncoderConfig
from captioner.encoders.table import make_encoder
from captioner.encoders.towers import Layout, VisionTower
from captioner.files import cache_root
from captioner.inference import int8_encoder as int8
from captioner.onnx import int8_siglip, tracing
from captioner.photos.loading import load_pixels


@pytest.mark.parametrize("name", ["resnet50", "siglip2", pytest.param("resnet18", marks=downloads)])
def test_int8_features_are_near_the_float_ones_and_the_graph_is_built_once(name, monkeypatch):
    encoder = make_encoder(EncoderConfig(name))
    pixels = torch.stack([torch.tensor(load_pixels(path, 224)) for path in SAMPLES.iterdir()])
    found, expected = (
        int8.Int8Encoder(encoder)(pixels).values.float(),
        encoder(pixels).values.float(),
    )
    assert cosine_similarity(found, expected, dim=2).mean() > 0.93
    if name == "resnet50":  # at 0.3, `soft` takes the cat for a baby
        assert (found - expected).norm() < 0.2 * expected.norm()
    assert 0.9 < found.norm() / expected.norm() < 1.1

    monkeypatch.delattr(tracing, "int8_graph")
    again = int8.Int8Encoder(encoder)
    assert torch.equal(again(pixels).values.float(), found)
    assert again.cache_identity() == again.identity() != encoder.cache_identity()


@pytest.mark.parametrize(("stage", "side"), [(2, 4), (1, 3)])
@torch.no_grad()
def test_the_int8_transformer_is_the_tower_but_for_rounding(stage, side):
    """Every weight is random, so that each one counts, and only some patches are kept."""
    torch.manual_seed(0)
    tower = VisionTower(Layout(width=32, layers=2, heads=4, patch=2, side=4)).eval()
    for parameter in tower.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    images, kept = torch.randn(8, 3, 2 * side, 2 * side), torch.randint(side**2, (side**2,))
    graph = int8_siglip.Graph(tower, int8_siglip.measure(tower, images)).model(stage, side)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    maps, pooled = session.run(None, {"images_0": images.numpy(), "kept_1": kept.numpy()})
    found = torch.from_numpy(maps).flatten(2).mT, torch.from_numpy(pooled)
    for rounded, exact in zip(found, tower(images, stage, kept), strict=True):
        assert (rounded - exact).norm() < 0.025 * exact.norm()


def test_a_damaged_graph_is_built_again(like_windows):  # noqa: F811
    photo = SAMPLES / "photographer.jpg"
    in_use = Captioner.load("soft", fast=True)
    before = in_use.caption(photo)
    assert "man" in before.words
    assert "cat" in in_use.caption(SAMPLES / "cat.jpg").words
    (graph,) = cache_root().glob("engines/resnet50*-int8/encoder.onnx")
    graph.write_bytes(graph.read_bytes()[:1000])
    assert Captioner.load("soft", fast=True).caption(photo).log_prob == before.log_prob
    assert graph in like_windows


def test_another_encoder_gets_one_line(cli, toy_run):
    call = ["caption", SAMPLES / "cat.jpg", "--checkpoint", toy_run, "--fast"]
    status, _, (error,) = cli(*call)
    assert (status, "another encoder" in error) == (2, True)
