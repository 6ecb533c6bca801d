"""Between a search's finished captions and the verifier that judges them."""

import math
from collections.abc import Sequence

import numpy as np

from captioner.config import SearchConfig
from captioner.search.beam import Hypothesis
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import END


def tables(
    by_photo: Sequence[Sequence[Hypothesis]], prompt: Prompt, known: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's R captions in the word bank's numbers, and their log-probabilities: (P, R, T).

    At least one end token follows caption caption. The first has the probability of ending there.
    """
    longest = max(len(caption.tokens) for captions in by_photo for caption in captions)
    words = np.full((len(by_photo), max(map(len, by_photo)), longest + 1), END)
    log_probs = np.zeros(words.shape, np.float32)
    for p, captions in enumerate(by_photo):
        numbers = np.concatenate([np.arange(known), prompt.names[p]])
        for r, caption in enumerate(captions):
            end = len(caption.tokens)
            words[p, r, :end], log_probs[p, r, :end] = numbers[caption.tokens], caption.log_probs
            log_probs[p, r, end] = caption.log_prob - caption.log_probs.sum()
    return words, log_probs


def merit(caption: Hypothesis, config: SearchConfig) -> float:
    """The search's own score, joined by the verifier's. A caption that says more risks more."""
    steps = len(caption.tokens) + 1
    verdict = config.trust * math.log(caption.usable or 1e-30) + config.word_reward * steps
    return caption.log_prob / steps**config.length_penalty + verdict
