"""These run on each kind of device that the machine has."""

import json

import pytest
import torch
from conftest import objective, photo_features, search, square_photo, tiny_decoder

from captioner import Captioner
from captioner.config import EncoderConfig, LossConfig
from captioner.datasets.batches import Example
from captioner.devices import choose_device
from captioner.encoders.table import make_encoder
from captioner.errors import UsageError
from captioner.model.family import FAMILY
from captioner.words.tokenizers import END, PADDING, START

GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not module.is_available(), reason=f"no {name}"))
    for name, module in (("cuda", torch.cuda), ("mps", torch.mps))
]


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize("sentences", [False, True])
@pytest.mark.parametrize("attention", FAMILY)
def test_mixed_precision_gives_about_the_loss_of_float32_and_searches(attention, sentences, device):
    decoder = tiny_decoder(
        attention, sentences=sentences, dropout=0.0, channel_dropout=0.0, word_dropout=0.0
    ).train()
    inputs = torch.tensor([[3, 4, 2], [4, 3, PADDING]]) if sentences else photo_features(2, 9)
    batch = [Example(0, [[START, 3, 4, END]], [1.0]), Example(1, [[START, 5, END]], [1.0])]
    config = LossConfig(expectation=1.0)
    expected, _ = objective(config, decoder, inputs, batch)

    inputs = inputs.to(device)
    with torch.autocast(device, torch.bfloat16):
        loss, _ = objective(config, decoder.to(device), inputs, batch, fixed=device != "cpu")
        beams = search(decoder, inputs, max_words=3)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in decoder.parameters())
    assert [len(beam) for beam in beams] == [3, 3]


@pytest.mark.parametrize("device", GPUS)
def test_a_run_moves_between_a_gpu_and_the_cpu(cli, toy_call, tmp_path, device):
    call = [*toy_call, "--resume", "--out", tmp_path]
    assert cli(*call, "--device", device)[0] == cli(*call, "--epochs", 5)[0] == 0
    photo = square_photo("red", 0)
    there, here = (Captioner.load(tmp_path, device=d).caption(photo) for d in (device, "cpu"))
    assert there.words == here.words
    assert "red" in here.words


@pytest.mark.parametrize("device", GPUS)
def test_boxes_the_reward_and_a_tuned_encoder_train_on_a_gpu_and_score_as_on_the_cpu(
    cli, toy_run, toy_data, toy_boxes, tmp_path, device
):
    data = ["--data", toy_data, "--boxes", toy_boxes]
    settings = ["--set=loss.reward=1", "--set=train.encoder_lr=1e-5", "--set=data.mirror=true"]
    call = ["train", *data, *settings, "--init-from", toy_run, "--epochs", 12, "--out", tmp_path]
    assert cli(*call, "--device", device)[0] == 0
    call = ["evaluate", *data, "--checkpoint", tmp_path, "--no-meteor", "--json", "--device"]
    there, here = (json.loads(cli(*call, name)[1][0])["attention"] for name in (device, "cpu"))
    assert there["correctness"]["all"] == pytest.approx(here["correctness"]["all"], abs=0.01)
    assert there["faithfulness"] == pytest.approx(here["faithfulness"], abs=0.01)
    assert here["correctness"]["all"]["last_word"] > 0.9


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("name", ["siglip", "dinov2"])
def test_a_transformer_gives_about_the_same_features_on_a_gpu(name, device):
    transformers = pytest.importorskip("transformers")
    small = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
    layouts = {
        "siglip": transformers.SiglipVisionConfig(),
        "dinov2": transformers.Dinov2Config(**small),
    }
    weights = transformers.AutoModel.from_config(layouts[name]).state_dict()
    encoder = make_encoder(EncoderConfig(name, grid=7), weights)
    pixels = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8)
    here, there = (encoder.to(d)(pixels).values.float().cpu() for d in ("cpu", device))
    assert (there - here).norm() < 0.05 * here.norm()


@pytest.mark.skipif(torch.mps.is_available(), reason="it needs a device that does not work")
def test_auto_passes_over_a_device_that_does_not_work(monkeypatch):
    lines, broken = [], torch.device("mps")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: broken)
    monkeypatch.setattr("captioner.devices.log.warning", lambda *args: lines.append(args))
    assert (choose_device("auto").type, len(lines)) == ("cpu", 1)
    with pytest.raises(UsageError, match="cannot use the device 'mps'"):
        choose_device("mps")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("auto") == broken


class LikeMps(torch.Tensor):
    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        assert "adaptive" not in function.__name__
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("device", ["like mps", *GPUS])
def test_a_grid_need_not_divide_the_map(toy_weights, device):
    encoder = make_encoder(EncoderConfig("resnet18", weights=str(toy_weights), grid=3))
    maps = torch.randn(2, 4, 7, 7)
    there = maps.as_subclass(LikeMps) if device == "like mps" else maps.to(device)
    cells = encoder.on_grid(there).values
    assert cells.device == there.device
    assert torch.allclose(cells[:, 1].cpu(), maps[..., :3, 2:5].mean((2, 3)), atol=1e-6)
