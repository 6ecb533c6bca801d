"""The measures of attention, and training that raises them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import entities, followed, make, objective, photo_features, tiny_decoder
from torch import tensor

from captioner import Captioner
from captioner.config import Config, LossConfig
from captioner.datasets.batches import Example, Target
from captioner.datasets.boxes import Grounded, Phrase, read_boxes
from captioner.datasets.dataset import Photo
from captioner.datasets.inputs import CachedFeatures
from captioner.datasets.readers.layouts import read_datasets
from captioner.encoders.features import Features
from captioner.evaluation.metrics.attention import attention_scores, falls, without
from captioner.evaluation.metrics.correctness import correctness
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.photos.regions import Box, Region
from captioner.words.tokenizers import END, SPECIALS, START, Tokenizer

TOP_LEFT_AND_A_HALF = Region((Box(0, 0, 0.75, 0.5),))  # covers 1, 0.5, 0 and 0 of four cells


def test_correctness_by_hand():
    maps = np.array([[0.8, 0.2, 0, 0], [0.1, 0.2, 0.7, 0], [0.9, 0.1, 0, 0]])
    caption = Grounded(["a", "dog", "runs"], [Phrase(range(2), TOP_LEFT_AND_A_HALF)])
    found = correctness([caption], [maps.reshape(3, 2, 2) / 2])
    assert found["correctness"].keys() == {"all", "medium"}
    assert found["correctness"]["all"] == pytest.approx(
        {"phrases": 1, "best_word": 0.9, "last_word": 0.2, "word_blind": 2.05 / 3, "uniform": 0.375}
        | {"peak": 0, "word_blind_peak": 1, "uniform_peak": 0.25}
    )
    assert found["coverage"] == pytest.approx(0.25 + 0.5 / 3 + 0.7 / 3)


def test_a_uniform_map_earns_nothing_over_the_controls():
    caption = Grounded(["a", "dog"], [Phrase(range(2), TOP_LEFT_AND_A_HALF)])
    marks = correctness([caption], [np.ones((2, 7, 7))])["correctness"]["all"]
    assert [marks[k] for k in ("best_word", "last_word", "word_blind")] == pytest.approx(
        [0.375] * 3
    )
    assert marks["peak"] == marks["word_blind_peak"] == marks["uniform_peak"]


def test_removed_cells_become_the_mean_of_the_rest_and_a_pooled_row_stays():
    features = Features(tensor([[1.0, 2, 6, 9, 50]])[:, :, None], (2, 2))
    left = without(features, tensor([[False, True, False, True]]))
    assert left.values.flatten().tolist() == [1, 3.5, 6, 3.5, 50]


def test_only_a_map_that_shows_what_was_read_beats_random_removal():
    cells = torch.randint(25, (4000,), generator=torch.Generator().manual_seed(1))
    features = torch.eye(25)[cells][:, :, None]

    def fall(alpha):
        rng = torch.Generator().manual_seed(0)
        return (
            falls(lambda f: f.cells[range(4000), cells, 0], Features(features, (5, 5)), alpha, rng)
            .mean(0)
            .tolist()
        )

    assert fall(features[:, :, 0]) == pytest.approx([1, 0.2], abs=0.02)
    assert fall(1 - features[:, :, 0]) == pytest.approx([0, 0.2], abs=0.02)
    assert fall(torch.ones(4000, 25)) == pytest.approx([0.2, 0.2], abs=0.02)


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_the_box_loss_is_minus_the_log_of_each_marked_words_share(attention):
    decoder, features = tiny_decoder(attention), photo_features(2, 4)
    short, long = [START, 3, END], [START, 5, 4, 3, END]
    first, second = np.array([[1, 0.5], [0, 0]]), np.array([[0, 0], [0.25, 1]])
    batch = [
        Example(0, [short, long], [1.0, 1.0], [Target(0, 0, first), Target(1, 2, second)]),
        Example(1, [long], [1.0], [Target(0, 1, first)]),
    ]
    expected = 0
    for example in batch:
        for caption, time, cover in example.targets:
            photo, tokens = features[[example.item]], example.captions[caption][1:-1]
            maps = followed(decoder, photo, tokens, "expectation").maps
            expected -= np.log((maps[time] * cover).sum()) / 3
    boxed, plain = (
        objective(LossConfig(boxes=weight, samples=2, expectation=1.0), decoder, features, batch)[0]
        for weight in (2.0, 0.0)
    )
    assert (boxed - plain).item() == pytest.approx(2 * expected, rel=1e-4)


def scores(cli, data, boxes, run):
    call = ["--data", data, "--boxes", boxes, "--checkpoint", run, "--no-meteor", "--json"]
    status, (line,), _ = cli("evaluate", *call)
    assert status == 0
    return json.loads(line)["attention"]


def test_evaluate_gives_what_explain_and_the_pixels_give(cli, toy_run, toy_data, toy_boxes):
    model, photos = Captioner.load(toy_run), read_datasets([toy_data]).split("test")
    shares = []
    for path, ((words, ((_, region),)),) in read_boxes(toy_boxes, photos).items():
        left, top, right, bottom = (round(4 * edge) for edge in region.boxes[0])
        maps = model.explain(path, " ".join(words)).attention[:, top:bottom, left:right].sum((1, 2))
        shares.append([maps[2:].max(), maps[3], maps.mean(), 0.25])
    marks = scores(cli, toy_data, toy_boxes, toy_run)["correctness"]["all"]
    found = [marks[key] for key in ("best_word", "last_word", "word_blind", "uniform")]
    assert found == pytest.approx(np.mean(shares, 0), abs=1e-3)


def test_faithfulness_in_batches_is_that_of_one_noun_at_a_time():
    tokenizer = Tokenizer((*SPECIALS, "a", "dog", "cat"))
    model, table = TorchModel(Checkpoint(Config(), tokenizer), tiny_decoder()), photo_features(2, 9)
    photos = [Photo(Path(name), (), "val", name) for name in "xy"]
    said = [(["a", "dog"], [1]), (["cat", "a", "big", "dog", "a"], [0, 3])]
    boxes, expected = {}, []
    for item, (caption, nouns) in enumerate(said):
        phrases = [Phrase(range(noun + 1), TOP_LEFT_AND_A_HALF) for noun in nouns]
        boxes[photos[item].path] = [Grounded(caption, phrases)]
        features, tokens = table[[item]], tokenizer.encode(caption).tokens
        whole = followed(model.decoder, features, tokens)
        for noun in nouns:
            weights = tensor(whole.maps[noun]).flatten()
            top_two = weights >= weights.topk(2).values[1]
            left = followed(model.decoder, without(features, top_two[None]), tokens)
            expected.append(whole.log_probs[noun] - left.log_probs[noun])
    inputs = CachedFeatures(photos, np.array([[0], [1]]), table.values.numpy(), table.grid)
    found = attention_scores(model, inputs, boxes, "likeliest")["faithfulness"]
    assert (found["nouns"], found["attended"]) == (3, pytest.approx(np.mean(expected), abs=1e-4))


@pytest.mark.parametrize("setting", ["data.mirror=true", "data.cache=false"])
def test_boxes_teach_the_model_to_look_at_the_square(
    cli, toy_call, toy_data, toy_boxes, tmp_path, setting
):
    call = [*toy_call, "--set", setting, "--set", "model.summary=none", "--boxes", toy_boxes]
    assert cli(*call, "--out", tmp_path)[0] == 0
    assert scores(cli, toy_data, toy_boxes, tmp_path)["correctness"]["all"]["last_word"] > 0.95
    status, _, errors = cli(*call[:-2], "--out", tmp_path, "--resume")
    assert (status, "training data changed" in errors[-1]) == (2, True)


def test_training_reads_no_boxes_of_held_out_photos(cli, toy_call, toy_data, tmp_path):
    text, xml = entities(["[/EN#1/other A big] square"], [([1], (1, 1, 9, 9))])
    for photo in read_datasets([toy_data]).photos:
        if photo.split != "train":
            name = photo.path.stem
            make(tmp_path, {f"Sentences/{name}.txt": text, f"Annotations/{name}.xml": xml})
    status, _, errors = cli(*toy_call, "--boxes", tmp_path, "--out", tmp_path / "run")
    assert (status, errors[-1].endswith("has no boxes for any training photo")) == (1, True)


def test_the_table_has_each_measure(cli, toy_run, toy_data, toy_boxes):
    call = ["--data", toy_data, "--boxes", toy_boxes, "--checkpoint", toy_run, "--no-meteor"]
    lines = [line.split() for line in cli("evaluate", *call)[1]]
    assert ["uniform", "map", "0.250", "0.250"] in lines
    assert lines[-2][:3] == ["the", "most", "attended"]


@pytest.mark.parametrize("options", [["--attention", "none"], ["--set", "data.crop=0.1"]])
def test_boxes_that_could_teach_nothing_are_refused(cli, toy_call, toy_boxes, tmp_path, options):
    status, _, (error,) = cli(*toy_call, *options, "--boxes", toy_boxes, "--out", tmp_path)
    assert (status, "--boxes" in error) == (2, True)
