"""What every photo encoder does: bytes in, a grid of features out."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import EncoderConfig
from captioner.devices import to_arrays
from captioner.encoders.features import Features
from captioner.encoders.table import Origin
from captioner.encoders.weights import Weights, load_into, read_weights
from captioner.errors import CaptionerError, UsageError, cause
from captioner.formats.tensors import weights_hash

MAX_GRID = 32


class Encoder(nn.Module):
    """A new encoder defines `network`. The other methods above `__init__` have usable defaults."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of ImageNet's red, green and blue
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def network(self) -> nn.Module:
        """With its pretrained weights, which must be the same at each call."""
        raise NotImplementedError

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """From normalised (P, 3, size, size) to (P, C, rows, columns), and any pooled (P, C)."""
        return self.trunk(images), None

    def stage_count(self) -> int:
        """The places at which `encoder.stage` can cut the network off."""
        return 1

    def build(self, weights: Weights | None) -> Weights:
        """Set `trunk`, from these weights or else the pretrained. Returns those that it holds."""
        self.trunk = self.network()
        return load_into(self.trunk, weights or self.trunk.state_dict(), self.config)

    def freeze(self, stages: int) -> None:
        """Keep the first stages out of fine-tuning."""
        if stages:
            raise UsageError(f"{self.config.name} is fine-tuned whole: set train.frozen_stages=0")

    @torch.no_grad()
    def map_shape(self) -> tuple[int, ...]:
        """(C, rows, columns). A family that knows it can spare the start-up this trial run."""
        name, size = self.config.name, self.config.size
        try:
            maps, _ = self.maps(torch.zeros(1, 3, size, size))
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            raise UsageError(
                f"{name} cannot encode {size} pixels a side: {cause(error)}"
            ) from error
        if not (torch.is_tensor(maps) and maps.dim() == 4):
            raise UsageError(f"{name} must give maps of shape (photos, channels, rows, columns)")
        return maps.shape[1:]

    def __init__(
        self,
        config: EncoderConfig,
        origin: Origin,
        weights: Weights | None = None,
        frozen_stages: int | None = None,
    ) -> None:
        """With `frozen_stages`, the stages after those can be trained; otherwise none can."""
        super().__init__()
        self.config, self.origin, self.tunable = config, origin, frozen_stages is not None
        stages = self.stage_count()
        self.stage = config.stage or stages
        if self.stage > stages:
            raise UsageError(f"encoder.stage is {self.stage}, but {config.name} has {stages}")
        self.weights = self.build(weights or read_weights(config.weights))
        self.weights_hash = weights_hash(to_arrays(self.weights))
        self.trunk.requires_grad_(self.tunable)
        if frozen_stages is not None:
            self.freeze(frozen_stages)
            if frozen_stages >= self.stage:
                raise UsageError(
                    f"train.frozen_stages is {frozen_stages}: that leaves none to tune"
                )
        self.register_buffer("colours", 255 * torch.tensor([self.mean, self.std]), persistent=False)
        self.eval()
        self.width, rows, columns = self.map_shape()
        self.grid = self._checked_grid(rows, columns)

    def _checked_grid(self, rows: int, columns: int) -> tuple[int, int]:
        side, grid = max(rows, columns), self.config.grid
        gives = f"encoder.size {self.config.size} at stage {self.stage} gives a grid {side} cells"
        if side > MAX_GRID:
            raise UsageError(f"{gives} wide; the limit is {MAX_GRID}")
        if grid > side:
            raise UsageError(f"{gives} wide, so encoder.grid cannot be {grid}")
        return grid or rows, grid or columns

    def thawed(self, frozen_stages: int) -> Self:
        """A copy to fine-tune."""
        weights = {name: tensor.clone() for name, tensor in self.weights.items()}
        return type(self)(self.config, self.origin, weights, frozen_stages)

    def frozen(self) -> Self:
        """A thawed encoder as it now is."""
        weights = {name: value.cpu().clone() for name, value in self.trunk.state_dict().items()}
        with torch.random.fork_rng([]):  # a resumed run must meet the same random numbers
            return type(self)(self.config, self.origin, weights)

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its statistics: a batch has too few photos to give new ones."""
        super().train(False)
        self.training = mode
        return self

    def identity(self) -> dict[str, Any]:
        """All that decides the features on any machine. Checkpoints record it."""
        config = self.config
        colours = {"mean": self.mean, "std": self.std}
        return {
            "name": config.name,
            "stage": self.stage,
            **({"grid": config.grid} if config.grid else {}),
            "width": self.width,
            "weights_sha256": self.weights_hash,
            "preprocessing": {"size": config.size, "resize": config.resize, **colours},
        }

    def cache_identity(self) -> dict[str, Any]:
        """With the precision, which depends on the device that the encoder is now on."""
        precision = str(self.working_dtype()).removeprefix("torch.")
        return self.identity() | ({} if precision == "float32" else {"precision": precision})

    def working_dtype(self) -> torch.dtype:
        return torch.float32

    def in_float32(self) -> Self:
        """On the CPU, with weights that were never rounded."""
        return self.cpu()

    def normalise(self, pixels: Tensor) -> Tensor:
        mean, std = self.get_buffer("colours")
        return ((pixels.to(mean.device) - mean) / std).permute(0, 3, 1, 2)

    def on_grid(self, maps: Tensor, pooled: Tensor | None = None) -> Features:
        """Averaged down to the grid, and read row by row. The mean stands in for a missing pool."""
        if maps.shape[2:] != self.grid:
            # MPS has this pool only for a grid that divides the map.
            small = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, self.grid)
            maps = small.to(maps.device)
        cells = maps.flatten(2).transpose(1, 2)
        if self.origin.pooled:
            cells = torch.cat([cells, (cells.mean(1) if pooled is None else pooled)[:, None]], 1)
        return Features(cells, self.grid)

    def exact(self, pixels: Tensor, *kept: Tensor) -> Features:
        """From values of 0 to 255, (P, size, size, 3). Only SigLIP takes patches to be `kept`."""
        return self.on_grid(*self.maps(self.normalise(pixels), *kept))

    def forward(self, pixels: Tensor, *kept: Tensor) -> Features:
        features = self.exact(pixels, *kept)
        return features if self.training else self.rounded(features)

    def rounded(self, features: Features) -> Features:
        """To half precision, which the cache holds, so a fresh photo and a cached one are alike."""
        features = features.to(torch.half)
        if not features.values.isfinite().all():
            name = self.config.weights or self.config.name
            raise CaptionerError(f"{name}: gives features that are not finite in half precision")
        return features
