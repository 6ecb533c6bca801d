from contextlib import nullcontext
from itertools import product

import pytest
import torch
from conftest import objective, photo_features, teacher, tiny_decoder

from captioner.config import LossConfig
from captioner.datasets.batches import Example, collate
from captioner.evaluation.metrics.captions import Cider, Sentence
from captioner.model import speedups
from captioner.model.hard import entropy, sample
from captioner.model.packing import pack
from captioner.training.examples import consensus
from captioner.training.losses import Objective, doubly_stochastic_penalty
from captioner.words.tokenizers import END, START

CAPTION = [START, 3, 4, END]
ONE = [Example(0, [CAPTION], [1.0])]


def gradient(value, decoder):
    parts = torch.autograd.grad(value, list(decoder.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def test_the_penalty_by_hand_and_beside_a_longer_caption():
    alpha = torch.tensor([[0.5, 0.5, 0.0], [0.75, 0.0, 0.25]])
    by_hand = (1 - 1.25) ** 2 + (1 - 0.5) ** 2 + (1 - 0.25) ** 2
    alone = doubly_stochastic_penalty(alpha, pack([[[START, 3, END]]]))
    assert alone.tolist() == [by_hand]

    both = pack([[[START, 3, END]], [[START, 3, 4, 5, END]]])
    steps = torch.full((6, 3), 1 / 3)
    steps[both.rows == 1] = alpha
    assert doubly_stochastic_penalty(steps, both).tolist() == pytest.approx([1 / 3, by_hand])


def test_entropy_by_hand():
    alpha = torch.tensor([[0.5, 0.5, 0.0], [1.0, 0.0, 0.0]], requires_grad=True)
    value = entropy(alpha, pack([[[START, 3, END]]]))
    value.backward()
    assert value.item() == pytest.approx(0.693147)
    assert alpha.grad.isfinite().all()


def test_the_soft_loss_of_a_batch_is_the_weighted_mean_of_its_captions_terms():
    decoder, features = tiny_decoder(), photo_features(2, 4)
    batch = [
        Example(0, [[START, 5, END], CAPTION], [0.5, 1.5]),
        Example(1, [[START, 3, 3, 4, 5, END]], [1.0]),
    ]
    expected = []
    for example in batch:
        photo = features[[example.item]]
        for ids, weight in zip(example.captions, example.weights, strict=True):
            log_probs, seen = teacher(decoder, photo, pack([[ids]]))
            nll = torch.nn.functional.cross_entropy(
                log_probs, torch.tensor(ids[1:]), reduction="sum", label_smoothing=0.2
            )
            penalty = ((1 - seen.alpha.sum(0)) ** 2).sum()
            mean = decoder.annotate(photo).summary
            mixed = decoder.mix(torch.zeros(1, 7), torch.zeros(1, 8), mean)
            bag = decoder.logits(mixed, decoder.start(photo, torch.arange(1), 1)[0]).log_softmax(1)[
                0, ids[1:]
            ]
            expected.append(weight * (nll + 0.7 * penalty - 0.3 * bag.sum()))

    config = LossConfig(label_smoothing=0.2, penalty=0.7, bag_of_words=0.3)
    loss, _ = objective(config, decoder, features, batch)

    expected = torch.stack(expected).mean()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient(loss, decoder), gradient(expected, decoder))


def test_rounding_up_the_rows_changes_neither_the_loss_nor_the_gradient(monkeypatch):
    decoder, features = tiny_decoder(), photo_features(1, 4)

    def loss_and_gradient():
        with torch.autocast("cpu", torch.bfloat16):
            loss, _ = objective(LossConfig(), decoder, features, ONE)
        return loss, gradient(loss, decoder)

    rounded = loss_and_gradient()
    monkeypatch.setattr(speedups, "LEAST_STEP", 0)
    torch.testing.assert_close(rounded, loss_and_gradient(), atol=0.05, rtol=0.02)


@pytest.mark.parametrize("attention", ["soft", "bahdanau", "luong-general"])
def test_a_cells_gradient_in_one_product_is_autograds_own(attention, monkeypatch):
    decoder, features = tiny_decoder(attention), photo_features(1, 4)
    uneven = [Example(0, [CAPTION, CAPTION[:1] + CAPTION[2:]], [1.0, 0.5])]
    at_once = gradient(objective(LossConfig(), decoder, features, uneven)[0], decoder)
    monkeypatch.setattr("captioner.model.decoder.gradients_at_once", nullcontext)
    by_step = gradient(objective(LossConfig(), decoder, features, uneven)[0], decoder)
    torch.testing.assert_close(at_once, by_step)


def exact_bound(decoder, features):
    """L_s = Σ_s p(s | a) log p(y | s, a), over every sequence of locations."""
    caption, locations = pack([[CAPTION]]), features.cells.shape[1]
    bound = 0
    for path in product(range(locations), repeat=len(CAPTION) - 1):
        cells = iter(torch.eye(locations)[list(path), None])
        log_probs, seen = teacher(decoder, features, caption, lambda _, cells=cells: next(cells))
        chance = seen.alpha[range(len(path)), path].prod()
        bound = bound + chance * log_probs[range(len(path)), CAPTION[1:]].sum()
    return bound


@pytest.mark.parametrize("baseline", [0.0, -2.0])
def test_the_mean_reinforce_gradient_is_the_exact_gradient(baseline):
    decoder, features = tiny_decoder("hard"), photo_features(1, 4)
    exact = gradient(-exact_bound(decoder, features), decoder)
    head = torch.cat(
        [torch.full((p.numel(),), "attention" in n) for n, p in decoder.named_parameters()]
    )

    def error(reinforce, copies):
        config = {"estimator": "reinforce", "expectation": 0.0, "entropy": 0.0, "samples": 50}
        config |= {"label_smoothing": 0.0, "bag_of_words": 0.0}
        config = LossConfig(reinforce=reinforce, **config)
        many = [Example(0, [CAPTION] * copies, [1.0] * copies)]
        loss, _ = objective(config, decoder, features, many, baseline)
        gap = gradient(loss, decoder) - exact
        return gap.norm() / exact.norm(), gap[head].norm() / exact[head].norm()

    whole, of_the_head = error(reinforce=1.0, copies=6000)
    assert whole < 0.02
    assert of_the_head < 0.1
    assert error(reinforce=0.0, copies=1)[1] == pytest.approx(1)  # nothing else reaches the head


@pytest.mark.parametrize("estimator", ["reinforce", "straight-through"])
def test_a_caption_that_takes_the_expectation_is_trained_as_a_soft_one(estimator):
    features = photo_features(1, 4)
    config = LossConfig(estimator=estimator, expectation=1.0, entropy=0.0, penalty=0.0)
    hard, soft = (
        gradient(objective(config, decoder, features, ONE)[0], decoder)
        for decoder in (tiny_decoder("hard"), tiny_decoder("soft"))
    )
    torch.testing.assert_close(hard, soft)


def test_the_entropy_term_rewards_a_spread_map_and_a_hard_model_has_no_penalty():
    decoder, features = tiny_decoder("hard"), photo_features(1, 4)
    plain, parts = objective(
        LossConfig(expectation=1.0, entropy=0.0, penalty=0.0), decoder, features, ONE
    )
    loss, _ = objective(
        LossConfig(expectation=1.0, entropy=0.5, penalty=9.0), decoder, features, ONE
    )
    torch.testing.assert_close(loss, plain - 0.5 * 3 * parts["entropy"])


def test_the_baseline_is_a_moving_mean_per_word():
    own, expected = Objective(LossConfig(), hard=True), 0
    for seed in range(3):
        _, parts = own(tiny_decoder("hard", seed=seed), collate(ONE, photo_features(1, 4)))
        expected = 0.9 * expected - 0.1 * parts["nll"]
    torch.testing.assert_close(own.hard.baseline, expected)


def test_samples_follow_alpha():
    torch.manual_seed(0)
    alpha = torch.tensor([0.6, 0.3, 0.1, 0.0])
    torch.testing.assert_close(sample(alpha.repeat(50_000, 1)).mean(0), alpha, atol=0.01, rtol=0)


def test_a_caption_that_agrees_with_the_others_counts_for_more():
    captions = [text.split() for text in ("a brown dog runs", "a brown dog sits", "my holiday")]
    cider = Cider([map(Sentence.of, captions), [Sentence.of(["a", "cat"])]])
    runs, sits, holiday = consensus(captions, cider, 0.5)
    assert runs == sits > 1 > holiday > 0
    assert runs + sits + holiday == pytest.approx(3)
    assert consensus(captions, cider, 0.0) == [1, 1, 1]
    assert consensus(captions[:1], cider, 0.5) == [1]
