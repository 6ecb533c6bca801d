from itertools import product

import pytest
import torch
from conftest import tiny_decoder
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from captioner.config import SearchConfig
from captioner.data.text import END, START, UNKNOWN
from captioner.family import FAMILY
from captioner.model.packing import pack
from captioner.model.search import beam_search, follow

WORDS = (3, 4, 5)
ATTENTIONS = list(FAMILY)


def search(decoder, features, banned=(UNKNOWN,), **options):
    config = SearchConfig(**options)
    return beam_search(decoder, features, config, start=START, end=END, banned=banned)


def next_log_probs(decoder, features, words):
    caption = pack([[[START, *words, END]]], features.device)
    return decoder(features, caption, decoder.locate("likeliest"))[0][-1].tolist()


def repeats(words, n):
    runs = [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]
    return len(set(runs)) < len(runs)


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(attention, penalty):
    decoder, features = tiny_decoder(attention), torch.randn(1, 4, 5)
    scores = {
        words: follow(decoder, features, [START, *words, END], "likeliest").log_prob
        for length in (1, 2)
        for words in product(WORDS, repeat=length)
    }
    ranked = sorted(scores, key=lambda words: -scores[words] / (len(words) + 1) ** penalty)

    (found,) = search(decoder, features, beam_size=100, max_words=3, length_penalty=penalty)

    ended, cut = found[: len(ranked)], found[len(ranked) :]
    assert [tuple(h.words) for h in ended] == ranked
    assert [h.log_prob for h in ended] == pytest.approx([scores[w] for w in ranked], abs=1e-4)
    assert sorted(tuple(h.words) for h in cut) == list(product(WORDS, repeat=3))


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from(ATTENTIONS), st.integers(0, 3))
def test_a_narrow_beam_equals_a_plain_list_of_beams(seed, width, attention, n):
    decoder, features = tiny_decoder(attention, seed=seed), torch.randn(1, 4, 5)
    beams, ended = [(0.0, [])], []
    for t in range(5):
        grown = []
        for total, words in beams:
            log_probs = next_log_probs(decoder, features, words)
            grown += [(total + log_probs[w], [*words, w]) for w in WORDS + (END,) * (t > 0)]
        grown = [beam for beam in grown if not (n and repeats(beam[1], n))]
        kept = sorted(grown, reverse=True)[: width - len(ended)]
        ended += [(total, words[:-1]) for total, words in kept if words[-1] == END]
        beams = [beam for beam in kept if beam[1][-1] != END]
    expected = [words for _, words in sorted(ended, reverse=True) + beams]

    (found,) = search(
        decoder, features, beam_size=width, max_words=5, length_penalty=0.0, no_repeat=n
    )

    assert [h.words for h in found] == expected


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from(ATTENTIONS))
def test_each_word_keeps_the_probability_and_map_that_training_gives_it(seed, width, attention):
    decoder, features = tiny_decoder(attention, words=9, seed=seed), torch.randn(3, 4, 5)
    for photo, found in zip(features, search(decoder, features, beam_size=width), strict=True):
        for hypothesis in found:
            forced = follow(decoder, photo[None], [START, *hypothesis.words, END], "likeliest")
            close = {"atol": 1e-3, "rtol": 1e-3}
            torch.testing.assert_close(hypothesis.word_log_probs, forced.word_log_probs, **close)
            torch.testing.assert_close(hypothesis.weights, forced.weights, **close)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_a_photo_gets_the_same_captions_alone_and_in_a_batch(attention):
    decoder, features = tiny_decoder(attention, words=9), torch.randn(12, 4, 5)
    together = [[h.words for h in found] for found in search(decoder, features, max_words=8)]
    alone = [[h.words for h in search(decoder, f[None], max_words=8)[0]] for f in features]
    assert together == alone
    assert len({str(captions) for captions in together}) > 1


@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_a_model_that_would_stutter_repeats_no_run_of_n_words(n):
    decoder = tiny_decoder()
    decoder.output_bias.data[3] = 50
    ((best, *_),) = search(decoder, torch.randn(1, 4, 5), max_words=8, beam_size=1, no_repeat=n)
    assert best.words[: n or 8] == [3] * (n or 8)
    assert not (n and repeats(best.words, n))


def test_banned_words_never_appear_however_likely():
    decoder = tiny_decoder()
    decoder.output_bias.data[[START, UNKNOWN, 4]] = 50
    found = search(decoder, torch.randn(4, 4, 5), banned=[UNKNOWN, 4], beam_size=5)
    assert {word for own in found for h in own for word in h.words} == {3, 5}


@pytest.mark.parametrize(("end_bias", "length"), [(-1e4, 6), (50, 1)])
def test_there_is_a_caption_when_no_beam_ends_and_when_all_would_end_at_once(end_bias, length):
    decoder = tiny_decoder()
    decoder.output_bias.data[END] = end_bias
    (found,) = search(decoder, torch.randn(1, 4, 5), max_words=6)
    assert [(len(h.words), len(h.weights)) for h in found] == [(length, length)] * 3


@pytest.mark.parametrize(
    ("location", "cells"), [("likeliest", 1), ("sample", 1), ("expectation", 4)]
)
def test_a_hard_model_reports_the_locations_that_it_used(location, cells):
    (found,) = search(tiny_decoder("hard"), torch.randn(1, 4, 5), location=location)
    assert (found[0].weights.count_nonzero(1) == cells).all()


class Waits(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__.startswith(("nonzero", "_local_scalar_dense"))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_search_as_on_a_gpu_gives_the_same_captions_and_waits_once_in_eight_words(attention):
    decoder, features = tiny_decoder(attention, words=9), torch.randn(6, 4, 5)
    options = {"config": SearchConfig(max_words=16), "start": START, "end": END}
    each_word, rarely = (beam_search(decoder, features, **options, sync_every=n) for n in (1, 8))
    assert [[h.words for h in own] for own in rarely] == [[h.words for h in o] for o in each_word]

    decoder.output_bias.data[END] = -1e4
    with Waits() as waits:
        beam_search(decoder, features, **options, sync_every=8)
    assert waits.count == 2
