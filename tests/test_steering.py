"""Steering, against every caption that a tiny model can write."""

import json
from functools import partial
from itertools import product

import pytest
import torch
from conftest import photo_features, square_photo, teacher, tiny_decoder
from hypothesis import given, settings
from hypothesis import strategies as st

from captioner import Captioner, CaptionerError
from captioner.config import Config, SearchConfig
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.model.packing import pack
from captioner.search.steering import Steering
from captioner.words.english import ENGLISH
from captioner.words.english.grammar import forms, nouns
from captioner.words.keywords import keywords
from captioner.words.tokenizers import SPECIALS, Tokenizer

TOKENIZER = Tokenizer((*SPECIALS, "dog", "dogs", "cat"))
KNOWN = TOKENIZER.vocabulary[3:]
PHRASES = st.sampled_from(
    ["dog", "cat", "cat dog", "cat cat", "dogs cat", "Rex", "cat Tom", "Big Ben"]
)
DEMANDS = st.fixed_dictionaries(
    {
        "prefix": st.sampled_from([None, None, "cat", "Ann", "dog dog"]),
        "include": st.lists(PHRASES, max_size=2),
        "exclude": st.lists(st.sampled_from(["dog", "cat", "cat dog", "bird"]), max_size=1),
        "min_words": st.integers(0, 3),
        "max_words": st.integers(2, 4),
    }
)

steering_of = partial(Steering.of, language=ENGLISH)


def count(words, phrase):
    return sum(list(words[i : i + len(phrase)]) == list(phrase) for i in range(len(words)))


def obeys(words, prefix, include, exclude, min_words, max_words):
    start, phrases = (prefix or "").split(), [phrase.split() for phrase in include]
    banned = [(text + s).split() for text in exclude for s in ("", "s")]
    names = [word for word in words if word not in KNOWN]
    return (
        list(words[: len(start)]) == start
        and all(count(words, phrase) for phrase in phrases)
        and not any(count(words, phrase) for phrase in banned)
        and min_words <= len(words) <= max_words
        and len(set(names)) == len(names)  # a name comes only where it was asked for
    )


def log_probs(decoder, features, captions):
    """A name's last word stands for "dog", the only noun with a plural here."""
    read = ([word if word in (*KNOWN, "Big") else "dog" for word in words] for words in captions)
    packed = pack([[TOKENIZER.encode(words).framed for words in read]])
    steps = teacher(decoder, features, packed)[0].gather(1, packed.targets[:, None])[:, 0]
    return [steps[packed.steps(0, c)].sum().item() for c in range(len(captions))]


@settings(max_examples=60)
@given(st.integers(0, 1000), DEMANDS)
@torch.no_grad()
def test_a_wide_beam_equals_brute_force_and_a_narrow_one_still_obeys(seed, demands):
    typed = " ".join([demands["prefix"] or "", *demands["include"]]).split()
    alphabet = sorted({*KNOWN, *typed})
    lengths = range(1, demands["max_words"] + 1)
    allowed = [w for n in lengths for w in product(alphabet, repeat=n) if obeys(w, **demands)]
    decoder, features = tiny_decoder(seed=seed), photo_features(1, 4)
    model = TorchModel(Checkpoint(Config(), TOKENIZER), decoder)

    def written(width, top):
        config = SearchConfig(beam_size=width, length_penalty=0.0, no_repeat=0)
        return model.write(features, config, top, steering_of(**demands))[0]

    if not allowed or len(typed) > demands["max_words"]:
        try:
            assert all(obeys(text.words, **demands) for _, text in written(200, 5))
        except CaptionerError as error:
            assert any(word in str(error) for word in ("most", "exclude", "no caption"))
        return
    expected = sorted(
        zip(log_probs(decoder, features, allowed), allowed, strict=True), reverse=True
    )
    found = written(1000, 1000)  # room for every continuation, so that none counts as truncated
    assert sorted(tuple(text.words) for _, text in found) == sorted(allowed)
    assert [each.log_prob for each, _ in found] == pytest.approx([p for p, _ in expected], abs=1e-3)
    assert obeys(written(1, 1)[0][1].words, **demands)


def test_a_prefix_may_repeat_itself_and_demands_lengthen_the_models_own_limit():
    model = TorchModel(Checkpoint(Config(), TOKENIZER), tiny_decoder())
    config, features = SearchConfig(max_words=2, no_repeat=2), photo_features(2, 4)
    for own in model.write(features, config, steering=steering_of("cat cat cat", "dogs")):
        assert own[0][1].words[:3] == ["cat"] * 3 and "dogs" in own[0][1].words
    for own in model.write(features, config, steering=steering_of(min_words=6)):
        assert len(own[0][1].words) >= 6


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run)


def test_the_users_words_keep_their_spelling_and_each_has_a_map(model):
    result = model.caption(
        square_photo("red", 0), prefix="A BIG", include=["Biscuit", "Golden Gate"]
    )
    assert result.text.startswith("A BIG") and "Golden Gate" in result.text
    unknown = {word for word, new in zip(result.words, result.unknown, strict=True) if new}
    assert (unknown, len(result.attention)) == ({"Biscuit", "Golden", "Gate"}, len(result.words))
    assert {*result.keywords[:2]} == {"Biscuit", "Golden Gate"}


def test_only_a_caption_that_the_limit_cut_is_truncated(model):
    photo = square_photo("red", 0)
    free = model.caption(photo)
    roomy, cut = (model.caption(photo, max_words=len(free.words) - less) for less in (0, 2))
    assert (roomy.text, roomy.truncated, free.truncated) == (free.text, False, False)
    assert (cut.truncated, len(cut.words) <= len(free.words) - 2) == (True, True)


@pytest.mark.parametrize(
    ("word", "others"),
    [
        ("dog", "dogs dog's"),
        ("dogs", "dog"),
        ("man", "men men's"),
        ("people", "person persons"),
        ("child", "children"),
        ("puppy", "puppies"),
        ("bus", "buses"),
        ("glass", "glasses"),
        ("knives", "knife"),
        ("foot", "feet"),
    ],
)
def test_excluding_a_word_covers_its_other_forms(word, others):
    assert forms(word) > {word, *others.split()}


def test_nouns_are_told_by_their_plurals():
    words = "a as dog dogs doing man men run runs running ride rides riding pair pairs baby babies"
    assert nouns(words.split()) == ["dog", "man", "baby"]


def test_a_name_starts_the_caption_or_follows_a_link():
    tokenizer = Tokenizer((*SPECIALS, "a", "with", "dog", "dogs"))
    model = TorchModel(Checkpoint(Config(), tokenizer), tiny_decoder(words=7))
    config, steering = SearchConfig(beam_size=100), steering_of(include="Rex", max_words=3)
    (found,) = model.write(photo_features(1, 4), config, 100, steering)
    assert {["", *text.words][text.words.index("Rex")] for _, text in found} == {"", "with"}


def test_excluding_a_word_spares_unrelated_ones():
    assert not {"as", "is", "some", "i", "gras"} & (
        forms("a") | forms("is") - {"is"} | forms("grass")
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prefix Dog --exclude dog", "cannot both say 'Dog' and exclude 'dog'"),
        ("--include a-b --include c --max-words 1", "are 2, but the most allowed is 1"),
        ("--min-words 5 --max-words 4", "at least 5 words and at most 4"),
        ("--max-words 0", "from 1 to 256"),
        ("--include ...", "has no words"),
        (" ".join(f"--include w{i}" for i in range(17)), "may have 16 words"),
        ("--text dog --include dog", "cannot be steered"),
        ("--top 1000000", "from 1 to the beam size, 100"),
        (f"--text {'x' * 10_001}", "10,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_met_is_refused_before_the_model_is_looked_for(cli, flags, message):
    status, _, (error,) = cli("caption", "a.jpg", "--checkpoint", "nowhere", *flags.split())
    assert (status, message in error) == (2, True)


def test_the_flags_reach_the_json(cli, toy_run, tmp_path):
    square_photo("red", 0).save(tmp_path / "a.png")
    call = ["caption", tmp_path, "--checkpoint", toy_run, "--json", "--keywords"]
    plain, steered = (json.loads(cli(*call, *more)[1][0]) for more in ([], ["--exclude", "reds"]))
    assert ("red" in plain["keywords"], "a" in plain["keywords"], plain["truncated"]) == (1, 0, 0)
    assert "red" not in [*steered["caption"].split(), *steered["keywords"]]
    _, (line,), (warning,) = cli(*call, "--max-words", 2)
    assert (json.loads(line)["truncated"], "cut short" in warning) == (True, True)


def test_keywords_are_ranked_content_words_in_one_form():
    expected = {"a": 0.2, "dogs": 0.09, "dog": 0.05, "grass": 0.02, "ball": 0.004, "cat": 0.003}
    assert keywords(["a", "dog's", "ball", "in", "2"], expected, ENGLISH) == [
        "dogs",
        "grass",
        "ball",
    ]


def test_a_comma_starts_another_phrase_except_in_a_prefix():
    typed = Steering.of(prefix="well, a", include="red cup, spoon", exclude=["fork; knife"])
    assert typed == Steering.of("well a", ["red cup", "spoon"], ["fork", "knife"])
