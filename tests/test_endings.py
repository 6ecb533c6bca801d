"""Leaving off the endings that a decoder guessed. Here, a star marks a word that was a guess."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captioner.decoding.endings import Endings
from captioner.decoding.names import finished, padded
from captioner.decoding.search import Hypothesis
from captioner.decoding.steering import Steering
from captioner.formats.checkpoint import Checkpoint
from captioner.model.memory import Features
from captioner.runtime import parts
from captioner.runtime.fixed_search import PARTS, WINNERS, FixedSearch
from captioner.runtime.model import Model
from captioner.text.tokenizers import END

SURE, GUESS, ENDING = -0.5, -3.0, -0.25  # log-probabilities


@pytest.fixture(scope="module")
def best():
    return Model.load(Checkpoint.load("best"))


def trimmed(model, captions, names=(), trim=0.1, **steering):
    said = []
    for caption in captions:
        text = model.tokenizer.encode(caption.replace("*", "").split())
        steps = np.array([GUESS if "*" in word else SURE for word in caption.split()])
        maps = np.zeros((len(steps), 1, 1))
        said.append((Hypothesis(text.tokens, steps, maps, maps, steps.sum() + ENDING, False), text))
    spelt, numbers = padded([[text.tokens for _, text in said]])[0], model.lexicon.numbers
    for old, new in names:
        spelt[spelt == numbers[old]] = numbers[new]
    endings = model.endings.trimming(trim)
    return finished(said, spelt, endings, model.lexicon, Steering.of(**steering))


def texts(*args, **options):
    return [" ".join(text.words) for _, text in trimmed(*args, **options)]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a black swimsuit in a body* of water", "a black swimsuit"),
        ("a snake on a rock next to a stream*", "a snake on a rock"),
        ("a woman in a suit holding a picture of a space*", "a woman in a suit"),
        ("a black bird sitting on a tree branch*", "a black bird"),
        ("a white car on a snow covered road*", "a white car"),
        ("a large brown and white shell*", "a large brown and white shell"),
        ("a cat on a log*", "a cat on a log"),  # too little would be left
        ("a small* black dog* on a couch", "a small black dog on a couch"),  # no ending
        ("a black dog running* on a red* couch", "a black dog running on a red couch"),
    ],
)
def test_a_caption_stops_at_the_last_whole_phrase_before_a_guess(best, caption, expected):
    assert texts(best, [caption]) == [expected]
    assert texts(best, [caption], trim=0) == [caption.replace("*", "")]


def test_what_is_left_has_its_own_probability_and_maps(best):
    ((found, text),) = trimmed(best, ["a black bird on a pond*"])
    assert found.log_prob == pytest.approx(3 * SURE + ENDING)
    assert found.tokens == text.tokens and len(found.maps) == len(found.gates) == 3


def test_a_name_and_what_the_user_asked_for_stay(best):
    caption = "a young man with a bird* on a rock*"
    assert texts(best, [caption], [("bird", "bulbul")]) == ["a young man with a bulbul"]
    for demand in ({"include": "rock"}, {"min_words": 7}, {"prefix": "a young man with a bird on"}):
        whole = texts(best, [caption], [("bird", "bulbul")] * ("prefix" not in demand), **demand)
        assert whole[0].endswith("on a rock")


def test_there_are_as_many_captions_as_before_and_all_differ(best):
    beams = ["a black bird on a pond*", "a black bird", "a black bird on a rock*"]
    assert texts(best, beams) == [
        "a black bird",
        "a black bird on a pond",
        "a black bird on a rock",
    ]
    assert texts(best, beams[:1]) == ["a black bird"]


OTHER, OPENER, NOUN = 3, 4, 5


@given(st.lists(st.tuples(st.integers(OTHER, NOUN), st.booleans(), st.integers(0, 7)), min_size=1))
def test_numpy_and_torch_agree_with_a_plain_loop(words):
    tokens = [*(token for token, _, _ in words), END]
    spelt = [*(99 if token == NOUN and not draw else token for token, _, draw in words), END]
    log_probs = [*(GUESS if guessed else SURE for _, guessed, _ in words), 0.0]
    expected, stop = len(tokens), None
    for place, token in enumerate(tokens):
        if token == NOUN and stop and log_probs[place] == GUESS:
            expected = stop
            break
        if (
            tokens[place : place + 2] == [NOUN, OPENER]
            and place > 1
            and 99 not in spelt[place + 1 :]
        ):
            stop = place + 1
    for array in (np.array, torch.tensor):
        tables = (array([int(token == own) for token in range(6)]) for own in (NOUN, OPENER))
        given = map(array, ([tokens], [spelt], [log_probs]))
        assert Endings(*tables, math.log(0.1)).lengths(*given).tolist() == [expected]


@torch.no_grad()
def test_an_exported_files_search_trims_the_same_endings(best):
    """Noise is like no photo, so the decoder often guesses."""
    torch.manual_seed(0)
    photos, config = Features(torch.randn(24, 5, 768), (2, 2)), best.config.search
    search, started = FixedSearch(best, 4), parts.start(best.decoder, photos)
    chosen, hints, likeness = parts.choose(best.decoder, photos, torch.tensor(config.certainty))
    slots, *carried = search.start(started[1], *started[4:])
    for time in torch.arange(config.max_words):
        given = time, config.beam_size, slots, carried[0], hints, *started[:4], *carried[PARTS:]
        log_probs, seen, _, *state = parts.step(best.decoder, (2, 2), *given)
        _, *carried = search.step(time, log_probs, seen, likeness, *carried[:PARTS], *state)
    spelt = best.decoder.namer.spell(chosen, carried[WINNERS][0][:, None])[:, 0]
    tokens, _ = search.finish(spelt, *carried[WINNERS])
    found = [" ".join(map(best.lexicon.spelt, row[: row.index(END)])) for row in tokens.tolist()]

    short, whole = (
        [" ".join(own[0][1].words) for own in best.write(photos, replace(config, trim=trim))]
        for trim in (config.trim, 0)
    )
    assert found == short != whole
