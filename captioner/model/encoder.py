"""A convolutional network, cut off before its pooling, turns a photo into annotations."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from captioner.config import EncoderConfig
from captioner.errors import CaptionerError, UsageError
from captioner.model.weights import pretrained_weights, weights_hash

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
MAX_GRID = 32
# On a CPU, the early layers' large maps must fit in the cache, so they take few photos at a time.
# The late layers have large weights, which more photos can share.
EARLY_LAYERS, EARLY_BATCH, LATE_BATCH = 6, 2, 16


class Encoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Tensor] | None = None,
        frozen_stages: int | None = None,
    ) -> None:
        """With `frozen_stages`, the stages after those can be trained; otherwise none can."""
        super().__init__()
        self.config = config
        with torch.device("meta"):  # shapes alone: no time goes to weights that we then replace
            stages = _stages(config.name)
        self.stage = config.stage or len(stages)
        if self.stage > len(stages):
            raise UsageError(f"encoder.stage is {self.stage}, but {config.name} has {len(stages)}")
        self.trunk = nn.Sequential(OrderedDict(stages[self.stage - 1]))
        self._check_grid()
        self.weights = self._load(weights or pretrained_weights(config))  # as given, unfolded
        self.weights_hash = weights_hash(self.weights)
        if frozen_stages is None:
            _fold_batch_norms(self.eval().trunk)
            self.trunk.requires_grad_(False)
        elif frozen_stages >= self.stage:
            raise UsageError(f"train.frozen_stages is {frozen_stages}: that leaves none to tune")
        elif frozen_stages:
            nn.Sequential(OrderedDict(stages[frozen_stages - 1])).requires_grad_(False)
        self.eval().trunk.to(memory_format=torch.channels_last)
        self.register_buffer("mean", 255 * torch.tensor(MEAN))
        self.register_buffer("std", 255 * torch.tensor(STD))

        convolutions = [m for m in self.trunk.modules() if isinstance(m, nn.Conv2d)]
        self.width = convolutions[-1].out_channels

    def _check_grid(self) -> None:
        stride = 2 ** (self.stage + (-1 if self.config.name == "vgg19" else 1))
        if (side := math.ceil(self.config.size / stride)) > MAX_GRID:
            raise UsageError(
                f"encoder.size {self.config.size} at stage {self.stage} gives a grid {side} cells "
                f"wide; the limit is {MAX_GRID}"
            )

    def _load(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        wanted = {k: v for k, v in self.trunk.state_dict().items() if v.is_floating_point()}
        for name, blank in wanted.items():
            if getattr(given.get(name), "shape", None) != blank.shape:
                raise CaptionerError(
                    f"{self.config.weights or 'the stored encoder'}: not torchvision's "
                    f"{self.config.name}: {name} is missing or has another shape"
                )
        weights = {name: given[name].float() for name in wanted}
        counters = {k: torch.tensor(0) for k in self.trunk.state_dict().keys() - wanted.keys()}
        self.trunk.load_state_dict(weights | counters, assign=True)
        return weights

    def thawed(self, frozen_stages: int) -> "Encoder":
        """A copy to fine-tune."""
        return Encoder(self.config, {k: v.clone() for k, v in self.weights.items()}, frozen_stages)

    def frozen(self) -> "Encoder":
        """A thawed encoder as it now is."""
        return Encoder(
            self.config, {k: v.cpu().clone() for k, v in self.trunk.state_dict().items()}
        )

    def train(self, mode: bool = True) -> "Encoder":
        """Batch norm keeps its statistics: a batch has too few photos to give new ones."""
        super().train(False)
        self.training = mode
        return self

    def identity(self) -> dict[str, Any]:
        """All that decides the features. Checkpoints and the feature cache record it."""
        preprocessing = {"size": self.config.size, "resize": "bicubic", "mean": MEAN, "std": STD}
        return {
            "name": self.config.name,
            "stage": self.stage,
            "width": self.width,
            "weights_sha256": self.weights_hash,
            "preprocessing": preprocessing,
        }

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels.to(self.mean.device) - self.mean) / self.std).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> Tensor:
        """Bytes (P, size, size, 3) to features (P, L, C), the square grid read row by row.

        Half precision is what the cache holds, so a fresh photo and a cached one are alike.
        """
        images = self.normalise(pixels)
        if images.is_cpu and not self.training:
            maps = torch.cat([*map(self._in_parts, images.split(LATE_BATCH))])
        else:
            maps = self.trunk(images)
        features = maps.flatten(2).mT
        return features if self.training else features.half()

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
