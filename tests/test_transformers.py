"""The transformer encoders, against the library's own loader. The first run downloads them."""

import numpy as np
import pytest
import torch
from conftest import SAMPLES, downloads, square_photo
from PIL import Image

from captioner import Captioner
from captioner.config import EncoderConfig
from captioner.encoders import table
from captioner.encoders.loading import load_encoder
from captioner.encoders.table import make_encoder
from captioner.encoders.tower_download import VISION
from captioner.encoders.towers import Layout, VisionTower
from captioner.encoders.weights import tower_of
from captioner.errors import CaptionerError, UsageError
from captioner.formats.checkpoint import Checkpoint

transformers = pytest.importorskip("transformers")

CAT = Image.open(SAMPLES / "cat.jpg").convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
PIXELS = torch.from_numpy(np.array(CAT))[None]


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    for module in ("huggingface", "siglip"):
        monkeypatch.setattr(f"captioner.encoders.{module}.has_bfloat16", lambda _: False)


@pytest.mark.parametrize("size", [12, 8, 20])
@torch.no_grad()
def test_our_vision_tower_is_the_librarys_at_its_own_size_and_at_others(size):
    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "intermediate_size": 48, "image_size": 12, "patch_size": 4}
    config = transformers.SiglipVisionConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    theirs = transformers.SiglipVisionModel(config).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # so that every bias and norm matters
    ours = VisionTower(Layout(width=12, layers=3, heads=2, patch=4, side=3)).eval()
    ours.load_state_dict(tower_of(theirs.state_dict(), VISION))

    images = torch.randn(2, 3, size, size)
    expected = theirs(images, output_hidden_states=True, interpolate_pos_encoding=True)
    torch.testing.assert_close(
        ours(images, 3), (expected.last_hidden_state, expected.pooler_output)
    )
    early = ours.post_layernorm(expected.hidden_states[1])
    torch.testing.assert_close(ours(images, 1), (early, expected.pooler_output))


@downloads
@pytest.mark.parametrize(
    ("name", "kind", "side"), [("siglip2", "SiglipVisionModel", 14), ("dinov2", "Dinov2Model", 16)]
)
@torch.no_grad()
def test_features_are_the_librarys_tokens_in_two_by_two_blocks_then_its_pooled_output(
    name, kind, side
):
    processor = transformers.AutoImageProcessor.from_pretrained(table.ENCODERS[name].model)
    images = processor(CAT, do_resize=False, return_tensors="pt")
    output = getattr(transformers, kind).from_pretrained(table.ENCODERS[name].model)(**images)
    blocks = output.last_hidden_state[0, -side * side :].view(side // 2, 2, side // 2, 2, -1)
    expected = torch.cat([blocks.mean((1, 3)).flatten(0, 1), output.pooler_output])

    (features,) = make_encoder(EncoderConfig(name, grid=side // 2))(PIXELS).values
    assert (features - expected).norm() < 1e-3 * expected.norm()


@downloads
@torch.no_grad()
def test_a_stage_is_the_last_layer_of_a_shorter_network():
    encoder = make_encoder(EncoderConfig("dinov2", stage=3))
    short = transformers.Dinov2Model.from_pretrained(
        table.ENCODERS["dinov2"].model, num_hidden_layers=3
    )
    expected = short(encoder.normalise(PIXELS)).last_hidden_state[:, 1:]
    assert (encoder(PIXELS).cells - expected).norm() < 1e-3 * expected.norm()


@downloads
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 230}, "multiple of 14"),
        ({"grid": 17}, "16 cells wide, so encoder.grid cannot be 17"),
        ({"name": "resnet18", "stage": 6}, "resnet18 has 4"),
    ],
)
def test_a_grid_that_cannot_be_had_is_refused(settings, message):
    with pytest.raises(CaptionerError, match=message):
        make_encoder(EncoderConfig(**{"name": "dinov2"} | settings))


@downloads
def test_another_networks_weights_are_refused(toy_weights):
    with pytest.raises(CaptionerError, match=r"resnet18\.safetensors: not Hugging Face's dinov2"):
        make_encoder(EncoderConfig("dinov2", weights=str(toy_weights)))


def test_without_the_extra_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setattr(table, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match=r"dinov2 needs .*\.\[transformers\]"):
        make_encoder(EncoderConfig("dinov2"))


@downloads
def test_a_transformers_last_layer_can_be_tuned_and_is_stored(cli, toy_data, tmp_path):
    settings = ["encoder.size=42", "data.min_count=1", "train.encoder_lr=1e-4"]
    settings += ["train.frozen_stages=11", "search.max_words=6"]
    call = ["train", "--data", toy_data, "--encoder", "dinov2", "--limit", 4, "--epochs", 1]
    status, _, errors = cli(*call, *(f"--set={s}" for s in settings), "--out", tmp_path)
    assert status == 0, errors
    model = Checkpoint.load(tmp_path)
    assert model.config.model.summary == "pooled"
    before, after = make_encoder(model.config.encoder).trunk, load_encoder(model).trunk
    pairs = zip(before.named_parameters(), after.parameters(), strict=True)
    changed = {name for (name, old), new in pairs if not torch.equal(old, new)}
    assert {name.split(".")[2] for name in changed if name.startswith("encoder")} == {"11"}
    assert Captioner.load(tmp_path).caption(square_photo("red", 0)).attention.shape[1:] == (3, 3)
