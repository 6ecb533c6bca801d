"""What every photo encoder does: bytes in, a square grid of features out."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import EncoderConfig
from captioner.errors import UsageError
from captioner.model.weights import pretrained_weights, weights_hash

MAX_GRID = 32


class Encoder(nn.Module):
    COLOURS: ClassVar = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's mean and spread

    mean: Tensor
    std: Tensor
    trunk: nn.Module
    width: int

    def __init__(
        self,
        config: EncoderConfig,
        weights: Mapping[str, Tensor] | None = None,
        frozen_stages: int | None = None,
    ) -> None:
        """With `frozen_stages`, the stages after those can be trained; otherwise none can."""
        super().__init__()
        self.config, self.tunable = config, frozen_stages is not None
        stages = self._stage_count()
        self.stage = config.stage or stages
        if self.stage > stages:
            raise UsageError(f"encoder.stage is {self.stage}, but {config.name} has {stages}")
        if frozen_stages is not None and frozen_stages >= self.stage:
            raise UsageError(f"train.frozen_stages is {frozen_stages}: that leaves none to tune")
        self.side = self._checked_side()
        self.weights = self._build(weights or pretrained_weights(config), frozen_stages)
        self.weights_hash = weights_hash(self.weights)
        self.register_buffer("mean", 255 * torch.tensor(self.COLOURS[0]))
        self.register_buffer("std", 255 * torch.tensor(self.COLOURS[1]))
        self.eval()

    def _stage_count(self) -> int:
        raise NotImplementedError

    def _own_side(self) -> int:
        """Of the grid that the network gives, before any pooling."""
        raise NotImplementedError

    def _build(self, given: Mapping[str, Tensor], frozen_stages: int | None) -> dict[str, Tensor]:
        """Set `trunk` and `width`. Returns those of the given weights that it uses."""
        raise NotImplementedError

    def _features(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _checked_side(self) -> int:
        side, grid = self._own_side(), self.config.grid
        gives = f"encoder.size {self.config.size} at stage {self.stage} gives a grid {side} cells"
        if side > MAX_GRID:
            raise UsageError(f"{gives} wide; the limit is {MAX_GRID}")
        if grid > side:
            raise UsageError(f"{gives} wide, so encoder.grid cannot be {grid}")
        return grid or side

    def thawed(self, frozen_stages: int) -> Self:
        """A copy to fine-tune."""
        weights = {name: value.clone() for name, value in self.weights.items()}
        return type(self)(self.config, weights, frozen_stages)

    def frozen(self) -> Self:
        """A thawed encoder as it now is."""
        weights = {name: value.cpu().clone() for name, value in self.trunk.state_dict().items()}
        return type(self)(self.config, weights)

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its statistics: a batch has too few photos to give new ones."""
        super().train(False)
        self.training = mode
        return self

    def identity(self) -> dict[str, Any]:
        """All that decides the features. Checkpoints and the feature cache record it."""
        config, (mean, std) = self.config, self.COLOURS
        return {
            "name": config.name,
            "stage": self.stage,
            **({"grid": config.grid} if config.grid else {}),
            "width": self.width,
            "weights_sha256": self.weights_hash,
            "preprocessing": {"size": config.size, "resize": "bicubic", "mean": mean, "std": std},
        }

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels.to(self.mean.device) - self.mean) / self.std).permute(0, 3, 1, 2)

    def cells(self, maps: Tensor) -> Tensor:
        """(P, C, rows, columns) to (P, L, C): averaged down to the grid, and read row by row."""
        if maps.shape[2] != self.side:
            maps = F.adaptive_avg_pool2d(maps, self.side)
        return maps.flatten(2).mT

    def forward(self, pixels: Tensor) -> Tensor:
        """Bytes (P, size, size, 3) to features (P, L, C). A transformer adds its pooled output.

        Half precision is what the cache holds, so a fresh photo and a cached one are alike.
        """
        features = self._features(self.normalise(pixels))
        return features if self.training else features.half()
