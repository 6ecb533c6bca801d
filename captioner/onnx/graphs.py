"""The graphs of a model: one for its encoder, and one for each operation of its decoder."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor
from tqdm import tqdm

from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.table import Pace, mask_side
from captioner.formats.checkpoint import Checkpoint
from captioner.model import operations
from captioner.model.decoder import Decoder
from captioner.model.pointer import Candidates
from captioner.model.signatures import Started, Step
from captioner.onnx.int8 import int8_graph
from captioner.onnx.tracing import checked, traced
from captioner.onnx.writer import Writer
from captioner.words.bank import CONTEXT
from captioner.words.prompts import Prompt


def encoder_graph(encoder: Encoder, pace: Pace) -> onnx.ModelProto:
    """From one photo's pixels, (1, size, size, 3), to its features, as `Encoder` rounds them.

    An encoder that can be masked also takes the patches to keep.
    """
    size, encoder = encoder.config.size, encoder.in_float32()
    pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
    examples = [pixels, torch.arange(side**2)] if (side := mask_side(encoder.config)) else [pixels]

    def rounded(*maps: Tensor | None) -> list[Tensor]:
        return [encoder.on_grid(*maps).values.half().float()]  # type: ignore[arg-type]

    def exact(photo: Tensor, *kept: Tensor) -> list[Tensor]:
        return rounded(*encoder.maps(encoder.normalise(photo), *kept))

    if pace == "exact":
        return traced(encoder, exact, examples)
    inner, writer = int8_graph(encoder, pace == "abridged"), Writer()
    maps = [torch.zeros(1, *encoder.map_shape()), torch.zeros(1, encoder.width)]
    values = writer.inline(traced(encoder, lambda x: [encoder.normalise(x)], [pixels]), ["in_0"])
    last = traced(encoder, rounded, maps[: len(inner.graph.output)])
    (features,) = writer.inline(last, writer.inline(inner, [*values, "in_1"]))
    inputs = {f"in_{n}": (tensor.numpy().dtype, tensor.shape) for n, tensor in enumerate(examples)}
    return writer.finished(inputs, {features: (np.float32, [None] * 3)})


class Example(NamedTuple):
    """The inputs to trace an operation with."""

    inputs: list[Tensor]
    free: list[int]  # how many of each one's first axes may change in size


@torch.no_grad()
def decoder_graphs(
    saved: Checkpoint, decoder: Decoder, encoder: Encoder
) -> dict[str, onnx.ModelProto]:
    """Each function of model/operations.py that this model has a use for."""

    def graph(name: str) -> onnx.ModelProto:
        def function(*inputs: Tensor) -> Sequence[Tensor]:
            if name == "step":
                return operations.step(decoder, encoder.grid, *inputs)
            photos = Features(inputs[0], encoder.grid)
            return operations.OPERATIONS[name](decoder, photos, *inputs[1:])

        return checked(traced(decoder, function, *examples[name]), function, larger[name].inputs)

    rng = torch.Generator().manual_seed(0)
    larger, examples = (_examples(saved, decoder, encoder, count, rng) for count in (3, 2))
    names = tqdm(examples, "tracing the decoder", unit="graph", leave=False, disable=None)
    return {name: graph(name) for name in names}


def _examples(
    saved: Checkpoint, decoder: Decoder, encoder: Encoder, count: int, rng: torch.Generator
) -> dict[str, Example]:
    """For each operation, with `count` photos. Every size that may change grows with `count`."""
    cells, known = prod(encoder.grid), len(saved.tokenizer)
    features = torch.randn(count, cells + encoder.origin.pooled, encoder.width, generator=rng)
    tokens = torch.randint(known, (count, count + 1, count + 2), generator=rng)
    used, time = torch.rand(count + 2, cells, generator=rng).softmax(1), torch.tensor(count)
    prompt = decoder.prompt(photos := Features(features, encoder.grid))
    if decoder.pointer:  # a user's words widen it
        prompt = Prompt(prompt.manner, *(torch.cat([p, p[:, :count]], 1) for p in prompt[1:]))
    started = Started.of(operations.start(decoder, photos, *prompt))
    slots = torch.arange(1, count * count)
    state = [field[slots // count] for field in started.state]
    step = Step(time, torch.tensor(count), slots, slots % known, started.memory, state)
    # The candidates, which end the memory, vary in number. The feed, which ends the state, has no
    # width after the first step of some models.
    free_memory = [1, 1, 1, 1, *[2] * len(Candidates._fields) * bool(decoder.pointer)]
    free_step = Step(time=0, width=0, slots=1, last=1, memory=free_memory, state=[1, 1, 1, 2])

    examples = {
        "start": Example([features, *prompt], [1, *Prompt(manner=1, names=2, offers=2, fits=2)]),
        "step": Example(step.flat(), free_step.flat()),
    }
    if saved.config.loss.bag_of_words and not saved.labels.tags:
        examples["guess"] = Example([features], [1])
    if decoder.pointer:
        examples["offer"] = Example([features], [1])
    if decoder.tagger:
        examples["tag"] = Example([features], [1])
    if decoder.verifier:
        log_probs = -torch.rand(tokens.shape, generator=rng)
        examples["judge"] = Example([features, tokens, log_probs], [1, 3, 3])
    if decoder.grounder:
        questions = tokens[:1, :, :1].repeat(1, 1, CONTEXT)
        examples["ask"] = Example([features[:1], questions], [0, 2])
    elif decoder.design.hard:
        pair, one_state = tokens[0, 0, :2], [field[:1] for field in state]
        inputs = [features[:1], time, pair, used[0], *one_state]
        examples["try_cells"] = Example(inputs, [*[0] * (len(inputs) - 1), 2])
    else:
        examples["guess_cells"] = Example([features[:1], tokens[0, 0], used], [0, 1, 1])
    return examples
