"""The open vocabulary's rules, on a word bank whose words each have an axis of their own."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from captioner.decoding.filters import NoThingTwice, Prefixes
from captioner.decoding.names import generalised, padded
from captioner.formats.checkpoint import Checkpoint
from captioner.model.memory import Features
from captioner.model.namer import SCALE, Namer
from captioner.runtime.added_words import WANTED
from captioner.text.english import plural, plurals, takes_an
from captioner.text.lexicon import DROPPED, Lexicon, Role
from captioner.text.tokenizers import END, SPECIALS, Tokenizer

OTHERS = ("a", "an", "two", "grey", "on", "old", "red", "and")
KNOWN = {"bird": "", "birds": "bird", "owl": "bird", "sea": "", "rock": ""}  # and each one's parent
NAMES = {"grey owl": "owl", "barn owl": "owl", "ibis": "bird", "agate": ""}
TOKENIZER = Tokenizer((*SPECIALS, *OTHERS, *KNOWN))
WORDS = (*TOKENIZER.vocabulary, *NAMES)


@pytest.fixture(scope="module")
def lexicon():
    n, kinds = len(WORDS), KNOWN | NAMES
    roles = [(word in kinds) * (Role.THING | Role.NAME) for word in WORDS]
    roles[WORDS.index("birds")] = Role.THING | Role.PLURAL
    parents = [WORDS.index(kinds[word]) if kinds.get(word) else -1 for word in WORDS]
    codes = 100 * np.eye(n, dtype=np.int8)
    codes[WORDS.index("agate"), WORDS.index("rock")] = 10
    codes[WORDS.index("ibis"), WORDS.index("bird")] = 25
    arrays = np.array(roles, np.uint8), np.array(parents), np.zeros(n, "f")
    return Lexicon(
        WORDS, codes, *arrays, np.eye(n + 1)[:n], np.full(n, 0.01), *np.zeros((2, n + 1))
    )


def chosen(lexicon, logits, certainty=0.6):
    """For a photo that gives the words those logits. Only "bird" is an everyday word."""
    photo = torch.tensor([logits.get(word, 0) / SCALE for word in WORDS])
    photo = torch.cat([photo, (1 - photo.square().sum()).sqrt()[None]])
    bias = torch.tensor([0.0 if word in ("a", "bird") else -12 for word in TOKENIZER.vocabulary])
    namer, photos = Namer(lexicon, len(TOKENIZER)), Features(photo[None, None], (0, 0))
    pair, hints = namer.choose(photos, torch.tensor(certainty), bias)
    hinted = [WORDS[token] for token in (hints[0] > 0).nonzero()[:, 0]]
    return [WORDS[number] for number in pair[0]], hinted


@pytest.mark.parametrize(
    ("logits", "pair", "hinted"),
    [
        ({"barn owl": 12, "owl": 9}, ["barn owl", "owl"], ["owl"]),
        ({"barn owl": 12, "grey owl": 11.9, "owl": 9}, ["owl", "owl"], ["owl"]),  # in doubt
        ({"ibis": 12, "bird": 6}, ["ibis", "bird"], []),  # "bird" needs no help
        ({"agate": 12}, ["agate", "rock"], ["rock"]),  # it has no kind, so a neighbour stands in
    ],
)
def test_a_photo_gets_the_most_specific_name_that_is_not_in_doubt(lexicon, logits, pair, hinted):
    assert chosen(lexicon, logits) == (pair, hinted)


@pytest.mark.parametrize("logits", [{"ibis": 9, "bird": 10}, {"ibis": 12, "agate": 12}, {}])
def test_a_photo_gets_no_name_if_an_everyday_word_will_do_or_none_is_sure(lexicon, logits):
    (name, _), hinted = chosen(lexicon, logits)
    assert (name, hinted) == (WORDS[END], [])


@pytest.mark.parametrize(
    ("name", "stand_in", "caption", "expected"),
    [
        ("ibis", "bird", "a bird on a rock", "an ibis on a rock"),
        ("ibis", "bird", "a grey sea bird", "a grey ibis"),
        ("ibis", "bird", "two birds on a bird", "two ibises on a bird"),
        ("ibis", "bird", "two grey sea bird", "two grey ibises"),
        ("ibis", "bird", "two on a bird", "two on an ibis"),
        ("grey owl", "owl", "a red and grey bird", "a grey owl"),
        ("ibis", "bird", "a bird rock", "a bird rock"),
        ("grey owl", "owl", "an old grey owl", "an old grey owl"),
        ("barn owl", "owl", "an owl", "a barn owl"),
        ("owl", "owl", "a bird on an owl", "a bird on an owl"),
        ("agate", "rock", "a bird on a rock", "a bird on an agate"),
        ("<end>", "rock", "a grey birds on two grey birds", "a grey bird on two grey birds"),
        ("<end>", "rock", "a owl on an rock", "an owl on a rock"),
    ],
)
def test_a_name_takes_its_place_in_good_english(lexicon, name, stand_in, caption, expected):
    assert spelt(lexicon, name, stand_in, caption) == expected


def added(lexicon, name="agate"):
    """The last name becomes the user's own."""
    roles, prior = lexicon.roles.copy(), lexicon.prior.copy()
    roles[-1], prior[-1] = roles[-1] | Role.ADDED, WANTED
    return replace(lexicon, words=(*WORDS[:-1], name), roles=roles, prior=prior)


def spelt(lexicon, name, stand_in, caption):
    tokens = torch.tensor(padded([[TOKENIZER.encode(caption.split()).tokens]]))
    pair = torch.tensor([[lexicon.words.index(name), WORDS.index(stand_in)]])
    numbers = Namer(lexicon, len(TOKENIZER)).spell(pair, tokens)[0, 0].tolist()
    return " ".join(lexicon.spelt(n) for n in numbers if n not in (END, DROPPED))


def test_a_users_name_is_said_even_where_an_everyday_word_would_do(lexicon):
    codes, logits = lexicon.codes.copy(), {"agate": 8, "bird": 8}
    codes[-1, WORDS.index("bird")] = 25
    like_a_bird = replace(lexicon, codes=codes)
    assert chosen(like_a_bird, logits)[0][0] == WORDS[END]
    assert chosen(added(like_a_bird), logits)[0][0] == "agate"
    assert chosen(added(like_a_bird), logits, math.inf)[0][0] == WORDS[END]
    assert chosen(added(like_a_bird), {"agate": 8, "bird": 16})[0][0] == WORDS[END]


def test_only_a_users_name_corrects_a_kind_of_its_stand_in(lexicon):
    assert spelt(lexicon, "agate", "bird", "an owl") == "an owl"
    assert spelt(added(lexicon), "agate", "bird", "an owl") == "an agate"
    assert spelt(added(lexicon), "agate", "bird", "an owl on a bird") == "an owl on an agate"


@pytest.mark.parametrize(
    ("name", "caption", "expected"),
    [
        ("sea rocks", "a bird on a grey rock", "a bird on grey sea rocks"),
        ("sea rocks", "a rock on a bird", "sea rocks on a bird"),
        ("lens", "a bird on a rock", "a bird on a lens"),
    ],
)
def test_an_added_name_that_is_plural_takes_no_article(lexicon, name, caption, expected):
    assert spelt(added(lexicon, name), name, "rock", caption) == expected


@pytest.mark.parametrize(
    ("name", "kind"), [("moorhen", "bird"), ("beagle", "dog"), ("moccasin", "shoe")]
)
def test_a_names_neighbours_tell_its_kind(name, kind):
    bank = Checkpoint.load("best").lexicon
    number, parents = bank.numbers[name], bank.parents.copy()
    parents[number] = -1
    guess = replace(bank, parents=parents).likely_kind(number)
    assert bank.numbers[kind] in bank.kinds(guess)


def test_a_typed_name_is_read_as_its_stand_in(lexicon):
    words = ["two", "barn", "owls", "on", "a", "zyxxy"]
    text = generalised(TOKENIZER.encode(words), lexicon, len(TOKENIZER))
    assert text.tokens == TOKENIZER.encode(["two", "owl", "on", "a", "zyxxy"]).tokens
    assert ([span.start for span in text.spans], text.unknown[1:3]) == ([0, 1, 1, 2, 3, 4], [0, 0])


def test_plurals_are_inflects_and_articles_follow_the_sound():
    names = "owl finch lynx ibis puppy jay wolf knife goose mongoose dormouse snowman tomato sheep"
    assert [name for name in names.split() if plural(name) not in plurals(name)] == []
    words = ("egret", "european roller", "unicycle", "umbrella", "hourglass", "ukulele", "Airbus")
    assert [*filter(takes_an, words)] == ["egret", "umbrella", "hourglass", "Airbus"]


def test_a_thing_is_not_named_again_by_its_synonym():
    model = Checkpoint.load("best")
    forms, encode = model.lexicon.noun_forms(len(model.tokenizer)), model.tokenizer.encode
    said = np.array([encode(["two", "bikes", "and", "a"]).tokens])
    NoThingTwice(forms)(log_probs := np.zeros((1, len(forms))), Prefixes(np.zeros(1, int), said))
    banned = {model.tokenizer.vocabulary[token] for token in log_probs[0].nonzero()[0]}
    assert banned == {"bike", "bikes", "bicycle", "bicycles"}
