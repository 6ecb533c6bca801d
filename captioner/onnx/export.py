"""One ONNX file, from pixels to tokens and maps: the engine's graphs, joined by two loops."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from captioner import files
from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.table import mask_side
from captioner.formats import exported
from captioner.formats.checkpoint import Checkpoint
from captioner.model import operations
from captioner.model.assembly import load_decoder
from captioner.model.decoder import Decoder
from captioner.onnx.fixed_search import PARTS, FixedSearch
from captioner.onnx.tracing import decoder_graphs, encoder_graph, traced
from captioner.onnx.writer import Values, Writer
from captioner.words.tokenizers import END

COUNTERS: Values = {"time": (np.int64, []), "going": (np.bool_, [])}  # a loop's first two inputs


def export(saved: Checkpoint, encoder: Encoder, fast: bool, path: Path) -> None:
    decoder = load_decoder(saved)
    graphs = {"encoder": encoder_graph(encoder, fast), **decoder_graphs(saved, decoder, encoder)}
    whole, side, word_bank = (
        _joined(saved, decoder, encoder, graphs),
        encoder.config.size,
        saved.word_bank,
    )
    words = [*saved.tokenizer.vocabulary]
    if word_bank and saved.config.model.names:
        words = [*map(word_bank.spelt, range(2 * len(word_bank.words)))]
    facts = {
        "side": str(side),
        "resize": encoder.config.resize,
        "end": str(END),
        "vocabulary": json.dumps(words),
    }
    onnx.helper.set_model_props(whole, facts | exported.packed(saved, graphs, whole))
    files.write(path, whole.SerializeToString())


@torch.no_grad()
def _joined(
    saved: Checkpoint, decoder: Decoder, encoder: Encoder, graphs: Mapping[str, onnx.ModelProto]
) -> onnx.ModelProto:
    config, (rows, columns), side = saved.config.search, encoder.grid, encoder.config.size
    search, writer = FixedSearch(saved, rows * columns), Writer()

    def call(into: Writer, function: object, examples: list[Tensor], given: list[str]) -> list[str]:
        free = [min(own.dim(), 1) for own in examples]
        return into.inline(traced(nn.Module(), function, examples, free), given)  # type: ignore[arg-type]

    # Two photos go through the first step in torch, to give the traces their examples.
    values = torch.zeros(2, rows * columns + encoder.origin.pooled, encoder.width)
    prompt = decoder.prompt(Features(values, encoder.grid))
    started = operations.start(decoder, Features(values, encoder.grid), *prompt)
    slots, *carried = search.start(*started[-4:])
    time, width = torch.tensor(0), torch.tensor(config.beam_size)
    given = time, width, slots, carried[0], *started[:-4], *carried[PARTS:]
    log_probs, seen, _, *state = operations.step(decoder, encoder.grid, *given)

    features = _each_photo(writer, graphs["encoder"], np.arange(mask_side(encoder.config) ** 2))
    told = call(
        writer, lambda own: [prompt.manner[0].expand(own.shape[0], -1)], [values], [features]
    )
    told += writer.inline(graphs["offer"], [features]) if "offer" in graphs else []
    first = writer.inline(graphs["start"], [features, *told])
    own_slots, *initial = call(writer, search.start, [*started[-4:]], first[-4:])

    body, names = Writer("step/"), [f"step/in{place}" for place in range(len(carried))]
    stepping = ["time", width.numpy(), own_slots, names[0], *first[:-4], *names[PARTS:]]
    found, maps, _, *new = body.inline(graphs["step"], stepping)
    examples = [time, log_probs, seen, *carried[:PARTS], *state]
    results = call(body, search.step, examples, ["time", found, maps, *names[:PARTS], *new])
    kinds = [(own.numpy().dtype, [None] * own.dim()) for own in carried]
    loop = body.graph(
        {**COUNTERS, **dict(zip(names, kinds, strict=True))},
        dict(zip(results, [COUNTERS["going"], *kinds], strict=True)),
    )
    writer.constants += loop.initializer  # where the other graphs can share them
    del loop.initializer[:]
    outputs = [f"searched{place}" for place in range(len(carried))]
    writer.several("Loop", [np.int64(config.max_words), True, *initial], outputs, body=loop)

    beams, examples = outputs[1:PARTS], carried[1:PARTS]
    if "offer" in graphs:
        beams[1:2] = call(writer, search.spell, [examples[1], prompt.names], [beams[1], told[1]])
    if "judge" in graphs:
        beams += writer.inline(graphs["judge"], [features, *beams[1:3]])
        examples.append(examples[0].clone())
    tokens, maps = call(writer, search.finish, examples, beams)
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
