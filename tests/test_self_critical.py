"""Self-critical training, against every caption that a tiny model can write."""

import json
from collections import Counter
from itertools import product

import pytest
import torch
from conftest import photo_features, teacher, tiny_decoder

from captioner.config import Config
from captioner.datasets.batches import Example, collate
from captioner.evaluation.metrics.wording import variety, wording
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.torch_stepper import SamplingStepper
from captioner.model.packing import pack
from captioner.training.self_critical import SelfCritic
from captioner.words.tokenizers import END, SPECIALS, START, UNKNOWN, Tokenizer

TOKENIZER = Tokenizer((*SPECIALS, "a", "dog", "cat"))
EXAMPLES = [
    Example(0, [[START, 3, 4, END], [START, 4, END]], [1.0, 1.0]),
    Example(1, [[START, 3, 5, 5, END]], [1.0]),
    Example(2, [[START, 5, 3, END]], [1.0]),
]
ENDED = [[START, *words, END] for n in (1, 2) for words in product((3, 4, 5), repeat=n)]
CAPTIONS = ENDED + [[START, *words] for words in product((3, 4, 5), repeat=3)]


def critic(**settings):
    settings = {f"loss.{name}": value for name, value in settings.items()}
    return SelfCritic(Config().updated(settings | {"search.max_words": 3}), EXAMPLES, TOKENIZER)


def chances(decoder, photo, temperature):
    """Of each of CAPTIONS, where none is empty or holds a special token."""
    found = []
    for tokens in CAPTIONS:
        log_probs, _ = teacher(decoder, photo, pack([[tokens]]))
        banned = torch.zeros_like(log_probs, dtype=torch.bool)
        banned[:, [START, UNKNOWN]] = banned[0, END] = True
        allowed = (log_probs / temperature).masked_fill(banned, -torch.inf).softmax(1)
        found.append(allowed[range(len(allowed)), tokens[1:]].prod())
    return torch.stack(found)


@pytest.mark.parametrize("temperature", [0.7, 2.0])
def test_each_photos_draws_follow_its_own_distribution(temperature):
    decoder, photos = tiny_decoder(), photo_features(2, 4)
    photos.values.mul_(3)
    drawn = critic().write(SamplingStepper(decoder, photos, 4000, temperature))
    for photo, own in zip((photos[:1], photos[1:]), drawn, strict=True):
        counts = Counter(map(tuple, own))
        assert counts.keys() <= set(map(tuple, CAPTIONS))
        shares = torch.tensor([counts[tuple(tokens)] / 4000 for tokens in CAPTIONS])
        torch.testing.assert_close(shares, chances(decoder, photo, temperature), atol=0.025, rtol=0)


@pytest.mark.parametrize("baseline", ["others", "greedy"])
def test_the_mean_gradient_is_that_of_the_expected_reward(baseline):
    decoder, photo = tiny_decoder(), photo_features(1, 4)
    own = critic(baseline=baseline, temperature=2.0, draws=3)
    expected = chances(decoder, photo, 2.0) @ own.rewards([CAPTIONS], EXAMPLES[:1])[0]
    loss, reward = own(decoder, collate(EXAMPLES[:1] * 4000, photo[[0] * 4000]))
    assert reward.item() == pytest.approx(expected.item(), rel=0.05)
    found, exact = (torch.autograd.grad(v, decoder.embedding.weight)[0] for v in (loss, -expected))
    assert (found - exact).norm() < 0.1 * exact.norm()


def test_a_caption_is_paid_for_ending_where_the_references_do():
    examples = [Example(0, [[START, 4, 3, 4, END]], [1.0]), Example(1, [[START, 5, END]], [1.0])]
    own = SelfCritic(Config(), examples, TOKENIZER)
    # Without the end token, "a dog" and "dog a" would each match the same words and one pair.
    whole, hanging = own.rewards([[[START, 3, 4, END], [START, 4, 3, END]]], examples[:1])[0]
    assert whole > 1.5 * hanging


def test_the_second_stage_raises_the_reward_and_is_not_inherited(cli, toy_run, toy_data, tmp_path):
    call = ["train", "--data", toy_data, "--recipe", "self-critical", "--batch-size", 30]
    status, _, (error,) = cli(*call, "--out", tmp_path / "second")
    assert (status, "--init-from" in error) == (2, True)

    call += ["--init-from", toy_run, "--set", "loss.temperature=1.5", "--lr", 0.01, "--epochs", 3]
    assert cli(*call, "--out", tmp_path / "second")[0] == 0
    _, first, _, last = map(
        json.loads, (tmp_path / "second/metrics.jsonl").read_text().splitlines()
    )
    assert last["reward"] > 1.2 * first["reward"]

    call = ["train", "--data", toy_data, "--init-from", tmp_path / "second", "--limit", 9]
    assert cli(*call, "--epochs", 1, "--out", tmp_path / "third")[0] == 0
    assert Checkpoint.load(tmp_path / "third").config.loss.reward == 0


def test_wording_by_hand():
    captions = [
        "a man with a",
        "a man in a hat in a park",
        "a red hat and a red ball",
        "a man with a",
    ]
    assert wording(captions) | variety(captions) == {
        "bad_endings": 50,
        "repeats": 25,
        "named_twice": 0,
        "distinct": 75,
    }
