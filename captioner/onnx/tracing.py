"""ONNX graphs that are traced from the torch model, so that no model is written twice."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from captioner.encoders.base import Encoder
from captioner.encoders.features import Features
from captioner.encoders.table import mask_side
from captioner.errors import EngineError, cause
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.exported import LARGE
from captioner.model import operations
from captioner.model.decoder import Decoder
from captioner.onnx.int8 import int8_graph
from captioner.onnx.writer import OPSET, Writer
from captioner.words.bank import CONTEXT
from captioner.words.prompts import Prompt

Function = Callable[..., Sequence[Tensor]]


class _Traced(nn.Module):
    def __init__(self, owner: nn.Module, function: Function) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        # The exporter has just turned this on, and would print the whole graph if it failed.
        torch._C._jit_set_onnx_log_enabled(False)
        return tuple(self.function(*given))


@torch.no_grad()
def traced(
    owner: nn.Module, function: Function, given: Sequence[Tensor], free: Sequence[int] = ()
) -> onnx.ModelProto:
    """`owner` has the weights. So many of each input's first axes are `free` to change in size."""
    names, file = [f"in_{place}" for place in range(len(given))], io.BytesIO()
    axes = {k: {a: f"{k}_{a}" for a in range(n)} for k, n in zip(names, free, strict=False) if n}
    module = _Traced(owner, function).eval()
    try:
        with warnings.catch_warnings(action="ignore"):  # `checked` finds what they might warn of
            # The newer exporter takes ten times as long, which a user's first caption would wait.
            torch.onnx.export(
                module,
                tuple(own.clone() for own in given),
                file,  # type: ignore[arg-type]
                input_names=names,
                opset_version=OPSET,
                dynamic_axes=axes,
                dynamo=False,
            )
    except Exception as error:  # it has many kinds, and a user's own part may raise any
        raise EngineError(f"cannot trace the model for ONNX: {cause(error)}") from error
    return _tables_as_weights(onnx.load_from_string(file.getvalue()))


def _tables_as_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A trace puts the word bank's tables in nodes, and only weights are shared between graphs."""
    nodes = model.graph.node
    for place in reversed(range(len(nodes))):
        if (node := nodes[place]).op_type == "Constant" and node.ByteSize() > LARGE:
            node.attribute[0].t.name = node.output[0]
            model.graph.initializer.append(node.attribute[0].t)
            del nodes[place]
    return model


@torch.no_grad()
def checked(graph: onnx.ModelProto, function: Function, given: Sequence[Tensor]) -> onnx.ModelProto:
    """On inputs of other sizes than the traced ones, since a trace may have fixed a size."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        feed = {own.name: given[int(own.name[3:])].numpy() for own in session.get_inputs()}
        for found, expected in zip(session.run(None, feed), function(*given), strict=True):
            np.testing.assert_allclose(found, expected.numpy(), rtol=0.01, atol=0.01)
    except Exception as error:
        raise EngineError("the model gives other results in ONNX than in torch") from error
    return graph


def encoder_graph(encoder: Encoder, fast: bool) -> onnx.ModelProto:
    """From one photo's pixels, (1, size, size, 3), to its features, as `Encoder` rounds them.

    An encoder that can be masked also takes the patches to keep.
    """
    size, encoder = encoder.config.size, encoder.in_float32()
    pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
    given = [pixels, torch.arange(side**2)] if (side := mask_side(encoder.config)) else [pixels]
    inputs = {f"in_{place}": (own.numpy().dtype, own.shape) for place, own in enumerate(given)}

    def rounded(*maps: Tensor | None) -> list[Tensor]:
        return [encoder.on_grid(*maps).values.half().float()]  # type: ignore[arg-type]

    def exact(photo: Tensor, *kept: Tensor) -> list[Tensor]:
        return rounded(*encoder.maps(encoder.normalise(photo), *kept))

    if not fast:
        return traced(encoder, exact, given)
    inner, writer = int8_graph(encoder), Writer()
    found = [torch.zeros(1, *encoder.map_shape()), torch.zeros(1, encoder.width)]
    values = writer.inline(traced(encoder, lambda x: [encoder.normalise(x)], [pixels]), ["in_0"])
    last = traced(encoder, rounded, found[: len(inner.graph.output)])
    (features,) = writer.inline(last, writer.inline(inner, [*values, "in_1"]))
    return writer.finished(inputs, {features: (np.float32, [None] * 3)})


@torch.no_grad()
def decoder_graphs(
    saved: Checkpoint, decoder: Decoder, encoder: Encoder
) -> dict[str, onnx.ModelProto]:
    """Each function of model/operations.py that this model has a use for."""
    grid = encoder.grid
    cells, rng = grid[0] * grid[1], torch.Generator().manual_seed(0)

    def inputs(count: int) -> dict[str, tuple[list[Tensor], list[int]]]:
        """Each part's, with the number of their axes that are free."""
        values = torch.randn(count, cells + encoder.origin.pooled, encoder.width, generator=rng)
        tokens = torch.randint(len(saved.tokenizer), (count, count + 1, count + 2), generator=rng)
        used, time = torch.rand(count + 2, cells, generator=rng).softmax(1), torch.tensor(count)
        prompt = decoder.prompt(Features(values, grid))
        if decoder.pointer:  # a user's words widen it
            prompt = Prompt(prompt.manner, *(torch.cat([p, p[:, :count]], 1) for p in prompt[1:]))
        started = operations.start(decoder, Features(values, grid), *prompt)
        slots, memory = torch.arange(1, count * count), started[:-4]
        state = [part[slots // count] for part in started[-4:]]
        stepped = [time, time, slots, slots % len(saved.tokenizer), *memory, *state]
        own = {
            "start": ([values, *prompt], [1, 1, 2, 2, 2]),
            "step": (stepped, [0, 0, *[1] * 6, *[2] * len(memory[4:]), 1, 1, 1, 2]),
        }
        if saved.config.loss.bag_of_words and not saved.labels.tags:
            own["guess"] = [values], [1]
        if decoder.pointer:
            own["offer"] = [values], [1]
        if decoder.tagger:
            own["tag"] = [values], [1]
        if decoder.verifier:
            own["judge"] = [values, tokens, -torch.rand(tokens.shape, generator=rng)], [1, 3, 3]
        if decoder.grounder:
            own["ask"] = [values[:1], tokens[:1, :, :1].repeat(1, 1, CONTEXT)], [0, 2]
        elif decoder.design.hard:
            tried = [values[:1], time, tokens[0, 0, :2], used[0], *(part[:1] for part in state)]
            own["try_cells"] = tried, [*[0] * 7, 2]
        else:
            own["guess_cells"] = [values[:1], tokens[0, 0], used], [0, 1, 1]
        return own

    def function(part: str) -> Function:
        if part == "step":
            return partial(operations.step, decoder, grid)
        return lambda values, *rest: operations.OPERATIONS[part](
            decoder, Features(values, grid), *rest
        )

    others = inputs(3)
    return {
        part: checked(traced(decoder, function(part), *own), function(part), others[part][0])
        for part, own in inputs(2).items()
    }
