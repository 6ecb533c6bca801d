"""One ONNX file, from pixels to tokens and maps: the engine's graphs, joined by two loops."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from captioner import files
from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.table import Pace, mask_side
from captioner.formats import exported
from captioner.formats.checkpoint import Checkpoint
from captioner.model import operations
from captioner.model.assembly import load_decoder
from captioner.model.decoder import Decoder
from captioner.model.signatures import Started, Step, Stepped
from captioner.onnx.fixed_search import Beams, FixedSearch
from captioner.onnx.graphs import decoder_graphs, encoder_graph
from captioner.onnx.tracing import Function, traced
from captioner.onnx.writer import Values, Writer
from captioner.words.prompts import Prompt
from captioner.words.tokenizers import END

COUNTERS: Values = {"time": (np.int64, []), "going": (np.bool_, [])}  # a loop's first two inputs


def export(saved: Checkpoint, encoder: Encoder, pace: Pace, path: Path) -> None:
    decoder = load_decoder(saved)
    graphs = {"encoder": encoder_graph(encoder, pace), **decoder_graphs(saved, decoder, encoder)}
    whole, word_bank = _joined(saved, decoder, encoder, graphs), saved.word_bank
    words = [*saved.tokenizer.vocabulary]
    if word_bank and saved.config.model.names:
        words = [*map(word_bank.spelt, range(2 * len(word_bank.words)))]
    facts = {
        "side": str(encoder.config.size),
        "resize": encoder.config.resize,
        "end": str(END),
        "vocabulary": json.dumps(words),
    }
    onnx.helper.set_model_props(whole, facts | exported.packed(saved, graphs, whole))
    files.write(path, whole.SerializeToString())


class Rehearsal(NamedTuple):
    """Two photos' way through the first step in torch, which gives the traces their examples."""

    features: Tensor
    prompt: Prompt
    started: Started
    beams: Beams
    stepped: Stepped


def _rehearsed(decoder: Decoder, encoder: Encoder, search: FixedSearch) -> Rehearsal:
    features = torch.zeros(2, search.cells + encoder.origin.pooled, encoder.width)
    photos = Features(features, encoder.grid)
    prompt = decoder.prompt(photos)
    started = Started.of(operations.start(decoder, photos, *prompt))
    slots, *carried = search.start(*started.state)
    beams, width = Beams.of(carried), torch.tensor(search.config.beam_size)
    step = Step(torch.tensor(0), width, slots, beams.last, started.memory, beams.state)
    stepped = Stepped.of(operations.step(decoder, encoder.grid, *step.flat()))
    return Rehearsal(features, prompt, started, beams, stepped)


@torch.no_grad()
def _joined(
    saved: Checkpoint, decoder: Decoder, encoder: Encoder, graphs: Mapping[str, onnx.ModelProto]
) -> onnx.ModelProto:
    config, (rows, columns), side = saved.config.search, encoder.grid, encoder.config.size
    search, writer = FixedSearch(saved, rows * columns), Writer()
    example = _rehearsed(decoder, encoder, search)

    def first_style(photos: Tensor) -> list[Tensor]:
        return [example.prompt.manner[0].expand(photos.shape[0], -1)]

    features = _each_photo(writer, graphs["encoder"], np.arange(mask_side(encoder.config) ** 2))
    manner = _call(writer, first_style, [example.features], [features])
    offer = writer.inline(graphs["offer"], [features]) if "offer" in graphs else []
    started = Started.of(writer.inline(graphs["start"], [features, *manner, *offer]))
    beams = _each_step(writer, search, graphs["step"], started, example)

    if offer:
        examples = [example.beams.tokens, example.prompt.names]
        (spelt,) = _call(writer, search.spell, examples, [beams.tokens, offer[0]])
        beams = beams._replace(tokens=spelt)
    inputs, examples = ([b.totals, b.tokens, b.maps] for b in (beams, example.beams))
    if "judge" in graphs:
        inputs += writer.inline(graphs["judge"], [features, beams.tokens, beams.log_probs])
        examples.append(example.beams.totals)  # a verdict has their shape
    tokens, maps = _call(writer, search.finish, examples, inputs)
    writer.node("Identity", [tokens], "tokens")
    writer.node("Reshape", [maps, [0, 0, rows, columns]], "attention")
    shape = "photos", config.max_words + 1
    return writer.finished(
        {"pixels": (np.uint8, ["photos", side, side, 3])},
        {"tokens": (np.int64, shape), "attention": (np.float32, [*shape, rows, columns])},
    )


def _each_photo(writer: Writer, encoder: onnx.ModelProto, patches: np.ndarray) -> str:
    body = Writer("photo/")
    (features,) = body.inline(encoder, [body.node("Unsqueeze", ["photo", [0]]), patches])
    output = body.node("Squeeze", [features, [0]])
    graph = body.graph({"photo": (np.uint8, [None] * 3)}, {output: (np.float32, [None] * 2)})
    return writer.node("Scan", ["pixels"], body=graph, num_scan_inputs=1)


def _each_step(
    writer: Writer, search: FixedSearch, step: onnx.ModelProto, started: Started, example: Rehearsal
) -> Beams:
    """The search's loop. Returns the beams that it ends with."""
    slots, *initial = _call(writer, search.start, example.started.state, started.state)

    def to_search(time: object, stepped: Stepped, beams: Beams) -> list[Any]:
        return [time, stepped.log_probs, stepped.maps, *beams._replace(state=stepped.state).flat()]

    body, width = Writer("step/"), np.int64(search.config.beam_size)
    beams = Beams.of([f"step/in{place}" for place in range(len(initial))])
    now = Step("time", width, slots, beams.last, started.memory, beams.state)
    stepped = Stepped.of(body.inline(step, now.flat()))
    examples = to_search(torch.tensor(0), example.stepped, example.beams)
    results = _call(body, search.step, examples, to_search("time", stepped, beams))

    kinds = [(tensor.numpy().dtype, [None] * tensor.dim()) for tensor in example.beams.flat()]
    loop = body.graph(
        {**COUNTERS, **dict(zip(beams.flat(), kinds, strict=True))},
        dict(zip(results, [COUNTERS["going"], *kinds], strict=True)),
    )
    writer.constants += loop.initializer  # where the other graphs can share them
    del loop.initializer[:]
    outputs = [f"searched{place}" for place in range(len(initial))]
    writer.several("Loop", [np.int64(search.config.max_words), True, *initial], outputs, body=loop)
    return Beams.of(outputs)


def _call(
    writer: Writer, function: Function, examples: Sequence[Tensor], inputs: Sequence[str]
) -> list[str]:
    """Trace a function that has no weights, for any number of photos, and apply it to `inputs`."""
    free = [min(example.dim(), 1) for example in examples]
    return writer.inline(traced(nn.Module(), function, examples, free), [*inputs])
