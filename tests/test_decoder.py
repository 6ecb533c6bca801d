import random

import numpy as np
import pytest
import torch
from conftest import objective, photo_features, teacher, tiny_decoder
from hypothesis import given, settings
from hypothesis import strategies as st

from captioner.config import LossConfig
from captioner.datasets.batches import Example, Target, collate, epoch_batches
from captioner.encoders.features import Features
from captioner.model.family import FAMILY
from captioner.model.packing import pack
from captioner.model.speedups import Dropout
from captioner.words.tokenizers import END, START

PAPER = {"annotation_size": 0, "query_word": False, "feed_mean": False, "tie_embeddings": False}
BATCHES = st.lists(
    st.lists(st.lists(st.integers(3, 5), max_size=6), min_size=1, max_size=4),
    min_size=1,
    max_size=4,
)


def test_the_decoder_is_the_papers_equations_round_torchs_own_lstm():
    model, a = tiny_decoder(**PAPER), torch.randn(4, 5)
    head, tokens = model.attention, [START, 3, 5, 4, END]
    lstm = torch.nn.LSTMCell(7 + 5, 8)
    order = torch.arange(32).view(4, 8)[[0, 1, 3, 2]].flatten()  # torch's gates are i, f, g, o
    from_context, from_state = model.cell.from_step.weight[order].split([5, 8], 1)
    lstm.weight_ih.data = torch.cat([model.cell.from_word.weight[order], from_context], 1)
    lstm.weight_hh.data = from_state
    lstm.bias_ih.data, lstm.bias_hh.data = model.cell.from_word.bias[order], torch.zeros(32)

    h, c = model.initial_state(a.mean(0)).chunk(2)
    alphas, log_probs = [], []
    for y in tokens[:-1]:
        e = [head.score(torch.tanh(head.from_state(h) + head.from_annotation(a_i))) for a_i in a]
        alphas.append(torch.cat(e).softmax(0))
        z = model.gate(h).sigmoid() * (alphas[-1] @ a)
        embedded = model.embedding.weight[y]
        h, c = lstm(torch.cat([embedded, z]), (h, c))
        mixed = torch.tanh(embedded + model.deep_output(torch.cat([h, z])))
        log_probs.append((model.output(mixed) + model.output_bias).log_softmax(0))

    found, seen = teacher(model, Features(a[None], (2, 2)), pack([[tokens]]))
    torch.testing.assert_close(seen.alpha, torch.stack(alphas))
    torch.testing.assert_close(found, torch.stack(log_probs))


@settings(max_examples=40)
@given(BATCHES)
def test_a_captions_probabilities_do_not_depend_on_its_batch(photos):
    model, features = tiny_decoder(), photo_features(len(photos), 4)
    photos = [[[START, *words, END] for words in captions] for captions in photos]
    packed = pack(photos)
    together, _ = teacher(model, features, packed)
    assert len(packed.slots) == sum(map(len, photos))
    for row, slot in enumerate(packed.slots.tolist()):
        photo, place = divmod(slot, packed.width)
        alone, _ = teacher(model, features[[photo]], pack([[photos[photo][place]]]))
        torch.testing.assert_close(together[packed.rows == row], alone, atol=1e-4, rtol=1e-4)


def test_without_attention_the_map_is_uniform():
    _, seen = teacher(tiny_decoder("none"), photo_features(1, 4), pack([[[START, 3, END]]]))
    assert (seen.weights == 0.25).all()


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(100_001, 4))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert (Dropout(rate).eval()(torch.ones(9)) == 1).all()


@given(st.lists(st.integers(1, 5), min_size=1, max_size=200), st.integers(1, 50))
def test_an_epoch_holds_each_example_once_in_batches_of_about_the_size(counts, size):
    examples = [
        Example(i, [[0] * (i % 7)] * count, [1.0] * count) for i, count in enumerate(counts)
    ]
    batches = epoch_batches(examples, size, "seed")
    assert sorted(example for batch in batches for example in batch) == examples
    assert all(0 < sum(len(e.captions) for e in batch) < 1.5 * size + 5 for batch in batches)
    assert batches == epoch_batches(examples, size, "seed")


def random_examples(rng, count, most=5):
    def example(item):
        lengths = [rng.randint(1, 14) for _ in range(rng.choice([1, most]))]
        captions = [[START, *rng.choices([3, 4, 5], k=length), END] for length in lengths]
        boxed = [Target(0, 0, np.array([[1, 0.5], [0, 0]]))] * (item % 2)
        return Example(item, captions, [rng.random() for _ in captions], boxed)

    return [*map(example, range(count))]


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("count", [1, 7, 16])
def test_padding_a_batch_to_a_fixed_shape_changes_neither_the_loss_nor_the_gradient(name, count):
    decoder, features = tiny_decoder(name), photo_features(count, 4)
    examples, config = random_examples(random.Random(count), count), LossConfig(expectation=1.0)

    def outcome(fixed):
        loss, terms = objective(config, decoder, features, examples, fixed=fixed)
        return loss, terms, torch.autograd.grad(loss, [*decoder.parameters()])

    torch.testing.assert_close(outcome(True), outcome(False), atol=1e-4, rtol=1e-3)


def test_an_epoch_of_fixed_batches_has_few_shapes():
    batches = epoch_batches(random_examples(random.Random(0), 6000), 160, "seed")

    def shapes(fixed):
        built = (collate(batch, photo_features(len(batch), 4), fixed=fixed) for batch in batches)
        return {(len(b.inputs), b.captions.width, *b.captions.sizes) for b in built}

    assert len(shapes(True)) <= 12 < 100 < len(shapes(False))
