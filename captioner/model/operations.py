"""The decoder's work outside training, as plain functions from tensors to tensors.

torch calls them, and ONNX graphs are traced from them. A trace takes `len(x)` for a constant, so
here and in the model a size that may change is read from `x.shape`. T is a caption's tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from captioner.encoders.features import Features
from captioner.model.decoder import Decoder, Glimpse, State
from captioner.model.hard import TINY, Locate
from captioner.model.memory import Inputs, Memory
from captioner.model.signatures import Started, Step, Stepped
from captioner.model.verifier import grounds
from captioner.words.prompts import Prompt

Tensors = Sequence[Tensor]


def advance(
    decoder: Decoder, time: int, last: Tensor, state: State, memory: Memory, locate: Locate
) -> tuple[Tensor, Glimpse, State]:
    """From each row's last token to log p(y_t | a, y_<t), (N, V)."""
    word = decoder.embed(last, memory)
    state, seen = decoder.step(time, word, state, memory, locate)
    logits = decoder.logits(decoder.mix(word.embedded, state.hidden, seen.context), memory)
    return logits.log_softmax(1, dtype=torch.float32), seen, state


def _started(
    decoder: Decoder, photos: Features, prompt: Prompt | None = None
) -> tuple[Memory, State]:
    """With one row for each photo."""
    slots = torch.arange(photos.values.shape[0], device=photos.device)
    return decoder.start(photos, slots, 1, prompt)


def _expected(decoder: Decoder, inputs: Inputs) -> Tensor:
    """log p(word | input) with no caption, (P, V)."""
    return decoder.guess(decoder.annotate(inputs).summary, decoder.likeness(inputs))


def offer(decoder: Decoder, photos: Features) -> Tensors:
    """The names that each photo retrieves, as a `Prompt` has them."""
    return tuple(decoder.prompt(photos)[1:])


def start(decoder: Decoder, photos: Features, *prompt: Tensor) -> Tensors:
    """A flat `Started`."""
    memory, state = _started(decoder, photos, Prompt(*prompt))
    likeness = memory.summary[:, :0] if memory.likeness is None else memory.likeness
    tensors = memory.annotations, memory.summary, memory.keys, likeness, *memory.candidates
    return Started(tensors, state).flat()


def step(decoder: Decoder, grid: tuple[int, int], *flat: Tensor) -> Tensors:
    """`advance`, from a flat `Step` to a flat `Stepped`."""
    now = Step.of(flat)
    annotations, summary, keys, likeness, *candidates = now.memory
    memory = Memory(annotations, summary, grid, None, keys, now.slots, now.width)
    if decoder.evidence:
        memory = replace(memory, likeness=likeness, candidates=tuple(candidates))
    locate = decoder.locator("likeliest")
    log_probs, seen, state = advance(decoder, now.time, now.last, State(*now.state), memory, locate)
    return Stepped(log_probs, seen.weights.view(-1, *grid), seen.gate, state).flat()


def guess(decoder: Decoder, inputs: Inputs) -> Tensors:
    """Each word's share of a caption, from the summary alone: (P, V)."""
    return (_expected(decoder, inputs).exp(),)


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
    answers = decoder.grounder(photos, words)
    return answers.logits, answers.boxes


def tag(decoder: Decoder, photos: Features) -> Tensors:
    """Each kind's probability, and each tag's share."""
    assert decoder.tagger
    return tuple(log_probs.exp() for log_probs in decoder.tagger(photos))


def judge(decoder: Decoder, photos: Features, words: Tensor, log_probs: Tensor) -> Tensors:
    """log p(usable), (P, R), of each photo's R captions, in the word bank's numbers: (P, R, T)."""
    assert decoder.verifier
    return (decoder.verifier(*weigh(decoder, photos, words, log_probs)),)


def weigh(decoder: Decoder, photos: Features, words: Tensor, log_probs: Tensor) -> Tensors:
    """What a verifier reads."""
    assert decoder.pointer
    expected = _expected(decoder, photos)
    return grounds(decoder.pointer.retriever, photos.pooled[:, 0], words, log_probs, expected)


OPERATIONS: dict[str, Callable[..., Tensors]] = {
    operation.__name__: operation
    for operation in (offer, start, guess, guess_cells, try_cells, ask, tag, judge, weigh)
}
