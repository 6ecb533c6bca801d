"""A ResNet as an int8 ONNX graph.

A tensor of activations has one scale, yet its channels differ in range many times over. So each
channel is first divided by a power of its range: the convolution that makes it does the dividing,
and those that read it multiply again, which ReLU and the residual sums let through (Nagel et al.
2019). Weights have a scale for each output channel.

The stem and the first two stages stay in float, as rounding there does the most harm. So does the
last sum.

`onnxruntime.quantization` cannot stand in for this: it gives a scale for each channel to weights
alone, evens channels only through Intel's Neural Compressor, and does not correct biases.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from captioner.onnx.writer import RUNTIME, WEIGHT_LEVELS, Writer, floats

EVENING = 0.5  # the power: 1 suits the activations best, and 0 the weights
FAINTEST = 0.01  # of a tensor's range: a channel that calibration never woke may yet speak
FLOAT = ("layer1", "layer2")
HEADROOM = {"layer3": 1.3, "layer4": 2.0}  # a late channel's rare peaks are what names a thing


class Activation(NamedTuple):
    """value = (stored − zero) · scale · channels."""

    name: str
    scale: float
    zero: int
    channels: Tensor  # (C,)
    mean: Tensor  # (C,) of the value


@torch.no_grad()
def measure(trunk: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """The least, the greatest and the mean after ReLU of each layer's channels: (3, C) a layer."""
    ranges = {}

    def record(name: str) -> Any:
        def hook(module: nn.Module, inputs: Any, out: Tensor) -> None:
            axes = (0, 2, 3)
            ranges[name] = torch.stack([out.amin(axes), out.amax(axes), out.relu().mean(axes)])

        return hook

    wanted = (nn.Conv2d, nn.MaxPool2d)
    layers = [(n, m) for n, m in trunk.named_modules() if isinstance(m, wanted) or _is_block(m)]
    hooks = [module.register_forward_hook(record(name)) for name, module in layers]
    trunk(images)
    for hook in hooks:
        hook.remove()
    return ranges


def _is_block(module: nn.Module) -> bool:
    return hasattr(module, "downsample")


class Graph(Writer):
    """Builds the graph of a trunk whose batch norms are folded, from what `measure` found."""

    def __init__(self, trunk: nn.Module, ranges: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layers: dict[str, Any] = dict(trunk.named_modules())
        self.ranges = {name: _widened(name, measured) for name, measured in ranges.items()}

    def model(self) -> onnx.ModelProto:
        """From images, (P, 3, size, size), to features, (P, C, side, side)."""
        blocks = [name for name, layer in self.layers.items() if _is_block(layer)]
        early = [name for name in blocks if name.startswith(FLOAT)]
        blocks = blocks[len(early) :]
        # Blocks joined by identity shortcuts must divide their channels alike.
        streams = [[early[-1]]]
        for name in blocks:
            streams += [[]] * (self.layers[name].downsample is not None)
            streams[-1].append(name)
        channels = {name: self._evened(*stream) for stream in streams for name in stream}

        x = self._activation(early[-1], channels[early[-1]])
        evened = self.node("Div", [self._in_float(early), x.channels.view(-1, 1, 1)])
        self.node("QuantizeLinear", [evened, *self._stored(x)[1:]], x.name)
        for name in blocks[:-1]:
            branch, shortcut = self._block(name, x, channels[name])
            x = self._activation(name, channels[name])
            inputs = [*self._stored(branch), *self._stored(shortcut), *self._stored(x)[1:]]
            self.node("QLinearAdd", inputs, x.name, domain=RUNTIME)
        last = channels[blocks[-1]]
        terms = [
            self.node("DequantizeLinear", self._stored(term))
            for term in self._block(blocks[-1], x, last)
        ]
        total = self.node("Relu", [self.node("Add", terms)])
        self.node("Mul", [total, self.constant(last.view(-1, 1, 1))], "features")
        return self.finished(floats(images_0=4), floats(features=4))

    def _in_float(self, blocks: list[str]) -> str:
        """The stem, and then these blocks."""

        def conv(name: str, x: str) -> str:
            layer = self.layers[name]
            return self.node("Conv", [x, layer.weight, layer.bias], **_geometry(layer))

        x = self.node("Relu", [conv("conv1", "images_0")])
        x = self.node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for name in blocks:
            *inner, last = self._branch(name)
            shortcut = conv(down, x) if (down := f"{name}.downsample.0") in self.layers else x
            for layer in inner:
                x = self.node("Relu", [conv(layer, x)])
            x = self.node("Relu", [self.node("Add", [conv(last, x), shortcut])])
        return x

    def _branch(self, block: str) -> list[str]:
        return [name for i in (1, 2, 3) if (name := f"{block}.conv{i}") in self.layers]

    def _block(self, name: str, x: Activation, channels: Tensor) -> tuple[Activation, Activation]:
        """The two terms of a residual sum."""
        *inner, last = self._branch(name)
        shortcut, branch = x, x
        if (down := f"{name}.downsample.0") in self.layers:
            shortcut = self._conv(x, self._activation(down, channels, self._high(last, channels)))
        for conv in inner:
            branch = self._conv(branch, self._activation(conv, self._evened(conv)))
        most = (255 - shortcut.zero) * shortcut.scale
        return self._conv(branch, self._activation(last, channels, most)), shortcut

    def _conv(self, x: Activation, out: Activation) -> Activation:
        conv = self.layers[out.name]
        weight = conv.weight * x.channels.view(-1, 1, 1) / out.channels.view(-1, 1, 1, 1)
        bias = conv.bias / out.channels
        scales = weight.abs().amax((1, 2, 3)) / WEIGHT_LEVELS
        scales = scales.maximum(bias.abs() / x.scale / 2**30).clamp(min=1e-12)  # bias is an int32
        steps = (weight / scales.view(-1, 1, 1, 1)).round()
        # Rounding shifts each output's mean, by an amount that the bias can take back.
        error = steps * scales.view(-1, 1, 1, 1) - weight
        bias = bias - error.sum((2, 3)) @ (x.mean / x.channels)
        stored = steps.to(torch.int8), scales, torch.zeros(len(scales), dtype=torch.int8)
        inputs = [*self._stored(x), *map(self.constant, stored), *self._stored(out)[1:]]
        inputs.append(self.constant((bias / scales / x.scale).round().int()))
        self.node("QLinearConv", inputs, out.name, **_geometry(conv))
        return out

    def _evened(self, *names: str) -> Tensor:
        high = torch.stack([self.ranges[name][1] for name in names]).amax(0)
        return high.clamp(min=FAINTEST * high.max()) ** EVENING

    def _high(self, name: str, channels: Tensor) -> float:
        return (self.ranges[name][1] / channels).max().item()

    def _activation(self, name: str, channels: Tensor, partner: float = 0.0) -> Activation:
        """Storing clips at zero, which is the ReLU, unless a term up to `partner` is to come."""
        least, _, mean = self.ranges[name]
        below = min(partner, max(0.0, -(least / channels).min().item()))
        scale = (self._high(name, channels) + below) / 255
        return Activation(name, scale, round(below / scale), channels, mean)

    def _stored(self, x: Activation) -> list[str]:
        return [x.name, self.constant(np.float32(x.scale)), self.constant(np.uint8(x.zero))]


def _widened(name: str, measured: Tensor) -> Tensor:
    room = HEADROOM.get(name.partition(".")[0], 1.0)
    return measured * torch.tensor([[room], [room], [1.0]])


def _geometry(conv: nn.Conv2d) -> dict[str, Any]:
    return {"kernel_shape": conv.kernel_size, "strides": conv.stride, "pads": 2 * conv.padding}
