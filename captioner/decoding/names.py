"""Reading a caption that holds names which the decoder's vocabulary lacks."""

from captioner.decoding.search import Hypothesis
from captioner.text.lexicon import Lexicon
from captioner.text.tokenizers import UNKNOWN, Tokenized

Said = tuple[Hypothesis, Tokenized]


def generalised(text: Tokenized, lexicon: Lexicon, known: int) -> Tokenized:
    """A name that is not among the `known` tokens is read as one that is, as "lynx" is as "cat"."""
    if UNKNOWN not in text.tokens:
        return text
    tokens: list[int] = []
    spans = []
    for places, number in lexicon.entries(text.words):
        first, stop = text.spans[places[0]].start, text.spans[places[-1]].stop
        own, shift = text.tokens[first:stop], len(tokens) - first
        if UNKNOWN in own and number != UNKNOWN:
            spans += [range(len(tokens), len(tokens) + 1)] * len(places)
            tokens.append(lexicon.stand_in(number, known))
        elif first < text.spans[places[0] - 1].stop and places[0]:  # within a copied name
            return text
        else:
            spans += [
                range(s.start + shift, s.stop + shift)
                for s in text.spans[places[0] :][: len(places)]
            ]
            tokens += own
    return Tokenized(text.words, tokens, spans)
