"""What a bundled model may say of people."""

from dataclasses import replace

import pytest
import torch

from captioner.encoders.features import Features
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import bundled
from captioner.inference.on_torch import TorchModel
from captioner.words.english.people import guesses, named, neutral

GUESSED = ["asian", "homeless", "naked", "shirtless", "underwear", "african", "muslim", "fat"]


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_model_guesses_nothing_however_sure_it_is(name, tmp_path):
    saved = Checkpoint.load(name)
    model, torch_seed = TorchModel.load(saved), torch.Generator().manual_seed(0)
    tempting = [n for n, word in enumerate(saved.tokenizer.vocabulary) if word in GUESSED]
    model.decoder.output_bias.data[tempting] += 30
    pooled = saved.config.model.summary == "pooled"
    photos = Features(
        torch.rand(2, 4 + pooled, saved.encoder["width"], generator=torch_seed), (2, 2)
    )

    def words(config):
        found = model.write(photos, config, top=3)
        return {word for best in found for _, text in best for word in text.words}

    assert words(saved.config.search).isdisjoint(GUESSED)
    assert not words(replace(saved.config.search, discreet=False)).isdisjoint(GUESSED)


def test_best_can_retrieve_no_name_that_guesses_and_has_no_such_tag():
    saved = Checkpoint.load("best")
    offered = [
        word
        for word, is_offered in zip(saved.word_bank.words, saved.word_bank.offered, strict=True)
        if is_offered
    ]
    assert "toucan" in offered and "java man" not in offered
    assert not [name for name in (*offered, *saved.labels.tags) if guesses(name.split())]


def test_a_users_own_model_says_what_it_was_taught(toy_run):
    assert not Checkpoint.load(toy_run).config.search.discreet


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a black man on a bike", True),
        ("a man in a black coat", False),
        ("a boy with no shirt", True),
        ("a black dog", False),
    ],
)
def test_a_harmless_word_is_a_guess_only_before_a_person(caption, expected):
    assert guesses(caption.split()) == expected


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a man and a woman with her dog", "two people with their dog"),
        ("two girls on a swing", "two children on a swing"),
    ],
)
def test_training_captions_are_made_neutral(caption, expected):
    assert neutral(caption.split()) == expected.split()


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a young woman reading on a bench", "A reading on a bench"),
        ("a brown dog asleep on a couch", "a brown dog named A asleep on a couch"),
        ("two men at a table", "A and B at a table"),
        ("a plate of pasta", ""),
    ],
)
def test_training_captions_are_given_names(caption, expected):
    assert " ".join(named(caption.split(), "A", "B") or []) == expected
