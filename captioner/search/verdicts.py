"""Between a search's finished captions and the verifier that judges them."""

import math
from collections.abc import Sequence

import numpy as np

from captioner.config import SearchConfig
from captioner.search.beam import Hypothesis
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import END


def tables(
    found: Sequence[Sequence[Hypothesis]], prompt: Prompt, known: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's R captions in the word bank's numbers, and their log-probabilities: (P, R, T).

    At least one end token follows each caption. The first has the probability of ending there.
    """
    longest = max(len(each.tokens) for own in found for each in own)
    words = np.full((len(found), max(map(len, found)), longest + 1), END)
    log_probs = np.zeros(words.shape, np.float32)
    for p, own in enumerate(found):
        numbers = np.concatenate([np.arange(known), prompt.names[p]])
        for r, each in enumerate(own):
            end = len(each.tokens)
            words[p, r, :end], log_probs[p, r, :end] = numbers[each.tokens], each.log_probs
            log_probs[p, r, end] = each.log_prob - each.log_probs.sum()
    return words, log_probs


def merit(caption: Hypothesis, config: SearchConfig) -> float:
    """The search's own score, joined by the verifier's. A caption that says more risks more."""
    steps = len(caption.tokens) + 1
    verdict = config.trust * math.log(caption.usable or 1e-30) + config.word_reward * steps
    return caption.log_prob / steps**config.length_penalty + verdict
