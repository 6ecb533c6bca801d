from itertools import permutations, product

import numpy as np
import pytest
import torch
from conftest import followed, objective, photo_features, search, teacher, tiny_decoder
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from captioner.config import Config, LossConfig, SearchConfig
from captioner.datasets.batches import Example, Target
from captioner.formats.checkpoint import Checkpoint
from captioner.model.family import FAMILY
from captioner.model.packing import pack
from captioner.onnx.fixed_search import Beams, FixedSearch
from captioner.search import filters
from captioner.search.beam import beam_search
from captioner.search.steering import Steering
from captioner.words.tokenizers import END, SPECIALS, START, UNKNOWN, Tokenizer

WORDS = (3, 4, 5)
ATTENTIONS = list(FAMILY)


def next_log_probs(decoder, features, words):
    return teacher(decoder, features, pack([[[START, *words, END]]]))[0][-1].tolist()


def taught(decoder, features, words):
    """Each token's log-probability, the end's too, and its map, as training has them."""
    caption = pack([[[START, *words, END]]])
    log_probs, seen = teacher(decoder, features, caption)
    return log_probs[range(len(log_probs)), caption.targets].detach(), seen.weights.detach()


def repeats(words, n):
    runs = [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]
    return len(set(runs)) < len(runs)


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(attention, penalty):
    decoder, features = tiny_decoder(attention), photo_features(1, 4)
    scores = {
        words: taught(decoder, features, words)[0].sum().item()
        for length in (1, 2)
        for words in product(WORDS, repeat=length)
    }
    ranked = sorted(scores, key=lambda words: -scores[words] / (len(words) + 1) ** penalty)

    (found,) = search(decoder, features, beam_size=100, max_words=3, length_penalty=penalty)

    ended, cut = found[: len(ranked)], found[len(ranked) :]
    assert [tuple(h.tokens) for h in ended] == ranked
    assert [h.log_prob for h in ended] == pytest.approx([scores[w] for w in ranked], abs=1e-4)
    assert sorted(tuple(h.tokens) for h in cut) == list(product(WORDS, repeat=3))


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from(ATTENTIONS), st.integers(0, 3))
def test_a_narrow_beam_equals_a_plain_list_of_beams(seed, width, attention, n):
    decoder, features = tiny_decoder(attention, seed=seed), photo_features(1, 4)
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

    assert [h.tokens for h in found] == expected


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from(ATTENTIONS))
def test_each_word_keeps_the_probability_and_map_that_training_gives_it(seed, width, attention):
    decoder, features = tiny_decoder(attention, words=9, seed=seed), photo_features(3, 4)
    for item, found in enumerate(search(decoder, features, beam_size=width)):
        for free in found:
            log_probs, weights = taught(decoder, features[[item]], free.tokens)
            for caption in (free, followed(decoder, features[[item]], free.tokens)):
                np.testing.assert_allclose(caption.log_probs, log_probs[:-1], atol=1e-3, rtol=1e-3)
                np.testing.assert_allclose(caption.maps, weights[:-1].view(-1, 2, 2), atol=1e-3)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_a_photo_gets_the_same_captions_alone_and_in_a_batch(attention):
    decoder, features = tiny_decoder(attention, words=9), photo_features(12, 4)
    together = [[h.tokens for h in found] for found in search(decoder, features, max_words=8)]
    alone = [[h.tokens for h in search(decoder, features[[i]], max_words=8)[0]] for i in range(12)]
    assert together == alone
    assert len({str(captions) for captions in together}) > 1


@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_a_model_that_would_stutter_repeats_no_run_of_n_words(n):
    decoder = tiny_decoder()
    decoder.output_bias.data[3] = 50
    ((best, *_),) = search(decoder, photo_features(1, 4), max_words=8, beam_size=1, no_repeat=n)
    assert best.tokens[: n or 8] == [3] * (n or 8)
    assert not (n and repeats(best.tokens, n))


def test_banned_words_never_appear_however_likely():
    decoder = tiny_decoder()
    decoder.output_bias.data[[START, UNKNOWN, 4]] = 50
    found = search(decoder, photo_features(4, 4), banned=[UNKNOWN, 4], beam_size=5)
    assert {word for captions in found for h in captions for word in h.tokens} == {3, 5}


@pytest.mark.parametrize(("end_bias", "length"), [(-1e4, 6), (50, 1)])
def test_there_is_a_caption_when_no_beam_ends_and_when_all_would_end_at_once(end_bias, length):
    decoder = tiny_decoder()
    decoder.output_bias.data[END] = end_bias
    (found,) = search(decoder, photo_features(1, 4), max_words=6)
    assert [(len(h.tokens), len(h.maps)) for h in found] == [(length, length)] * 3


@pytest.mark.parametrize(
    ("location", "cells"), [("likeliest", 1), ("sample", 1), ("expectation", 4)]
)
def test_a_hard_model_reports_the_locations_that_it_used(location, cells):
    (found,) = search(tiny_decoder("hard"), photo_features(1, 4), location=location)
    assert (np.count_nonzero(found[0].maps, (1, 2)) == cells).all()


class Waits(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__.startswith(("nonzero", "_local_scalar_dense"))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_neither_the_decoders_step_nor_the_loss_asks_the_device_for_a_value(attention):
    decoder, features = tiny_decoder(attention, words=9), photo_features(2, 4)
    boxed = Example(0, [[START, 3, 4, END]], [1.0], [Target(0, 0, np.eye(2))])
    with Waits() as waits:
        search(decoder, features, max_words=8)  # its one transfer a step is not counted here
        loss, _ = objective(LossConfig(), decoder, features, [boxed, boxed], fixed=True)
        loss.backward()
        assert waits.count == 0
        loss.item()
    assert waits.count == 1


def test_a_row_in_the_table_of_filters_applies_to_the_search(monkeypatch):
    def only_threes_for_the_second_photo(log_probs, said):
        log_probs[np.flatnonzero(said.inputs == 1), 4:] = -np.inf

    monkeypatch.setitem(filters.FILTERS, "mine", lambda *_: only_threes_for_the_second_photo)
    found = search(tiny_decoder(), photo_features(2, 4), beam_size=6)
    first, second = ({token for h in captions for token in h.tokens} for captions in found)
    assert first > second == {3}


class Bigrams:
    """A stepper in NumPy alone: the next token depends only on the last."""

    def __init__(self, table):
        self.table, self.fed = table, []

    def start(self, width):
        return 1

    def step(self, slots, parents, tokens):
        self.fed += tokens.tolist()
        return self.table[tokens]

    def best(self, log_probs, k):
        tokens = np.argsort(-log_probs)[:, :k]
        return np.take_along_axis(log_probs, tokens, 1), tokens

    def glimpses(self):
        return np.array(self.fed)[:, None], np.zeros((len(self.fed), 0))


@given(st.integers(0, 10**6))
def test_the_search_over_another_runtime_equals_brute_force(seed):
    table = np.log(np.random.default_rng(seed).dirichlet(np.ones(6), 6)).astype(np.float32)
    config = SearchConfig(beam_size=100, max_words=4, length_penalty=0.0, no_repeat=1)
    rules = [*filters.standard_filters(config, Tokenizer()), filters.Suppress([UNKNOWN])]
    (found,) = beam_search(Bigrams(table), config, rules)
    allowed = [list(words) for length in (1, 2, 3) for words in permutations(WORDS, length)]
    allowed.sort(key=lambda words: -table[[START, *words], [*words, END]].astype(float).sum())
    assert [h.tokens for h in found] == allowed
    assert [h.maps[:, 0].tolist() for h in found] == [[START, *words[:-1]] for words in allowed]


@given(
    seed=st.integers(0, 10**6),
    beam_size=st.integers(1, 5),
    max_words=st.integers(1, 10),
    no_repeat=st.integers(0, 3),
    length_penalty=st.sampled_from([0.0, 0.7, 2.0]),
    discreet=st.booleans(),
)
def test_an_exported_files_search_finds_what_the_search_does(seed, **options):
    config = SearchConfig(**options)
    tokenizer = Tokenizer((*SPECIALS, "without", "a", "no", "shirt"))  # of which two phrases guess
    saved, size = Checkpoint(Config(search=config), tokenizer), len(tokenizer)
    # Each step has its own table, or the same words in another order would tie.
    shares = np.random.default_rng(seed).dirichlet(np.ones(size), (config.max_words, size))
    tables = np.log(shares).astype(np.float32)

    class Changing(Bigrams):
        def step(self, slots, parents, tokens):
            self.table = next(coming)
            return super().step(slots, parents, tokens)

    coming, forbidden = iter(tables), Steering(language=saved.language).forbidden(config.discreet)
    rules = [*filters.standard_filters(config, tokenizer), filters.Suppress([UNKNOWN])]
    rules.append(filters.ban(tuple(forbidden), tokenizer))
    ((expected, *_),) = beam_search(Changing(None), config, rules)

    fixed = FixedSearch(saved, cells=1)
    _, *carried = fixed.start(torch.zeros(1))
    for time, table in enumerate(torch.from_numpy(tables)):
        last = Beams.of(carried).last
        going, *carried = fixed.step(torch.tensor(time), table[last], last[:, None], *carried)
        if not going:
            break
    beams = Beams.of(carried)
    (tokens,), (maps,) = fixed.finish(beams.totals, beams.tokens, beams.maps)
    length = tokens.tolist().index(END)
    assert tokens[:length].tolist() == expected.tokens
    assert maps[:length].tolist() == expected.maps.tolist()
