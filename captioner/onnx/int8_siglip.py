"""SigLIP's vision tower as an ONNX graph whose large products are in int8.

A few channels and a few tokens are far larger than the rest, and one scale for all would round the
rest away. So each channel is centred, and its spread is shared with the weights that read it
(SmoothQuant, Xiao et al. 2023). Each token then has a scale of its own.

This writes encoders/towers.py a second time, because those scales are folded into the layers on
either side, and the fused operators are ONNX Runtime's own: no trace of the tower gives either.
tests/test_fast.py holds the two to each other.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from tqdm import tqdm

from captioner.encoders.merging import WHOLE_BLOCKS, merged
from captioner.encoders.towers import EPSILON, VisionTower
from captioner.onnx.tracing import traced
from captioner.onnx.writer import RUNTIME, WEIGHT_LEVELS, Writer, floats

READERS = ("q_proj", "out_proj", "fc1", "fc2")  # k_proj and v_proj read what q_proj reads


@torch.no_grad()
def measure(trunk: VisionTower, images: Tensor) -> dict[str, Tensor]:
    """The mean and the deviation of each product's input channels: (2, C) a product."""
    moments = {}

    def record(name: str) -> Any:
        def hook(module: nn.Module, inputs: tuple[Tensor], out: Tensor) -> None:
            moments[name] = torch.stack([inputs[0].mean((0, 1)), inputs[0].std((0, 1))])

        return hook

    layers = [(n, m) for n, m in trunk.encoder.layers.named_modules() if n.endswith(READERS)]
    hooks = [module.register_forward_hook(record(name)) for name, module in layers]
    trunk(images, 1)
    for hook in hooks:
        hook.remove()
    return moments


class Tokens(NamedTuple):
    """Their values in the graph. Once some have merged, they also have what `merged` gives."""

    values: str  # (P, length, C)
    length: int
    members: str = ""
    details: str = ""
    bias: str = ""


class Graph(Writer):
    def __init__(self, trunk: VisionTower, ranges: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.trunk, self.ranges = trunk, ranges

    def model(self, stage: int, side: int, merging: bool = False) -> onnx.ModelProto:
        """To `features`, (P, C, side, side), and `pooled`, (P, C), of the patches that are kept.

        A graph with `merging` takes one photo at a time.
        """
        trunk, conv = self.trunk, self.trunk.embeddings.patch_embedding
        x = self.node("Conv", ["images_0", conv.weight, conv.bias], strides=conv.stride)
        x = self.node("Transpose", [self.node("Reshape", [x, [0, 0, -1]])], perm=[0, 2, 1])
        states = [Tokens(self.node("Add", [x, trunk.embeddings.places(side)]), side**2)]
        blocks = tqdm(trunk.encoder.layers, "rounding to int8", leave=False, disable=None)
        for number, block in enumerate(blocks):
            tokens = self._add(states[-1], self._attention(states[-1], block, number))
            if merging and number >= WHOLE_BLOCKS:
                tokens = self._merged(tokens, side**2)
            states.append(self._add(tokens, self._mlp(tokens.values, block, number)))
        cells, last = self._patches(states[stage]), self._patches(states[-1])
        x = self.node("Transpose", [cells], perm=[0, 2, 1])
        self.node("Reshape", [x, [0, 0, side, side]], "features")
        self._pool(last)
        inputs = {**floats(images_0=4), "kept_1": (np.int64, [side * side])}
        return self.finished(inputs, floats(features=4, pooled=2))

    def _add(self, tokens: Tokens, update: str) -> Tokens:
        return tokens._replace(values=self.node("Add", [tokens.values, update]))

    def _merged(self, tokens: Tokens, patches: int) -> Tokens:
        width = self.trunk.head.probe.shape[2]
        whole = torch.eye(patches), torch.zeros(patches, width)
        examples = torch.zeros(1, tokens.length, width), whole[0][: tokens.length], whole[1]
        carried = (tokens.members, tokens.details) if tokens.members else whole
        values, *rest = self.inline(
            traced(nn.Module(), merged, examples), [tokens.values, *carried]
        )
        return Tokens(values, merged(*examples)[0].shape[1], *rest)

    def _patches(self, tokens: Tokens) -> str:
        """Those that are kept. One that has merged is its token, plus what set it apart."""
        x = tokens.values
        if tokens.members:
            x = self.node("Gather", [x, self.node("ArgMax", [tokens.members], keepdims=0)], axis=1)
            x = self.node("Add", [x, tokens.details])
        return self._norm(self.node("Gather", [x, "kept_1"], axis=1), self.trunk.post_layernorm)

    def _attention(self, tokens: Tokens, block: Any, number: int) -> str:
        x, layer = tokens.values, block.self_attn
        weight, bias = (
            torch.cat([getattr(part, name) for part in (layer.q_proj, layer.k_proj, layer.v_proj)])
            for name in ("weight", "bias")
        )
        mean, scale = self._evened(f"{number}.self_attn.q_proj", weight)
        out_mean, out_scale = self._evened(f"{number}.self_attn.out_proj", layer.out_proj.weight)
        # Attention averages the values, so what is done to them is done to its output.
        values = slice(-len(mean), None)
        weight[values] /= out_scale[:, None]
        bias[values] = (bias[values] - out_mean) / out_scale
        x = self._product(self._norm(x, block.layer_norm1, mean, scale), weight, bias, mean, scale)
        thirds = [
            self.node("Slice", [x, [i * len(mean)], [(i + 1) * len(mean)], [2]]) for i in range(3)
        ]
        inputs = [*thirds, "", "", tokens.bias] if tokens.bias else thirds
        x = self.node("MultiHeadAttention", inputs, domain=RUNTIME, num_heads=layer.heads)
        return self._product(x, layer.out_proj.weight, layer.out_proj.bias, out_mean, out_scale)

    def _mlp(self, x: str, block: Any, number: int) -> str:
        first, second = block.mlp.fc1, block.mlp.fc2
        evened = self._evened(f"{number}.mlp.fc1", first.weight)
        x = self._norm(x, block.layer_norm2, *evened)
        x = self._product(x, first.weight, first.bias, *evened)
        mean, scale = self._evened(f"{number}.mlp.fc2", second.weight)
        x = self.node("Mul", [self.node("FastGelu", [x], domain=RUNTIME), 1 / scale])
        return self._product(x, second.weight, second.bias, 0 * mean, scale)

    def _evened(self, name: str, weight: Tensor) -> tuple[Tensor, Tensor]:
        """What to take from each input channel, and what then to divide it by."""
        mean, deviation = self.ranges[name]
        deviation = deviation.clamp(min=0.3 * deviation.median())  # a quiet channel may yet speak
        return mean, (deviation / weight.norm(dim=0)).sqrt()

    def _norm(self, x: str, norm: nn.LayerNorm, mean: Any = 0.0, scale: Any = 1.0) -> str:
        affine = norm.weight / scale, (norm.bias - mean) / scale
        return self.node("LayerNormalization", [x, *affine], epsilon=EPSILON)

    def _product(self, x: str, weight: Tensor, bias: Tensor, mean: Tensor, scale: Tensor) -> str:
        """The linear layer, where `x` is its input less `mean`, over `scale`."""
        bias, weight = bias + weight @ mean, weight * scale
        steps = weight.abs().amax(1) / WEIGHT_LEVELS
        stored = (weight.T / steps).round().to(torch.int8).contiguous()
        peak = self.node("ReduceMax", [self.node("Abs", [x])], axes=[2])
        x = self.node("Div", [x, peak])
        x = self.node("DynamicQuantizeMatMul", [x, stored, steps], domain=RUNTIME)
        return self.node("Add", [self.node("Mul", [x, peak]), bias])

    def _pool(self, patches: str) -> None:
        """Its query is constant, so the keys and the values of the patches are never made."""
        head, heads = self.trunk.head, self.trunk.head.attention.num_heads
        to_query, to_key, to_value = head.attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = head.attention.in_proj_bias.chunk(3)
        query = (to_query @ head.probe.flatten() + query_bias).view(heads, 1, -1)
        probes = (query @ to_key.unflatten(0, (heads, -1)))[:, 0] / query.shape[2] ** 0.5
        weights = self.node("Softmax", [self.node("MatMul", [patches, probes.T])], axis=1)
        x = self.node("MatMul", [self.node("Transpose", [weights], perm=[0, 2, 1]), patches])
        x = self.node("Unsqueeze", [x, [2]])  # (P, heads, 1, C)
        x = self.node("MatMul", [x, to_value.unflatten(0, (heads, -1)).mT])
        x = self.node("Add", [self.node("Reshape", [x, [0, -1]]), value_bias])
        x = self._exact(x, head.attention.out_proj)
        inner = self._exact(self._norm(x, head.layernorm), head.mlp.fc1)
        inner = self._exact(self.node("FastGelu", [inner], domain=RUNTIME), head.mlp.fc2)
        self.node("Add", [x, inner], "pooled")

    def _exact(self, x: str, layer: nn.Linear) -> str:
        return self.node("Gemm", [x, layer.weight, layer.bias], transB=1)
