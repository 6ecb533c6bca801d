"""SigLIP's vision tower as an encoder. Its patches are the grid, and a stage is a block."""

from typing import Self

import torch
from torch import Tensor

from captioner.devices import has_bfloat16
from captioner.encoders.base import Encoder
from captioner.encoders.tower_download import VISION
from captioner.encoders.towers import Layout, VisionTower
from captioner.encoders.weights import Weights, load_into, read_tower, tower_of
from captioner.errors import UsageError

CPU_BATCH = 8


class Siglip(Encoder):
    mean = std = (0.5, 0.5, 0.5)
    layout = Layout()
    trunk: VisionTower
    rounds = True  # to bfloat16, where the processor has it

    def stage_count(self) -> int:
        return self.layout.layers

    def build(self, weights: Weights | None) -> Weights:
        name, origin = self.config.name, self.origin
        if self.config.size % self.layout.patch:  # the last pixels would go unseen
            raise UsageError(f"encoder.size must be a multiple of {self.layout.patch} for {name}")
        weights = tower_of(weights, VISION) if weights else read_tower(name, origin, VISION)
        with torch.device("meta"):
            self.trunk = VisionTower(self.layout)
        return load_into(self.trunk, weights, self.config, "Hugging Face's")

    def freeze(self, stages: int) -> None:
        self.trunk.embeddings.requires_grad_(False)
        self.trunk.encoder.layers[:stages].requires_grad_(False)

    def map_shape(self) -> tuple[int, ...]:
        side = self.config.size // self.layout.patch
        return self.layout.width, side, side

    def working_dtype(self) -> torch.dtype:
        """bfloat16 is several times faster on a CPU. Weights that were rounded to it stay so."""
        probe = self.trunk.head.probe
        rounds = self.rounds and not self.tunable and has_bfloat16(probe.device)
        return torch.bfloat16 if rounds else probe.dtype

    def in_float32(self) -> Self:
        if not has_bfloat16(torch.device("cpu")) and self.trunk.head.probe.dtype == torch.float32:
            return self.cpu()
        exact = type(self)(self.config, self.origin, self.weights)
        exact.rounds = False
        return exact

    def maps(self, images: Tensor, kept: Tensor | None = None) -> tuple[Tensor, Tensor]:
        dtype = self.working_dtype()
        self.trunk.to(dtype)
        batches = images.split(CPU_BATCH) if images.is_cpu and len(images) > 1 else [images]
        outputs = [self.trunk(batch.to(dtype), self.stage, kept) for batch in batches]
        patches, pooled = (torch.cat(pieces).float() for pieces in zip(*outputs, strict=True))
        return patches.transpose(1, 2).unflatten(2, self.map_shape()[1:]), pooled
