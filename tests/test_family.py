"""Each model against a plain loop written from its paper, one location and one word at a time."""

import math
import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from conftest import objective, photo_features, search, teacher, tiny_decoder

from captioner.config import LossConfig, ModelConfig
from captioner.datasets.batches import Example
from captioner.datasets.inputs import Sentences
from captioner.encoders.features import Features
from captioner.model.annotators import SentenceAnnotator
from captioner.model.family import FAMILY
from captioner.model.heads import Additive
from captioner.model.packing import pack
from captioner.model.steps import make_decoder
from captioner.words.tokenizers import END, PADDING, START

TOKENS = [START, 3, 5, 4, 4, 3, 5, 3, END]
SENTENCE = [3, 4, 4, 2, 3, 4]
AS_IN_THE_PAPERS = {"query_word": False, "feed_mean": False}


def score(name, head, h, cue, a_i):
    """`cue` is W_y E y_{t-1}, or 0."""
    if name in ("none", "cho"):
        return torch.zeros(())
    if name == "luong-dot":
        return h @ a_i
    if name == "luong-concat":
        w = torch.cat([head.from_state.weight, head.from_annotation.weight], 1)
        return head.score.weight[0] @ torch.tanh(
            w @ torch.cat([h, a_i]) + head.from_annotation.bias + cue
        )
    if name.startswith("luong"):
        return h @ head.from_annotation.weight @ a_i
    return head.score.weight[0] @ torch.tanh(head.from_state(h) + head.from_annotation(a_i) + cue)


def weights(name, head, h, cue, a, t, shape, radius=1):
    places = list(product(*map(range, shape)))
    centre = None
    if name == "luong-local-m":
        stride = 1 if len(shape) == 1 else round(len(a) / 12)
        centre = places[min(t * stride, len(a) - 1)]
    if name == "luong-local-p":
        w_p, v_p = head.centre[0].weight, head.centre[2].weight
        centre = [
            s * torch.sigmoid(v @ torch.tanh(w_p @ h)) for s, v in zip(shape, v_p, strict=False)
        ]
    gaps = [[i - p for i, p in zip(place, centre or place, strict=True)] for place in places]
    raw = torch.stack([score(name, head, h, cue, a_i) for a_i in a]).double().exp()
    raw = raw * torch.tensor([all(abs(gap) <= radius for gap in offset) for offset in gaps])
    alpha = (raw / raw.sum()).float()
    if name == "luong-local-p":
        distances = torch.stack([sum(gap**2 for gap in offset) for offset in gaps])
        alpha = alpha * torch.exp(-distances / (2 * (radius / 2) ** 2))
    return alpha


def torch_cell(model, kind):
    """torch's own cell with the model's weights, as (input, h, c) to (h, c)."""
    ours, feed = model.cell, model.cell.feed_size
    from_mean = [ours.from_mean.weight] if ours.from_mean else []
    size = 7 + feed + 6 * len(from_mean)
    if kind == "gru":
        cell = torch.nn.GRUCell(size, 8)
        order, from_state = torch.arange(24), ours.from_state.weight
        from_feed = ours.from_feed.weight if feed else torch.zeros(24, 0)
    else:
        cell = torch.nn.LSTMCell(size, 8)
        order = torch.arange(32).view(4, 8)[[0, 1, 3, 2]].flatten()  # torch has i, f, g, o
        from_feed, from_state = ours.from_step.weight.split([feed, 8], 1)
    cell.weight_ih.data = torch.cat([ours.from_word.weight, from_feed, *from_mean], 1)[order]
    cell.weight_hh.data, cell.bias_ih.data = from_state[order], ours.from_word.bias[order]
    cell.bias_hh.data.zero_()
    return lambda x, h, c: (cell(x, h), c) if kind == "gru" else cell(x, (h, c))


def annotations(model, name, inputs):
    """a_i, and the vector that the first state comes from."""
    layers = model.annotate
    if inputs.is_floating_point():
        a, mean = (layers.linear(0.3 * torch.layer_norm(x, [5])) for x in (inputs, inputs.mean(0)))
        return layers.reader(a)[0] if name == "bahdanau" else a, mean
    a, last = layers.reader(layers.embedding(inputs) * math.sqrt(7))
    assert len(last) == 1 + (name == "bahdanau")
    return last.repeat(len(a), 1) if name in ("none", "cho") else a, last.flatten()


def by_the_paper(model, name, inputs, shape, ours, cell="auto", query="auto", input_feeding=True):
    """With `ours`, the last word joins an additive score, and the summary the cell's input."""
    luong = name.startswith("luong")
    kind = cell if cell != "auto" else "gru" if name in ("cho", "bahdanau") else "lstm"
    current = luong if query == "auto" else query == "current"
    advance, (a, summary) = torch_cell(model, kind), annotations(model, name, inputs)
    first = model.initial_state(summary)
    h, c, carried = first[:8], first[8:], torch.zeros(7 if luong else a.shape[1])

    def read(h, embedded, t):
        cued = ours and not current and name in ("soft", "hard", "bahdanau", "luong-concat")
        cue = model.attention.from_word.weight @ embedded if cued else 0
        alpha = weights(name, model.attention, h, cue, a, t, shape)
        z = a[alpha.argmax()] if name == "hard" else alpha @ a
        return alpha, z * model.gate(h).sigmoid() if name in ("soft", "hard", "none") else z

    alphas, log_probs = [], []
    for t, y in enumerate(TOKENS[:-1]):
        embedded = model.embedding.weight[y]
        if not current:
            alpha, z = read(h, embedded, t)
        fed = carried if luong or current else z
        h, c = advance(torch.cat([embedded, *[fed] * input_feeding, *[summary] * ours]), h, c)
        if current:
            alpha, z = read(h, embedded, t)
        out = torch.tanh(model.deep_output(torch.cat([h, z])) + (0 if luong else embedded))
        carried = out if luong else z
        alphas.append(alpha)
        log_probs.append((model.embedding.weight @ out + model.output_bias).log_softmax(0))
    return torch.stack(alphas), torch.stack(log_probs)


def followed(model, inputs, tokens=(TOKENS,)):
    return teacher(model, inputs, pack([[caption] for caption in tokens]))


@pytest.mark.parametrize("sentences", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in FAMILY),
        ("luong-general", {"input_feeding": False}),
        ("luong-general", {"query": "previous"}),
        ("luong-local-p", {"cell": "gru"}),
        ("bahdanau", {"cell": "lstm", "query": "current"}),
        ("bahdanau", {"input_feeding": False}),
        ("hard", {"query": "current"}),
        ("luong-concat", {"query": "previous"}),
    ],
)
@pytest.mark.parametrize("ours", [True, False], ids=["as users get it", "as in the paper"])
def test_each_model_is_its_equations(name, settings, sentences, ours):
    changes = settings | ({} if ours else AS_IN_THE_PAPERS)
    model = tiny_decoder(name, sentences=sentences, window=1, **changes)
    inputs, shape = (torch.tensor(SENTENCE), (6,)) if sentences else (torch.randn(24, 5), (4, 6))
    alphas, log_probs = by_the_paper(model, name, inputs, shape, ours, **settings)
    found, seen = followed(model, inputs[None] if sentences else Features(inputs[None], shape))
    torch.testing.assert_close(seen.alpha, alphas, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(found, log_probs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILY)
def test_padding_gets_no_weight_and_a_sentence_does_not_depend_on_its_batch(name):
    model = tiny_decoder(name, words=9, sentences=True, window=1)
    sources = Sentences([[3], SENTENCE, [4, 2, 3], [2, 2]])
    together = search(model, sources.batch(range(4)), max_words=8)
    for item, found in enumerate(together):
        (alone,) = search(model, sources.batch([item]), max_words=8)
        length = len(sources.tokens[item])
        assert [h.tokens for h in found] == [h.tokens for h in alone]
        assert (found[0].maps[:, length:] == 0).all()
        np.testing.assert_allclose(found[0].maps[:, :length], alone[0].maps, atol=1e-4)

    def loss(items):
        batch = [Example(item, [TOKENS], [1.0]) for item in items]
        return objective(LossConfig(expectation=1.0), model, sources.batch(items), batch)[0]

    torch.testing.assert_close(loss(range(4)), sum(loss([item]) for item in range(4)) / 4)


def test_the_monotonic_window_is_cut_at_both_edges_and_stays_at_the_last_word():
    model = tiny_decoder("luong-local-m", sentences=True, window=1)
    _, seen = followed(model, torch.tensor([[3, 4, 2, 3, PADDING, PADDING]]))
    windows = [row.nonzero()[:, 0].tolist() for row in seen.alpha]
    assert windows == [[0, 1], [0, 1, 2], [1, 2, 3], *[[2, 3]] * 5]

    _, seen = followed(tiny_decoder("luong-local-m", window=1), photo_features(1, 49), [[3] * 15])
    windows = [row.nonzero()[:, 0].tolist() for row in seen.alpha]
    assert (windows[0], windows[-1]) == ([0, 1, 7, 8], [40, 41, 47, 48])


@pytest.mark.parametrize(
    ("sentences", "push", "window"),
    [
        (True, -50, [0, 1, 2]),
        (True, 50, [4, 5]),
        (False, -50, [0, 1, 2, 5, 6, 7, 10, 11, 12]),
        (False, 50, [18, 19, 23, 24]),
    ],
)
def test_the_predicted_window_at_the_edges(sentences, push, window):
    model = tiny_decoder("luong-local-p", sentences=sentences, window=2)
    model.attention.centre.register_forward_hook(lambda *args: torch.full_like(args[2], push))
    inputs = torch.tensor([[*SENTENCE, PADDING]]) if sentences else photo_features(1, 25)
    assert followed(model, inputs)[1].alpha[0].nonzero()[:, 0].tolist() == window


@pytest.mark.parametrize("sentences", [False, True])
def test_the_gradient_reaches_the_predicted_centre(sentences):
    model = tiny_decoder("luong-local-p", sentences=sentences)
    inputs = torch.tensor([SENTENCE]) if sentences else photo_features(1, 25)
    objective(LossConfig(), model, inputs, [Example(0, [TOKENS], [1.0])])[0].backward()
    moved = model.attention.centre[2].weight.grad.abs().sum(1) > 0
    assert moved.tolist() == [True, not sentences]


def learn_toy_task(name, reverse, steps=140):
    """Returns how often the next word is right, and how often the peak is on its source word."""
    torch.manual_seed(0)
    rng = random.Random(0)
    sizes = {f"{layer}_size": 32 for layer in ("annotation", "embedding", "state", "attention")}
    quiet = {"dropout": 0.0, "channel_dropout": 0.0, "word_dropout": 0.0, "feed_mean": False}
    config = ModelConfig(name, reader="both", window=3, **sizes, **quiet)
    model = make_decoder(config, SentenceAnnotator(config, 23), 23)
    losses = LossConfig(label_smoothing=0.0, bag_of_words=0.0, penalty=0.0)
    optimizer = torch.optim.Adam(model.parameters(), 0.015, fused=True)
    # With no attention, a longer sentence would not fit in so small a vector.
    lengths = (4, 5) if FAMILY[name].attends else (2, 3)

    def draw(count):
        sources = [rng.sample(range(3, 23), rng.choice(lengths)) for _ in range(count)]
        targets = [[START, *(source[::-1] if reverse else source), END] for source in sources]
        return Sentences(sources).batch(range(count)), targets

    for step in range(steps):
        inputs, targets = draw(32)
        examples = [Example(0, [target], [1.0]) for target in targets]
        objective(losses, model, inputs, examples)[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.param_groups[0]["lr"] = 0.015 * min(1, 3 * (1 - step / steps))
        optimizer.step()
        optimizer.zero_grad()

    inputs, targets = draw(100)
    packed = pack([[target] for target in targets])
    log_probs, seen = teacher(model.eval(), inputs, packed)
    looked_at = inputs[packed.slots[packed.rows], seen.alpha.argmax(1)]
    words = packed.targets != END
    return [(f == packed.targets)[words].float().mean() for f in (log_probs.argmax(1), looked_at)]


@pytest.mark.parametrize("name", FAMILY)
def test_each_model_learns_to_reverse_a_sentence_and_finds_the_alignment(name):
    # A monotonic window cannot run backwards, so that model copies.
    right, aligned = learn_toy_task(name, reverse=name != "luong-local-m")
    assert right > 0.9
    assert aligned > 0.85 or not FAMILY[name].attends


def test_the_additive_score_by_sigmoid_gives_the_weights_of_the_one_by_tanh(monkeypatch):
    monkeypatch.setitem(FAMILY, "plain", replace(FAMILY["soft"], head=Additive))
    quick, plain, inputs = tiny_decoder("soft"), tiny_decoder("plain"), photo_features(1, 9)
    assert type(quick.attention) is not type(plain.attention)
    torch.testing.assert_close(followed(quick, inputs), followed(plain, inputs), atol=1e-4, rtol=0)
