"""Where each word that was said is.

α_t is chosen before y_t, so it cannot tell "the cup" from "the spoon". By Bayes' rule,
p(s_t = i | y_t, y_<t, a) ∝ α_ti p(y_t | s_t = i, y_<t, a), which can. T is a caption's tokens.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from captioner.model.decoder import Decoder
from captioner.model.hard import TINY
from captioner.model.lexical import Grounder, questions
from captioner.model.memory import Features
from captioner.runtime.boxes import Grounding, as_box, box_round
from captioner.text.english import FUNCTION_WORDS, things
from captioner.text.lexicon import Lexicon
from captioner.text.tokenizers import START, Tokenized
from captioner.text.words import fold

TRUST = 0.25  # the power of α_t beside a grounder, which has itself learnt where things tend to be
PRESENT = 0.1  # a thing is absent if no cell is this likely to hold it


def inferred(
    decoder: Decoder,
    photo: Features,
    texts: Sequence[Tokenized],
    used: Sequence[Tensor],
    nouns: Collection[str],
) -> list[Grounding]:
    """From the decoder alone. Each of `used` has the weights that a text was said with, (T, L)."""
    # For soft attention, a cell's likelihood is what the decoder guesses from that cell alone.
    guessed = None if decoder.design.hard else decoder.guess(decoder.annotate(photo).annotations[0])
    found = []
    for text, weights in zip(texts, used, strict=True):
        if guessed is None:
            posterior = exact_posterior(decoder, photo, text.tokens, weights)
        else:
            posterior = ((weights + TINY).log() + guessed[:, text.tokens].T).softmax(1)
        maps = _by_word(posterior, text).unflatten(1, photo.grid).numpy(force=True)
        named = zip(maps, things([*map(fold, text.words)], nouns), strict=True)
        boxes = [box_round(own) if thing else None for own, thing in named]
        found.append(Grounding(maps, boxes, [False] * len(maps)).blanked(text.unknown))
    return found


def exact_posterior(
    decoder: Decoder, photo: Features, tokens: Sequence[int], used: Tensor
) -> Tensor:
    """For hard attention: each step is taken from all L cells, and goes on from the one `used`."""
    every = torch.eye(used.shape[1], device=photo.device)
    slots = torch.arange(len(every) + 1, device=photo.device)
    memory, state = decoder.start(photo, slots, len(slots))
    found: list[Tensor] = []

    def all_and_own(alpha: Tensor) -> Tensor:
        return torch.cat([every, used[len(found), None]])

    for time, (last, token) in enumerate(pairwise([START, *tokens])):
        word = decoder.embed(torch.full_like(slots, last))
        state, seen = decoder.step(time, word, state, memory, all_and_own)
        mixed = decoder.mix(word.embedded, state.hidden, seen.context)
        likelihood = decoder.logits(mixed, memory.likeness).log_softmax(1)[:-1, token]
        found.append(((seen.alpha[-1] + TINY).log() + likelihood).softmax(0))
        state = state.rows(torch.full_like(slots, len(every)))
    return torch.stack(found)


def asked(
    grounder: Grounder,
    lexicon: Lexicon,
    photo: Features,
    texts: Sequence[Tokenized],
    used: Sequence[Tensor],
) -> list[Grounding]:
    """As `inferred`, with a grounder to give each cell's likelihood."""
    entries = [[*lexicon.entries(text.words)] for text in texts]
    asking = [own for each in entries for own in questions([number for _, number in each])]
    logits, likelihoods, corners = grounder(photo, torch.tensor([asking], device=photo.device))
    present = (logits[0].amax(1).sigmoid() >= PRESENT).tolist()
    answers = zip(likelihoods[0], map(as_box, corners[0].numpy(force=True)), present, strict=True)
    found = []
    for text, own, weights in zip(texts, entries, used, strict=True):
        priors, rows = (_by_word(weights, text) + TINY).log(), []
        for (places, number), thing in zip(own, lexicon.things(own), strict=True):
            (likelihood, box, there), scores = next(answers), priors[places[-1]]
            if lexicon.words[number] not in FUNCTION_WORDS:  # it can say nothing of "on" or "the"
                scores = TRUST * scores + likelihood
            rows += [(scores.softmax(0), box if thing else None, thing and not there)] * len(places)
        maps, boxes, absent = zip(*rows, strict=True)
        grid = torch.stack(maps).unflatten(1, photo.grid).numpy(force=True)
        found.append(Grounding(grid, [*boxes], [*absent]).blanked(absent).blanked(text.unknown))
    return found


def _by_word(maps: Tensor, text: Tokenized) -> Tensor:
    return torch.stack([maps[span.start : span.stop].mean(0) for span in text.spans])
