import pytest
import torch
from conftest import SAMPLES
from test_files import like_windows  # noqa: F401
from torch.nn.functional import cosine_similarity

from captioner import Captioner
from captioner.config import EncoderConfig
from captioner.data.images import load_pixels
from captioner.encoders.table import make_encoder
from captioner.files import cache_root
from captioner.runtime import int8, quantize


@pytest.mark.parametrize("name", ["resnet50", "resnet18"])
def test_int8_features_are_near_the_float_ones_and_the_graph_is_built_once(name, monkeypatch):
    encoder = make_encoder(EncoderConfig(name))
    pixels = torch.stack([torch.tensor(load_pixels(path, 224)) for path in SAMPLES.iterdir()])
    found, expected = (
        int8.Int8Encoder(encoder)(pixels).values.float(),
        encoder(pixels).values.float(),
    )
    assert cosine_similarity(found, expected, dim=2).mean() > 0.93
    assert 0.9 < found.norm() / expected.norm() < 1.1

    monkeypatch.delattr(quantize, "Graph")
    again = int8.Int8Encoder(encoder)
    assert torch.equal(again(pixels).values.float(), found)
    assert again.cache_identity() == again.identity() != encoder.cache_identity()


def test_a_damaged_graph_is_built_again(like_windows):  # noqa: F811
    photo = SAMPLES / "photographer.jpg"
    in_use = Captioner.load("soft", fast=True)
    before = in_use.caption(photo)
    assert "man" in before.words
    (graph,) = (cache_root() / "fast").glob("resnet50*")
    graph.write_bytes(graph.read_bytes()[:1000])
    assert Captioner.load("soft", fast=True).caption(photo).log_prob == before.log_prob
    assert graph in like_windows


def test_another_encoder_or_a_missing_extra_gets_one_line(cli, toy_run, monkeypatch):
    call = ["caption", SAMPLES / "cat.jpg", "--checkpoint", toy_run, "--fast"]
    status, _, (error,) = cli(*call)
    assert (status, "another encoder" in error) == (2, True)
    monkeypatch.setattr(int8, "find_spec", lambda _: None)
    status, _, (error,) = cli(*call)
    assert (status, "[fast]" in error) == (2, True)
