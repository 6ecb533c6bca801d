"""The decoder's work outside training, as plain functions from tensors to tensors.

torch calls them, and ONNX graphs are traced from them. A trace takes `len(x)` for a constant, so
here and in the model a size that may change is read from `x.shape`. T is a caption's tokens.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from captioner.encoders.features import Features
from captioner.model.decoder import Decoder, Glimpse, State
from captioner.model.hard import TINY, Locate
from captioner.model.memory import Inputs, Memory
from captioner.model.verifier import grounds
from captioner.words.prompts import Prompt

Tensors = tuple[Tensor, ...]


def advance(
    decoder: Decoder, time: int, last: Tensor, state: State, memory: Memory, locate: Locate
) -> tuple[Tensor, Glimpse, State]:
    """From each row's last token to log p(y_t | a, y_<t), (N, V)."""
    word = decoder.embed(last, memory)
    state, seen = decoder.step(time, word, state, memory, locate)
    logits = decoder.logits(decoder.mix(word.embedded, state.hidden, seen.context), memory)
    return logits.log_softmax(1, dtype=torch.float32), seen, state


def _started(
    decoder: Decoder, inputs: Inputs, prompt: Prompt | None = None
) -> tuple[Memory, State]:
    """With one row for each input."""
    values = inputs.values if isinstance(inputs, Features) else inputs
    return decoder.start(inputs, torch.arange(values.shape[0], device=values.device), 1, prompt)


def offer(decoder: Decoder, photos: Features) -> Tensors:
    """The names that each photo retrieves, as a `Prompt` has them."""
    return tuple(decoder.prompt(photos)[1:])


def start(decoder: Decoder, photos: Features, *prompt: Tensor) -> Tensors:
    """The tensors of the photos' memory, and then the four of their first state."""
    memory, state = _started(decoder, photos, Prompt(*prompt))
    likeness = memory.summary[:, :0] if memory.likeness is None else memory.likeness
    return memory.annotations, memory.summary, memory.keys, likeness, *memory.candidates, *state


def step(decoder: Decoder, grid: tuple[int, int], *given: Tensor) -> Tensors:
    """`advance` on what `start` gave: the log-probabilities, the maps, the gates and the state."""
    time, width, slots, last, annotations, summary, keys, likeness, *candidates = given[:-4]
    bank, state = (likeness, tuple(candidates)) if decoder.evidence else (), given[-4:]
    memory = Memory(annotations, summary, grid, None, keys, slots, width, *bank)  # type: ignore[arg-type]
    locate = decoder.locator("likeliest")
    log_probs, seen, new = advance(decoder, time, last, State(*state), memory, locate)  # type: ignore[arg-type]
    return log_probs, seen.weights.view(-1, *grid), seen.gate, *new


def guess(decoder: Decoder, inputs: Inputs) -> Tensors:
    """Each word's share of a caption, from the summary alone: (P, V)."""
    memory, _ = _started(decoder, inputs)
    return (decoder.guess(memory.summary, memory.likeness).exp(),)


def guess_cells(decoder: Decoder, photo: Features, tokens: Tensor, used: Tensor) -> Tensors:
    """Soft attention's posterior, (T, L). A cell's likelihood is the guess from that cell alone."""
    likelihood = decoder.guess(decoder.annotate(photo).annotations[0]).index_select(1, tokens)
    return (((used + TINY).log() + likelihood.t()).softmax(1),)


def try_cells(
    decoder: Decoder, photo: Features, time: Tensor, pair: Tensor, used: Tensor, *state: Tensor
) -> Tensors:
    """Hard attention's exact posterior for the second of a `pair` of tokens, (L,), and the state.

    The step is taken from each of the L cells, and the caption goes on from the weights `used`.
    """
    count = photo.grid[0] * photo.grid[1]
    slots = torch.arange(count + 1, device=photo.device)
    memory = replace(_started(decoder, photo)[0], slots=slots, width=count + 1)
    choices = torch.cat([(slots[:-1, None] == slots[:-1]).float(), used[None]])
    copies = State(*state).rows(0 * slots)
    last = pair[0].expand(count + 1)
    log_probs, seen, new = advance(decoder, time, last, copies, memory, lambda _: choices)  # type: ignore[arg-type]
    likelihood = log_probs[:-1].index_select(1, pair[1:])[:, 0]
    return ((seen.alpha[-1] + TINY).log() + likelihood).softmax(0), *new.rows(slice(-1, None))


def ask(decoder: Decoder, photos: Features, words: Tensor) -> Tensors:
    assert decoder.grounder
    found = decoder.grounder(photos, words)
    return found.logits, found.boxes


def tag(decoder: Decoder, photos: Features) -> Tensors:
    """Each kind's probability, and each tag's share."""
    assert decoder.tagger
    return tuple(own.exp() for own in decoder.tagger(photos))


def judge(decoder: Decoder, photos: Features, words: Tensor, log_probs: Tensor) -> Tensors:
    """log p(usable), (P, R), of each photo's R captions, in the word bank's numbers: (P, R, T)."""
    assert decoder.verifier
    return (decoder.verifier(*weigh(decoder, photos, words, log_probs)),)


def weigh(decoder: Decoder, photos: Features, words: Tensor, log_probs: Tensor) -> Tensors:
    """What a verifier reads."""
    assert decoder.pointer
    memory, _ = _started(decoder, photos)
    expected = decoder.guess(memory.summary, memory.likeness)
    return grounds(decoder.pointer.retriever, photos.pooled[:, 0], words, log_probs, expected)


OPERATIONS: dict[str, Callable[..., Tensors]] = {
    part.__name__: part
    for part in (offer, start, guess, guess_cells, try_cells, ask, tag, judge, weigh)
}
