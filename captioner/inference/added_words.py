"""Adding a user's names to a trained model's word bank."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from captioner.encoders.text_tower import WordEncoder
from captioner.errors import UsageError
from captioner.inference.on_torch import TorchModel
from captioner.model.grounder import Grounder
from captioner.model.retrieval import Retriever
from captioner.words.bank import Role, WordBank, name_and_kind
from captioner.words.splitting import fold

MOST = 10_000  # names at once
WANTED = 4.0  # the log prior of a name that a user asked for


def with_words(model: TorchModel, lines: Sequence[str]) -> TorchModel:
    """A line is a name, or `name = its kind`. The model's decoder becomes the new one's."""
    if not ((old := model.word_bank) and (pointer := model.decoder.pointer)):
        raise UsageError(f"{model.checkpoint.name}: cannot copy names from a word bank; `best` can")
    if len(lines) > MOST:
        raise UsageError(f"up to {MOST:,} names can be added at once, not {len(lines):,}")
    parsed = [_parsed(line, old) for line in lines if line.strip()]
    if not parsed:
        return model
    added = {fold(name): (name, kind) for name, kind in parsed}
    word_bank = _extended(old, added, WordEncoder(model.config.encoder.name), len(model.tokenizer))
    decoder = model.decoder
    names = model.config.model.names
    pointer.retriever = Retriever(word_bank, len(model.tokenizer), names).to(model.device)
    if decoder.grounder:
        decoder.grounder.vectors = Grounder.scaled(word_bank).to(model.device)
    return TorchModel(
        replace(model.checkpoint, word_bank=word_bank), decoder, model.encoder, model.pace
    )


def _parsed(line: str, word_bank: WordBank) -> tuple[str, int]:
    """The name as it is to be said, and the number of its kind, or -1."""
    try:
        name, kind = name_and_kind(line)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if kind and fold(kind) not in word_bank.numbers:
        raise UsageError(f"{line!r}: the model does not know {kind!r}; give a more usual word")
    return name, word_bank.numbers[fold(kind)] if kind else -1


def _extended(
    old: WordBank, added: dict[str, tuple[str, int]], embed: WordEncoder, known: int
) -> WordBank:
    """A name that the bank has already keeps its number, and counts as the user's from now on."""
    new = [name for name in added if name not in old.numbers]
    words = [*old.words, *new]
    codes = np.concatenate([old.codes, old.coded(embed(new))]) if new else old.codes
    roles, prior = (np.pad(column, (0, len(new))) for column in (old.roles, old.prior))
    parents = np.pad(old.parents, (0, len(new)), constant_values=-1)
    numbers = old.numbers | {name: number for number, name in enumerate(new, len(old.words))}
    for folded, (name, kind) in added.items():
        number = numbers[folded]
        roles[number] |= Role.THING | Role.NAME | Role.ADDED
        prior[number] = WANTED
        words[number] = name if number >= known else words[number]
        parents[number] = kind if kind not in (-1, number) else parents[number]
    grown = replace(old, words=tuple(words), codes=codes, roles=roles, parents=parents, prior=prior)
    # Without a kind, "gallinule" would not be likely where "bird" is.
    guessed = [
        grown.likely_kind(number) if number >= len(old.words) and kind < 0 else kind
        for number, kind in enumerate(parents.tolist())
    ]
    return replace(grown, parents=np.array(guessed, parents.dtype))
