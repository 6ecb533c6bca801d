"""Each model against a plain loop written from its paper, one location and one word at a time."""

import math
import random
import re
from itertools import product

import pytest
import torch
from conftest import ROOT, tiny_decoder

from captioner import family
from captioner.config import Config, LossConfig, ModelConfig, SearchConfig
from captioner.data.batches import Example
from captioner.data.sources import Sources
from captioner.data.text import END, PADDING, START
from captioner.family import FAMILY
from captioner.model import heads
from captioner.model.decoder import Decoder
from captioner.model.packing import pack
from captioner.model.search import beam_search
from captioner.training.losses import Objective

CPU = torch.device("cpu")
TOKENS = [START, 3, 5, 4, 4, 3, 5, 3, END]
SENTENCE = [3, 4, 4, 2, 3, 4]
PLAIN = {"query_word": False, "feed_mean": False, "window": 1}


def score(name, head, h, a_i):
    if name in ("none", "cho"):
        return torch.zeros(())
    if name == "luong-dot":
        return h @ a_i
    if name == "luong-concat":
        w = torch.cat([head.from_state.weight, head.from_annotation.weight], 1)
        return head.score.weight[0] @ torch.tanh(
            w @ torch.cat([h, a_i]) + head.from_annotation.bias
        )
    if name.startswith("luong"):
        return h @ head.from_annotation.weight @ a_i
    return head.score.weight[0] @ torch.tanh(head.from_state(h) + head.from_annotation(a_i))


def weights(name, head, h, a, t, shape, radius=1):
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
    raw = torch.stack([score(name, head, h, a_i) for a_i in a]).double().exp()
    raw = raw * torch.tensor([all(abs(gap) <= radius for gap in own) for own in gaps])
    alpha = (raw / raw.sum()).float()
    if name == "luong-local-p":
        distances = torch.stack([sum(gap**2 for gap in own) for own in gaps])
        alpha = alpha * torch.exp(-distances / (2 * (radius / 2) ** 2))
    return alpha


def torch_cell(model, kind):
    """torch's own cell with the model's weights, as (input, h, c) to (h, c)."""
    ours = model.cell
    if kind == "gru":
        cell = torch.nn.GRUCell(7 + model.feed_size, 8)
        order, from_state = torch.arange(24), ours.from_state.weight
        from_feed = ours.from_feed.weight if model.feed_size else torch.zeros(24, 0)
    else:
        cell = torch.nn.LSTMCell(7 + model.feed_size, 8)
        order = torch.arange(32).view(4, 8)[[0, 1, 3, 2]].flatten()  # torch has i, f, g, o
        from_feed, from_state = ours.from_step.weight.split([model.feed_size, 8], 1)
    cell.weight_ih.data = torch.cat([ours.from_word.weight, from_feed], 1)[order]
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


def by_the_paper(model, name, inputs, shape, cell="auto", query="auto", input_feeding=True):
    luong = name.startswith("luong")
    kind = cell if cell != "auto" else "gru" if name in ("cho", "bahdanau") else "lstm"
    current = luong if query == "auto" else query == "current"
    advance, (a, summary) = torch_cell(model, kind), annotations(model, name, inputs)
    first = model.initial_state(summary)
    h, c, carried = first[:8], first[8:], torch.zeros(7 if luong else a.shape[1])

    def read(h, t):
        alpha = weights(name, model.attention, h, a, t, shape)
        z = a[alpha.argmax()] if name == "hard" else alpha @ a
        return alpha, z * model.gate(h).sigmoid() if name in ("soft", "hard", "none") else z

    alphas, log_probs = [], []
    for t, y in enumerate(TOKENS[:-1]):
        embedded = model.embedding.weight[y]
        if not current:
            alpha, z = read(h, t)
        fed = carried if luong or current else z
        h, c = advance(torch.cat([embedded, fed]) if input_feeding else embedded, h, c)
        if current:
            alpha, z = read(h, t)
        out = torch.tanh(model.deep_output(torch.cat([h, z])) + (0 if luong else embedded))
        carried = out if luong else z
        alphas.append(alpha)
        log_probs.append((model.embedding.weight @ out + model.output_bias).log_softmax(0))
    return torch.stack(alphas), torch.stack(log_probs)


def followed(model, inputs, tokens=(TOKENS,)):
    return model(inputs, pack([[own] for own in tokens], CPU), model.locate("likeliest"))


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
    ],
)
def test_each_model_is_its_papers_equations(name, settings, sentences):
    model = tiny_decoder(name, sentences=sentences, **PLAIN, **settings)
    inputs, shape = (torch.tensor(SENTENCE), (6,)) if sentences else (torch.randn(25, 5), (5, 5))
    alphas, log_probs = by_the_paper(model, name, inputs, shape, **settings)
    found, seen = followed(model, inputs[None])
    torch.testing.assert_close(seen.alpha, alphas, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(found, log_probs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILY)
def test_padding_gets_no_weight_and_a_sentence_does_not_depend_on_its_batch(name):
    model = tiny_decoder(name, words=9, sentences=True, window=1)
    sources = Sources([[3], SENTENCE, [4, 2, 3], [2, 2]])
    options = {"config": SearchConfig(max_words=8), "start": START, "end": END}
    together = beam_search(model, sources.batch(range(4)), **options)
    for item, found in enumerate(together):
        (alone,) = beam_search(model, sources.batch([item]), **options)
        length = len(sources.sentences[item])
        assert [h.words for h in found] == [h.words for h in alone]
        assert (found[0].weights[:, length:] == 0).all()
        torch.testing.assert_close(
            found[0].weights[:, :length], alone[0].weights, atol=1e-4, rtol=0
        )

    def loss(items):
        batch = [Example(item, [TOKENS], [1.0]) for item in items]
        return Objective(LossConfig(expectation=1.0))(model, sources.batch(items), batch)[0]

    torch.testing.assert_close(loss(range(4)), sum(loss([item]) for item in range(4)) / 4)


def test_the_monotonic_window_is_cut_at_both_edges_and_stays_at_the_last_word():
    model = tiny_decoder("luong-local-m", sentences=True, window=1)
    _, seen = followed(model, torch.tensor([[3, 4, 2, 3, PADDING, PADDING]]))
    windows = [row.nonzero()[:, 0].tolist() for row in seen.alpha]
    assert windows == [[0, 1], [0, 1, 2], [1, 2, 3], *[[2, 3]] * 5]

    _, seen = followed(tiny_decoder("luong-local-m", window=1), torch.randn(1, 49, 5), [[3] * 15])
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
    inputs = torch.tensor([[*SENTENCE, PADDING]]) if sentences else torch.randn(1, 25, 5)
    assert followed(model, inputs)[1].alpha[0].nonzero()[:, 0].tolist() == window


@pytest.mark.parametrize("sentences", [False, True])
def test_the_gradient_reaches_the_predicted_centre(sentences):
    model = tiny_decoder("luong-local-p", sentences=sentences)
    inputs = torch.tensor([SENTENCE]) if sentences else torch.randn(1, 25, 5)
    Objective(LossConfig())(model, inputs, [Example(0, [TOKENS], [1.0])])[0].backward()
    moved = model.attention.centre[2].weight.grad.abs().sum(1) > 0
    assert moved.tolist() == [True, not sentences]


def learn_toy_task(name, reverse, steps=260):
    """Returns how often the next word is right, and how often the peak is on its source word."""
    torch.manual_seed(0)
    rng = random.Random(0)
    sizes = {f"{layer}_size": 32 for layer in ("annotation", "embedding", "state", "attention")}
    quiet = {"dropout": 0.0, "channel_dropout": 0.0, "word_dropout": 0.0, "feed_mean": False}
    model = Decoder(ModelConfig(name, reader="both", window=3, **sizes, **quiet), 23, 23, True)
    objective = Objective(LossConfig(label_smoothing=0.0, bag_of_words=0.0, penalty=0.0))
    optimizer = torch.optim.Adam(model.parameters(), 0.015, fused=True)
    # With no attention, a longer sentence would not fit in so small a vector.
    lengths = (4, 5) if FAMILY[name].attends else (2, 3)

    def draw(count):
        sources = [rng.sample(range(3, 23), rng.choice(lengths)) for _ in range(count)]
        targets = [[START, *(own[::-1] if reverse else own), END] for own in sources]
        return Sources(sources).batch(range(count)), targets

    for step in range(steps):
        inputs, targets = draw(32)
        objective(model, inputs, [Example(0, [own], [1.0]) for own in targets])[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.param_groups[0]["lr"] = 0.015 * min(1, 3 * (1 - step / steps))
        optimizer.step()
        optimizer.zero_grad()

    inputs, targets = draw(100)
    packed = pack([[own] for own in targets], CPU)
    log_probs, seen = model.eval()(inputs, packed, model.locate("likeliest"))
    looked_at = inputs[packed.slots[packed.rows], seen.alpha.argmax(1)]
    words = packed.targets != END
    return [(f == packed.targets)[words].float().mean() for f in (log_probs.argmax(1), looked_at)]


@pytest.mark.parametrize("name", FAMILY)
def test_each_model_learns_to_reverse_a_sentence_and_finds_the_alignment(name):
    # A monotonic window cannot run backwards, so that model copies.
    right, aligned = learn_toy_task(name, reverse=name != "luong-local-m")
    assert right > 0.9
    assert aligned > 0.85 or not FAMILY[name].attends


def test_the_new_head_in_the_docs_trains_and_captions(cli, toy_call, tmp_path, monkeypatch):
    section = (ROOT / "docs/attention.md").read_text("utf-8").split("## Adding a head")[1]
    head, line = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    scope = dict(vars(heads))
    exec(head, scope)
    monkeypatch.setattr(heads, "Cosine", scope["Cosine"], raising=False)
    monkeypatch.setitem(FAMILY, *eval(f"{{{line}}}", vars(family)).popitem())

    assert Config().updated({"model.attention": "cosine"}).model.design.head == "Cosine"
    status, (result,), _ = cli(*toy_call, "--attention", "cosine", "--epochs", 6, "--out", tmp_path)
    assert (status, "BLEU-4 100.0" in result) == (0, True)
