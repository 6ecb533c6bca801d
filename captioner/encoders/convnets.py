"""torchvision's convolutional networks, cut off before their pooling."""

import math
from collections import OrderedDict
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from captioner.encoders.base import Encoder
from captioner.encoders.downloads import hub_file, torch_hub_weights
from captioner.encoders.weights import Weights, load_into, read_weights

# On a CPU, the early layers' large maps must fit in the cache, so they take few photos at a time.
# The late layers have large weights, which more photos can share.
EARLY_LAYERS, EARLY_BATCH, LATE_BATCH = 6, 2, 16


class ConvNet(Encoder):
    trunk: nn.Sequential

    def stage_count(self) -> int:
        return 5 if self.config.name == "vgg19" else 4

    def build(self, weights: Weights | None) -> Weights:
        with torch.device("meta"):  # shapes alone: no time goes to weights that we then replace
            self.stages = _stages(self.config.name)[: self.stage]
        self.trunk = nn.Sequential(OrderedDict(self.stages[-1]))
        loaded = load_into(self.trunk, weights or self._pretrained(), self.config, "torchvision's")
        if not self.tunable:
            _fold_batch_norms(self.trunk.eval())
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
        return loaded

    def _pretrained(self) -> Weights:
        name, origin = self.config.name, self.origin
        if origin.model:
            return read_weights(hub_file(name, origin.model, origin.revision))
        return torch_hub_weights(name, torchvision.models.get_model_weights(name)["DEFAULT"].url)

    def freeze(self, stages: int) -> None:
        if stages:
            for _, layer in self.stages[:stages][-1]:
                layer.requires_grad_(False)

    def map_shape(self) -> tuple[int, ...]:
        stride = 2 ** (self.stage + (-1 if self.config.name == "vgg19" else 1))
        last = [layer for layer in self.trunk.modules() if isinstance(layer, nn.Conv2d)][-1]
        side = math.ceil(self.config.size / stride)
        return last.out_channels, side, side

    def maps(self, images: Tensor) -> tuple[Tensor, None]:
        if images.is_cpu and not self.training:
            return torch.cat([self._on_cpu(batch) for batch in images.split(LATE_BATCH)]), None
        return self.trunk(images), None

    def _on_cpu(self, images: Tensor) -> Tensor:
        early, late = self.trunk[:EARLY_LAYERS], self.trunk[EARLY_LAYERS:]
        return late(torch.cat([early(batch) for batch in images.split(EARLY_BATCH)]))


def _stages(name: str) -> list[list[tuple[str, nn.Module]]]:
    """The layers from the input to the end of each stage, under torchvision's own key names."""
    network = torchvision.models.get_model(name)
    if isinstance(network, torchvision.models.VGG):  # a stage ends just before each pooling
        pools = [i for i, layer in enumerate(network.features) if isinstance(layer, nn.MaxPool2d)]
        return [[("features", network.features[:i])] for i in pools]
    layers = list(network.named_children())
    return [layers[: i + 1] for i, (key, _) in enumerate(layers) if key.startswith("layer")]


def _fold_batch_norms(network: nn.Module) -> None:
    """A frozen batch norm is an affine map, so the convolution before it can do its work."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
