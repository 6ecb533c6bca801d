"""Adding a user's names to a trained model's word bank."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from captioner.encoders.words import WordEncoder
from captioner.errors import UsageError
from captioner.model.lexical import Grounder
from captioner.model.namer import Namer
from captioner.runtime.model import Model
from captioner.text.lexicon import LONGEST, Lexicon, Role
from captioner.text.words import fold, split_words

MOST = 10_000  # names at once
WANTED = 2.0  # the log prior of a name that a user asked for
MAX_LINE = 200  # characters


def with_words(model: Model, lines: Sequence[str]) -> Model:
    """A line is a name, or `name = its kind`. The model's decoder becomes the new one's."""
    if not (old := model.lexicon):
        raise UsageError(f"{model.checkpoint.name}: has no word bank to add to; `best` has one")
    if len(lines) > MOST:
        raise UsageError(f"up to {MOST:,} names can be added at once, not {len(lines):,}")
    given = {fold(own[0]): own for own in (_parsed(line, old) for line in lines if line.strip())}
    if not given:
        return model
    lexicon = _extended(old, given, WordEncoder(model.config.encoder.name), len(model.tokenizer))
    decoder = model.decoder
    decoder.namer = Namer(lexicon, len(model.tokenizer)).to(model.device)
    if decoder.grounder:
        decoder.grounder.vectors = Grounder.scaled(lexicon).to(model.device)
    return Model(replace(model.checkpoint, lexicon=lexicon), decoder)


def _parsed(line: str, lexicon: Lexicon) -> tuple[str, int]:
    """The name as it is to be said, and the number of its kind, or -1."""
    name, _, kind = (" ".join(split_words(part)) for part in line[:MAX_LINE].partition("="))
    if len(line) > MAX_LINE or not 0 < len(name.split()) <= LONGEST:
        raise UsageError(f"{line[:40]!r}: a name has from 1 to {LONGEST} words")
    if kind and fold(kind) not in lexicon.numbers:
        raise UsageError(f"{line!r}: the model does not know {kind!r}; give a more usual word")
    return name, lexicon.numbers[fold(kind)] if kind else -1


def _extended(
    old: Lexicon, given: dict[str, tuple[str, int]], embed: WordEncoder, known: int
) -> Lexicon:
    """A name that the bank has already keeps its number, and counts as the user's from now on."""
    new = [name for name in given if name not in old.numbers]
    words = [*old.words, *new]
    codes = np.concatenate([old.codes, old.coded(embed(new))]) if new else old.codes
    roles, prior = (np.pad(own, (0, len(new))) for own in (old.roles, old.prior))
    parents = np.pad(old.parents, (0, len(new)), constant_values=-1)
    numbers = old.numbers | {name: number for number, name in enumerate(new, len(old.words))}
    for folded, (name, kind) in given.items():
        number = numbers[folded]
        roles[number] |= Role.THING | Role.NAME | Role.ADDED
        prior[number] = WANTED
        words[number] = name if number >= known else words[number]
        parents[number] = kind if kind not in (-1, number) else parents[number]
    own = replace(old, words=tuple(words), codes=codes, roles=roles, parents=parents, prior=prior)
    # Without a kind, "gallinule" could not take the place of "bird".
    guessed = [
        own.likely_kind(number) if number >= len(old.words) and kind < 0 else kind
        for number, kind in enumerate(parents.tolist())
    ]
    return replace(own, parents=np.array(guessed, parents.dtype))
