"""Training, scoring and extending the models from Python."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import COLOURS, make, square_photo
from torch import nn

import captioner
from captioner import Captioner, CaptionerError
from captioner.cli import _parser
from captioner.datasets.dataset import Dataset, Photo
from captioner.datasets.readers import layouts
from captioner.words.tokenizers import TOKENIZERS, Tokenizer


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run)


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_a_function_takes_each_flag_of_its_command_with_the_same_default(command):
    flags = vars(_parser().parse_args([command, "--data", "x"]))
    flags = {k: v or None for k, v in flags.items() if k not in ("command", "json", "data")}
    defaults = getattr(captioner, command).__kwdefaults__
    assert {name: value or None for name, value in defaults.items()} == flags


def test_train_gives_the_commands_model_and_prints_nothing(toy_options, toy_run, tmp_path, capsys):
    path = captioner.train(**toy_options, out=tmp_path)
    assert (path, capsys.readouterr().out) == (tmp_path / "best.safetensors", "")
    ours, commands = (Captioner.load(run).decoder.state_dict() for run in (path, toy_run))
    torch.testing.assert_close(ours, commands, rtol=0, atol=0)


def test_evaluate_returns_what_the_command_prints(cli, toy_run, toy_data, toy_boxes):
    call = ["--data", toy_data, "--checkpoint", toy_run, "--boxes", toy_boxes, "--beam-size", 2]
    _, (line,), _ = cli("evaluate", *call, "--no-meteor", "--json")
    options = {"checkpoint": toy_run, "boxes": toy_boxes, "beam_size": 2, "no_meteor": True}
    assert captioner.evaluate(data=str(toy_data), **options) == json.loads(line)


def test_predictions_score_as_the_model_that_wrote_them(cli, toy_run, toy_data, tmp_path):
    call = {"data": toy_data, "no_meteor": True}
    own = captioner.evaluate(**call, checkpoint=toy_run, results=tmp_path / "results.json")
    assert cli("caption", toy_data, "--checkpoint", toy_run, "--output", tmp_path / "o.csv")[0] == 0
    rows = json.loads((tmp_path / "results.json").read_text())
    by_stem = {row["image_id"].removesuffix(".png"): row["caption"] for row in rows}
    for predictions in (tmp_path / "results.json", tmp_path / "o.csv", by_stem):
        found = captioner.evaluate(**call, predictions=predictions)
        assert found == {key: own[key] for key in own if key not in ("encoder", "search")}
    wrong = captioner.evaluate(**call, predictions=dict.fromkeys(by_stem, "a small dog"))
    assert wrong["bleu4"] < 1 < own["bleu4"]
    by_stem.popitem()
    with pytest.raises(CaptionerError, match="no caption for 1 of"):
        captioner.evaluate(**call, predictions=by_stem)


def test_predictions_by_a_name_that_two_photos_share_are_refused(tmp_path):
    photos = {"a/x.png": square_photo("red", 0), "b/x.png": square_photo("blue", 0)}
    make(tmp_path, photos | {"val.csv": "image,caption\na/x.png,a red one\nb/x.png,a blue one"})
    call = {"data": tmp_path, "no_meteor": True}
    with pytest.raises(CaptionerError, match=r"several photos are called x\.png"):
        captioner.evaluate(**call, predictions={"x.png": "a red one"})
    assert captioner.evaluate(**call, predictions=tmp_path / "val.csv")["bleu3"] == pytest.approx(
        100
    )


def test_arrays_and_tensors_give_the_images_result(model):
    photo = square_photo("red", 1).resize((80, 48))
    pixels, expected = np.array(photo), model.caption(photo)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [pixels, pixels / 255, pixels.astype(int), pixels.astype(np.uint16) * 257]
    forms += [pixels.transpose(2, 0, 1), np.array(photo.convert("RGBA")), torch.tensor(pixels)]
    forms += [tensor, (tensor / 255).requires_grad_()]
    assert [model.caption(form).log_prob for form in forms] == [expected.log_prob] * len(forms)
    grey = photo.convert("L")
    assert model.caption(np.array(grey)).log_prob == model.caption(grey).log_prob
    batch = [*model.caption_many(torch.stack([tensor, tensor]))]
    assert [result.text for result in batch] == [expected.text] * 2
    assert len(batch[0].overlay().axes) == len(expected.words) + 1
    assert "<iframe" in batch[0]._repr_html_()


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (np.full((8, 8, 3), 200.0), "<ndarray>: its values must be from 0 to 1, not 200"),
        (torch.full((3, 8, 8), -2.0), "<Tensor>: its values must be from 0 to 1, not -2"),
        (np.full((8, 8, 3), np.nan), "not nan"),
        (np.zeros((2, 8, 8, 3)), r"not \(2, 8, 8, 3\)"),
        (np.zeros((0, 8, 3)), "no pixels"),
    ],
)
def test_an_array_that_is_no_photo_is_refused(model, photo, message):
    with pytest.raises(CaptionerError, match=message):
        model.caption(photo)


def test_forward_gives_what_explain_gives_in_the_order_of_its_inputs(model):
    photos = [square_photo("red", 0), square_photo("blue", 3), square_photo("green", 1)]
    texts = ["a square", "A big blue square on grey", "a mauve square"]
    found = model.forward(photos, texts)
    assert found.logits.shape == (3, 7, len(model.vocabulary))
    assert (found.hidden.shape, found.annotations.shape) == ((3, 7, 32), (3, 4, 4, 32))
    assert found.mask.sum(1).tolist() == [3, 7, 4]
    assert [model.vocabulary[token] for token in found.tokens[0, :3]] == ["a", "square", "<end>"]
    for row, explained in enumerate(map(model.explain, photos, texts)):
        maps = found.attention[row, : len(explained.words)].detach()
        np.testing.assert_allclose(maps, explained.attention, atol=2e-3)
        assert found.log_probs[row].sum().item() == pytest.approx(explained.log_prob, abs=0.02)
    for wrong in ((photos, texts[:2]), (photos[0], texts[0]), ([], [])):
        with pytest.raises(CaptionerError, match="one text for each"):
            model.forward(*wrong)


@pytest.mark.parametrize("channel", range(3))
def test_the_gradient_of_a_word_by_the_photo_is_its_finite_difference(model, channel):
    torch.manual_seed(0)
    photo = torch.randint(60, 190, (3, 64, 64)) / 255
    step = torch.zeros(3, 1, 1).index_fill(0, torch.tensor(channel), 1 / 255)
    # A photo moves in whole grey levels, too far for one slope, so slopes are summed along a path.
    path = torch.stack([photo + level * step for level in range(9)]).requires_grad_()
    blue = model.forward([*path], ["a big blue"] * len(path)).log_probs[:, 2]
    (gradients,) = torch.autograd.grad(blue.sum(), path)
    rise = torch.trapezoid((gradients * step).sum((1, 2, 3)))
    assert rise.item() == pytest.approx((blue[-1] - blue[0]).item(), rel=0.1)


def test_a_loss_of_ones_own_trains_the_model_and_save_keeps_it(toy_run, tmp_path):
    model, photo = Captioner.load(toy_run), square_photo("red", 0)
    optimizer = torch.optim.Adam(model.decoder.attention.parameters(), 0.03)
    for _ in range(20):
        optimizer.zero_grad()
        (-model.forward([photo], ["a big red"]).attention[0, 2, 3, 3].log()).backward()
        optimizer.step()
    model.save(tmp_path / "mine.safetensors")
    before, after = (
        Captioner.load(path).explain(photo, "a big red").attention[2, 3, 3]
        for path in (toy_run, tmp_path / "mine.safetensors")
    )
    assert after > 2 * before


class Centred(captioner.Head):
    """It has a scalar weight, and a buffer that is not stored."""

    def __init__(self, config, annotation_size):
        super().__init__(config, annotation_size)
        self.strength = nn.Parameter(torch.tensor(3.0))
        self.register_buffer("middle", torch.tensor([1.0, 2.0]), persistent=False)

    def scores(self, query, memory):
        distances = (memory.places() - self.middle).square().sum(1)
        return -self.strength * distances.expand(len(query.hidden), -1)


def test_a_head_of_ones_own_trains_further_and_is_never_imported_by_its_checkpoint(
    toy_options, tables, tmp_path
):
    captioner.register_head("centred", Centred)
    first = captioner.train(**toy_options | {"epochs": 1}, attention="centred", out=tmp_path / "a")
    second = captioner.train(
        data=toy_options["data"], init_from=first, epochs=1, out=tmp_path / "b"
    )
    maps = Captioner.load(second).caption(square_photo("red", 0)).attention
    assert (maps.reshape(len(maps), -1).argmax(1) == 1 * 4 + 2).all()

    make(tmp_path, {"centred.py": "open('imported', 'w')"})
    call = [sys.executable, "-m", "captioner", "caption", "a.jpg", "--checkpoint", second]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert "needs the head 'centred', which is not registered" in line
    assert (done.returncode, (tmp_path / "imported").exists()) == (1, False)


class Colours(captioner.Encoder):
    """The mean colour of each of 2 × 4 cells."""

    def network(self):
        return nn.AdaptiveAvgPool2d((2, 4))


def test_an_encoder_of_ones_own_may_have_a_grid_that_is_not_square(
    toy_options, toy_boxes, tables, tmp_path
):
    captioner.register_encoder("colours", Colours)
    settings = toy_options["set"] | {"encoder.stage": 0, "model.channel_dropout": 0}
    options = toy_options | {"encoder": "colours", "encoder_weights": None, "set": settings}
    path = captioner.train(**options | {"epochs": 6}, boxes=toy_boxes, out=tmp_path)
    result = Captioner.load(path).caption(square_photo("blue", 2))
    assert (result.words[2], result.attention.shape[1:]) == ("blue", (2, 4))
    assert result.attention[3, 1, :2].sum() > 0.9
    call = {"data": options["data"], "checkpoint": path, "boxes": toy_boxes, "no_meteor": True}
    assert captioner.evaluate(**call)["attention"]["correctness"]["all"]["last_word"] > 0.9


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: captioner.register_head("soft", Centred), "built in"),
        (lambda: captioner.register_head("../x", Centred), "plain word"),
        (lambda: captioner.register_head("mine", nn.Linear), "subclass of captioner.Head"),
        (lambda: captioner.register_head("mine", Centred, like="sharp"), "like must be one of"),
        (lambda: captioner.register_encoder("vgg19", Colours), "built in"),
        (lambda: captioner.register_encoder("mine", nn.Linear), "subclass of captioner.Encoder"),
        (lambda: captioner.register_encoder("mine", "os:system"), "hf:OWNER/MODEL"),
    ],
)
def test_a_wrong_registration_says_what_is_allowed(tables, register, message):
    with pytest.raises(CaptionerError, match=message):
        register()


def test_a_row_in_the_table_of_layouts_reads_a_new_kind_of_dataset(tmp_path, monkeypatch):
    def read(file, hints):
        if file.path.suffix != ".bin":
            return None
        return Dataset(["binary"], [Photo(file.path.with_suffix(".png"), ("a dog",), "val", 0)])

    monkeypatch.setattr(layouts, "LAYOUTS", [layouts.Layout(read, r"\w+\.bin"), *layouts.LAYOUTS])
    make(tmp_path, {"a.bin": bytes(range(256)), "a.png": ""})
    assert layouts.read_datasets([tmp_path]).formats == ["binary"]


class Halves(Tokenizer):
    """Cuts a word after its second letter, so that "green" and "grey" begin alike."""

    name = "halves"

    def pieces(self, word):
        word = word.lower()
        return [f"{word[:2]}+", word[2:]] if len(word) > 2 else [word]

    def regroup(self, pieces):
        words = " ".join(pieces).replace("+ ", "+").split()
        return [(word.replace("+", ""), len(word.rstrip("+").split("+"))) for word in words]


def test_with_several_tokens_a_word_results_boxes_and_rewards_are_still_of_words(
    toy_options, toy_boxes, tmp_path, monkeypatch
):
    monkeypatch.setitem(TOKENIZERS, Halves.name, Halves)
    monkeypatch.setattr("captioner.training.photo_corpus.TOKENIZER", Halves())
    data = {"data": toy_options["data"], "boxes": toy_boxes}
    first = captioner.train(**toy_options | data | {"epochs": 6}, out=tmp_path / "first")
    model = Captioner.load(first)
    assert {"gr+", "een", "ey"} < {*model.vocabulary}
    for colour in COLOURS:
        result = model.caption(square_photo(colour, 3))
        assert result.words[:4] == ["a", "big", colour, "square"]
    tokens = model.forward([result.image], [result.text])
    assert result.probabilities[2] == pytest.approx(
        tokens.log_probs[0, 3:5].sum().exp().item(), 0.02
    )
    assert result.attention[2] == pytest.approx(tokens.attention[0, 3:5].mean(0).detach(), abs=0.01)
    assert model.explain(result.image, "a grim square").unknown == [False, True, False]
    scores = captioner.evaluate(**data, checkpoint=first, no_meteor=True)
    assert scores["bleu4"] > 95 and scores["attention"]["correctness"]["all"]["last_word"] > 0.9

    captioner.train(
        **data, init_from=first, recipe="self-critical", epochs=1, out=tmp_path / "next"
    )
    assert json.loads((tmp_path / "next/metrics.jsonl").read_text().splitlines()[1])["reward"] > 1
