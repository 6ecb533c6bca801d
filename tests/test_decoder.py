import pytest
import torch
from conftest import tiny_decoder
from hypothesis import given
from hypothesis import strategies as st

from captioner.data.batches import Example, epoch_batches
from captioner.data.text import END, START
from captioner.model.dropout import Dropout
from captioner.model.hard import expectation
from captioner.model.packing import pack

CPU = torch.device("cpu")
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

    found, seen = model(a[None], pack([[tokens]], CPU), expectation)
    torch.testing.assert_close(seen.alpha, torch.stack(alphas))
    torch.testing.assert_close(found, torch.stack(log_probs))


@given(BATCHES)
def test_a_captions_probabilities_do_not_depend_on_its_batch(photos):
    model, features = tiny_decoder(), torch.randn(len(photos), 4, 5)
    photos = [[[START, *words, END] for words in own] for own in photos]
    packed = pack(photos, CPU)
    together, _ = model(features, packed, expectation)
    assert len(packed.slots) == sum(map(len, photos))
    for row, slot in enumerate(packed.slots.tolist()):
        photo, place = divmod(slot, packed.width)
        alone, _ = model(features[photo, None], pack([[photos[photo][place]]], CPU), expectation)
        torch.testing.assert_close(together[packed.rows == row], alone, atol=1e-4, rtol=1e-4)


def test_without_attention_the_map_is_uniform():
    _, seen = tiny_decoder("none")(
        torch.randn(1, 4, 5), pack([[[START, 3, END]]], CPU), expectation
    )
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
