"""The posterior maps of models that have no grounder, and what is made of a grounder's answers."""

from itertools import product

import numpy as np
import pytest
import torch
from conftest import photo_features, square_photo, tiny_decoder
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from captioner import Captioner
from captioner.config import Config
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.grounding import asked, box_round
from captioner.inference.on_torch import TorchModel
from captioner.model.packing import pack
from captioner.words.english import ENGLISH
from captioner.words.tokenizers import SPECIALS, START, Tokenizer

WORDS = ("a", "cat", "with", "dog", "cats", "dogs")


def tiny_model(attention, seed=0, **changes):
    config = Config().updated(
        {f"model.{k}": v for k, v in {"attention": attention, **changes}.items()}
    )
    decoder = tiny_decoder(attention, len(SPECIALS) + len(WORDS), seed, **changes)
    return TorchModel(Checkpoint(config, Tokenizer((*SPECIALS, *WORDS))), decoder)


@torch.no_grad()
def joint(decoder, photo, tokens, cells):
    """p(s, y | a) for one whole path of cells, by teacher forcing."""
    path, captions = iter(torch.eye(4)[[*cells], None]), pack([[[START, *tokens]]])
    run = decoder(photo, captions, lambda alpha: next(path))
    steps = range(len(tokens))
    return (
        run.seen.alpha[steps, cells]
        * decoder.logits(run.mixed, run.memory).softmax(1)[steps, tokens]
    ).prod()


@pytest.mark.parametrize(("seed", "query"), [(0, "previous"), (1, "previous"), (2, "current")])
def test_hard_attentions_posterior_is_that_of_exact_enumeration(seed, query):
    model, photo = tiny_model("hard", seed, query=query), photo_features(1, 4)
    text = model.read(["a", "cat", "with", "dogs"])
    said = model.follow(photo, text.words, "likeliest")[0]
    (found,) = model.ground_one(photo, [text], [said.maps])
    used = said.maps.reshape(4, 4).argmax(1).tolist()
    for t in range(4):
        table = torch.zeros([4] * (t + 1))
        for cells in product(range(4), repeat=t + 1):
            table[cells] = joint(model.decoder, photo, text.tokens[: t + 1], [*cells])
        given_the_past = table[tuple(used[:t])]
        expected = given_the_past / given_the_past.sum()
        np.testing.assert_allclose(found.maps[t].ravel(), expected, rtol=1e-3, atol=1e-6)


def test_grounding_follows_the_word_where_attention_cannot(toy_run):
    photo = square_photo("red", 0)
    photo.paste(square_photo("blue", 3).crop((32, 32, 64, 64)), (32, 32))
    model = Captioner.load(toy_run)
    red, blue, unknown = (model.explain(photo, f"a big {w}") for w in ("red", "blue", "zyxxy"))
    np.testing.assert_array_equal(red.attention, blue.attention)
    assert red.grounding[2, :2, :2].sum() > blue.grounding[2, :2, :2].sum()
    assert red.grounding[2, 2:, 2:].sum() < blue.grounding[2, 2:, 2:].sum()
    assert (np.ptp(unknown.grounding[2]), unknown.boxes[2]) == (0, None)


def test_grounding_is_worked_out_once_and_only_on_request(toy_run, monkeypatch):
    calls, ground = [], TorchModel.ground_one
    monkeypatch.setattr(TorchModel, "ground_one", lambda *args: calls.append(None) or ground(*args))
    result = Captioner.load(toy_run).caption(square_photo("red", 0))
    assert (bool(result.text), result.attention.ndim, calls) == (True, 3, [])
    assert len(result.grounding) == len(result.boxes) == len(result.absent)
    assert len(calls) == 1


@given(arrays(int, 4, elements=st.integers(0, 6)))
def test_the_box_round_a_rectangle_is_that_rectangle(corners):
    (left, right), (top, bottom) = np.sort(corners.reshape(2, 2)) + np.array([0, 1])
    weights = np.zeros((7, 7))
    weights[top:bottom, left:right] = 1
    assert box_round(weights) == pytest.approx(np.array([left, top, right, bottom]) / 7, abs=1e-6)


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        ("a black and white photo", "of a man"),
        ("a close up", "of a cat"),
        ("a screenshot of a settings window", "with a menu"),
        ("a screenshot", "of a man"),
        ("two bar charts", ""),
        ("a close up", "of a window"),
        ("", "a painting on a wall"),
        ("", "a man holding a photo of a dog"),
        ("", "a boy drawing with crayons"),
        ("", "of"),
        ("a photo", "of"),
    ],
)
def test_a_caption_may_open_with_words_for_the_picture_itself(opening, rest):
    assert ENGLISH.about_the_picture(f"{opening} {rest}".split()) == len(opening.split())


@pytest.fixture(scope="module")
def best():
    return Checkpoint.load("best")


@pytest.mark.parametrize(
    ("caption", "unfound", "tags", "expected"),
    [
        ("a red street sign", "street", [], "3 3 3 [3]"),
        ("a train station", "", [], "1 1 [2]"),
        ("a clock hanging in a bathroom", "bathroom", ["bathroom"], "1 [1] 2 * * *"),
        ("an old photo of a man", "photo", [], "* * * 5 5 [5]"),
        ("two bats", "bats", ["bat"], "1 [1]"),
        ("two bats", "bats", ["ball"], "1 absent"),
        ("a kitchen", "kitchen", [], "* absent"),
    ],
)
def test_each_word_gets_its_things_map_or_the_whole_photo(best, caption, unfound, tags, expected):
    """The grounder finds word i in cell i. Brackets are a box, and a star is the whole photo."""
    words = caption.split()
    logits = 10.0 * np.eye(len(words), 16) - 4 - 10 * (np.array(words) == unfound)[:, None]
    answers = zip(logits, np.tile([0.0, 0, 1, 1], (len(words), 1)), strict=True)
    text, entries = best.tokenizer.encode(words), [*best.word_bank.entries(words)]
    found = asked(best.word_bank, text, entries, np.ones((len(words), 1, 16)), answers, tags)

    def shown(weights, box, absent):
        cell = weights.argmax() if np.ptp(weights) else "*"
        return "absent" if absent else f"[{cell}]" if box else str(cell)

    assert " ".join(map(shown, *found)) == expected
