"""Where each word of a training caption should look, from another wording's boxes."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from captioner.data.batches import Target
from captioner.data.boxes import Grounded, Phrase


def matched(words: Sequence[str], grounded: Sequence[Grounded]) -> list[Phrase]:
    """The phrases of the most alike caption that stand whole in this one, at their places here."""
    own = set(words)
    twin = max(grounded, key=lambda g: len(own & set(g.words)) / len(own | set(g.words)))
    blocks = SequenceMatcher(None, twin.words, words, autojunk=False).get_matching_blocks()
    return [
        Phrase(range(span.start - there + here, span.stop - there + here), region)
        for there, here, length in blocks
        for span, region in twin.phrases
        if there <= span.start and span.stop <= there + length
    ]


def targets(captions: Sequence[list[str]], grounded: Sequence[Grounded], side: int) -> list[Target]:
    """One for each word of each phrase that has boxes."""
    regions = {phrase.region for caption in grounded for phrase in caption.phrases}
    covers = {region: region.cover(side).reshape(side, side) for region in regions}
    return [
        Target(caption, time, covers[phrase.region])
        for caption, words in enumerate(captions if grounded else [])
        for phrase in matched(words, grounded)
        for time in phrase.words
    ]
