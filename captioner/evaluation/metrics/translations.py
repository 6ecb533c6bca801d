"""A translation's BLEU, by sacreBLEU (Post 2018)."""

from collections.abc import Sequence

import numpy as np
import regex
from sacrebleu.metrics.bleu import BLEU

from captioner.evaluation.metrics.scorer import Scorer
from captioner.words.splitting import join_sentence, space_out, split_sentence

# The punctuation of scripts other than Latin, such as the danda, which `13a` leaves on its word.
_OTHER_PUNCTUATION = regex.compile(r"(?V1)[\p{P}--[\x00-\u036f\u2000-\u206f]]")


class TranslationScorer(Scorer):
    """Lower case, with the `13a` tokeniser and no smoothing."""

    def __init__(self, references: Sequence[str]) -> None:
        # Punctuated as our translations are, so that a tokenised file scores as its plain text.
        self.references = [_spaced(join_sentence(split_sentence(text))) for text in references]
        self.bleu = BLEU(lowercase=True, force=True)

    def tally(self, texts: Sequence[str]) -> np.ndarray:
        pairs = zip(texts, self.references, strict=True)
        scored = (
            self.bleu.corpus_score([_spaced(text)], [[reference]]) for text, reference in pairs
        )
        return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scored])

    def scores(self, totals: np.ndarray) -> dict[str, float]:
        *grams, length, reference_length = totals.tolist()
        return {"bleu": BLEU.compute_bleu(grams[:4], grams[4:], length, reference_length).score}


def _spaced(text: str) -> str:
    return _OTHER_PUNCTUATION.sub(r" \g<0> ", space_out(text))
