"""torchvision's convolutional networks, cut off before their pooling."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from captioner.model.encoder import Encoder
from captioner.model.weights import misfit

# On a CPU, the early layers' large maps must fit in the cache, so they take few photos at a time.
# The late layers have large weights, which more photos can share.
EARLY_LAYERS, EARLY_BATCH, LATE_BATCH = 6, 2, 16


class ConvNet(Encoder):
    trunk: nn.Sequential

    def _stage_count(self) -> int:
        return 5 if self.config.name == "vgg19" else 4

    def _own_side(self) -> int:
        stride = 2 ** (self.stage + (-1 if self.config.name == "vgg19" else 1))
        return math.ceil(self.config.size / stride)

    def _build(self, given: Mapping[str, Tensor], frozen_stages: int | None) -> dict[str, Tensor]:
        with torch.device("meta"):  # shapes alone: no time goes to weights that we then replace
            stages = _stages(self.config.name)
        self.trunk = nn.Sequential(OrderedDict(stages[self.stage - 1]))
        weights = self._load(given)
        if frozen_stages is None:
            _fold_batch_norms(self.trunk.eval())
            self.trunk.requires_grad_(False)
        elif frozen_stages:
            nn.Sequential(OrderedDict(stages[frozen_stages - 1])).requires_grad_(False)
        self.trunk.to(memory_format=torch.channels_last)
        self.width = [m for m in self.trunk.modules() if isinstance(m, nn.Conv2d)][-1].out_channels
        return weights

    def _load(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        wanted = {k: v for k, v in self.trunk.state_dict().items() if v.is_floating_point()}
        for name, blank in wanted.items():
            if getattr(given.get(name), "shape", None) != blank.shape:
                raise misfit(self.config, "torchvision's", name)
        weights = {name: given[name].float() for name in wanted}
        counters = {k: torch.tensor(0) for k in self.trunk.state_dict().keys() - wanted.keys()}
        self.trunk.load_state_dict(weights | counters, assign=True)
        return weights

    def _features(self, images: Tensor) -> Tensor:
        if images.is_cpu and not self.training:
            return self.cells(torch.cat([*map(self._in_parts, images.split(LATE_BATCH))]))
        return self.cells(self.trunk(images))

    def _in_parts(self, images: Tensor) -> Tensor:
        early, late = self.trunk[:EARLY_LAYERS], self.trunk[EARLY_LAYERS:]
        return late(torch.cat([*map(early, images.split(EARLY_BATCH))]))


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
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
