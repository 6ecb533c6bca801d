import onnxruntime
import pytest
import torch
from conftest import SAMPLES, downloads
from test_files import like_windows  # noqa: F401
from torch.nn.functional import cosine_similarity

from captioner import Captioner
from captioner.config import EncoderConfig
from captioner.encoders import merging
from captioner.encoders.table import make_encoder
from captioner.encoders.towers import Layout, VisionTower
from captioner.files import cache_root
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.engine_encoder import EngineEncoder
from captioner.inference.loading import pace
from captioner.onnx import graphs, int8_siglip
from captioner.photos.loading import load_pixels


@pytest.mark.parametrize("name", ["resnet50", "siglip2", pytest.param("resnet18", marks=downloads)])
def test_int8_features_are_near_the_float_ones_and_the_graph_is_built_once(name, monkeypatch):
    encoder = make_encoder(EncoderConfig(name))
    pixels = torch.stack([torch.tensor(load_pixels(path, 224)) for path in SAMPLES.iterdir()])
    found, expected = (
        EngineEncoder(encoder, "int8")(pixels).values.float(),
        encoder(pixels).values.float(),
    )
    assert cosine_similarity(found, expected, dim=2).mean() > 0.93
    if name == "resnet50":  # at 0.3, `soft` takes the cat for a baby
        assert (found - expected).norm() < 0.2 * expected.norm()
    assert 0.9 < found.norm() / expected.norm() < 1.1

    monkeypatch.delattr(graphs, "int8_graph")
    again = EngineEncoder(encoder, "int8")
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


def test_merging_joins_the_cheapest_pairs_and_loses_nothing_of_a_patch():
    torch.manual_seed(0)
    patches = torch.randn(1, 50, 8)
    tokens, members, details = patches, torch.eye(50), torch.zeros(50, 8)
    for _ in range(4):
        rows, sizes = tokens[0], members.sum(1)

        def cost(even, odd, rows=rows, sizes=sizes):
            weight = sizes[even] * sizes[odd] / (sizes[even] + sizes[odd])
            return (rows[even] - rows[odd]).square().sum() * weight**merging.WARD

        count, odds = len(rows), range(1, len(rows), 2)
        offers = sorted(min((cost(e, o), e, o) for o in odds) for e in range(0, count, 2))
        groups = dict(enumerate({*row.nonzero()[:, 0].tolist()} for row in members))
        for _, even, odd in offers[: round(merging.SHARE * count)]:
            groups[odd] |= groups.pop(even)
        tokens, members, details, _ = merging.merged(tokens, members, details)
        assert sorted(row.nonzero()[:, 0].tolist() for row in members) == sorted(
            map(sorted, groups.values())
        )
        torch.testing.assert_close(tokens[0], members @ patches[0] / members.sum(1, True))
        torch.testing.assert_close(members.T @ tokens[0] + details, patches[0])


@torch.no_grad()
def test_a_tower_whose_patches_repeat_is_not_changed_by_merging():
    """With no positions, equal patches stay equal, so each merge is exact if its bias is right."""
    torch.manual_seed(0)
    tower = VisionTower(Layout(width=32, layers=7, heads=4, patch=1, side=8)).eval()
    tower.embeddings.position_embedding.weight.zero_()
    for block in tower.encoder.layers:
        block.self_attn.out_proj.weight.mul_(4)
    colours = torch.randn(3, 5)[:, torch.randint(5, (64,))]
    image, kept = colours.view(1, 3, 8, 8), torch.randint(64, (64,))
    ranges = int8_siglip.measure(tower, torch.randn(8, 3, 8, 8))
    graph = int8_siglip.Graph(tower, ranges).model(6, 8, merging=True)
    assert sum(node.op_type == "TopK" for node in graph.graph.node) == 7 - merging.WHOLE_BLOCKS
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    maps, pooled = session.run(None, {"images_0": image.numpy(), "kept_1": kept.numpy()})
    found = torch.from_numpy(maps).flatten(2).mT, torch.from_numpy(pooled)
    for rounded, exact in zip(found, tower(image, 6, kept), strict=True):
        assert (rounded - exact).norm() < 0.04 * exact.norm()


@pytest.mark.parametrize(
    ("fast", "on_cpu", "best", "soft"),
    [
        (None, True, "int8", "exact"),
        (None, False, "exact", "exact"),
        (True, False, "abridged", "abridged"),
        (False, True, "exact", "exact"),
    ],
)
def test_an_encoder_runs_as_it_did_in_training_unless_the_user_chooses(fast, on_cpu, best, soft):
    assert [pace(Checkpoint.load(name), fast, on_cpu) for name in ("best", "soft")] == [best, soft]


def test_fast_still_finds_the_cup_and_the_spoon():
    model = Captioner.load(fast=True)
    assert "cat" in model.caption(SAMPLES / "cat.jpg").text
    _, spoon, _, _, cup = model.explain(SAMPLES / "coffee.jpg", "a spoon beside a cup").boxes
    assert cup[0] < spoon[0] and cup[1] < spoon[1]


def test_a_damaged_graph_is_built_again(like_windows):  # noqa: F811
    photo = SAMPLES / "photographer.jpg"
    in_use = Captioner.load("soft", fast=True)
    before = in_use.caption(photo)
    assert "man" in before.words
    assert "cat" in in_use.caption(SAMPLES / "cat.jpg").words
    (graph,) = cache_root().glob("engines/resnet50*-abridged/encoder.onnx")
    graph.write_bytes(graph.read_bytes()[:1000])
    assert Captioner.load("soft", fast=True).caption(photo).log_prob == before.log_prob
    assert graph in like_windows


def test_another_encoder_gets_one_line(cli, toy_run):
    call = ["caption", SAMPLES / "cat.jpg", "--checkpoint", toy_run, "--fast"]
    status, _, (error,) = cli(*call)
    assert (status, "another encoder" in error) == (2, True)
