"""SigLIP's vision tower as an encoder. Its patches are the grid, and a stage is a block."""

from typing import Self

import torch
from torch import Tensor

from captioner.devices import has_bfloat16
from captioner.encoders.base import Encoder, Weights
from captioner.encoders.parts import VISION
from captioner.encoders.towers import Layout, VisionTower
from captioner.encoders.weights import load_into, read_part, tower
from captioner.errors import UsageError

CPU_BATCH = 8


class Siglip(Encoder):
    mean = std = (0.5, 0.5, 0.5)
    layout = Layout()
    trunk: VisionTower
    rounds = True  # to bfloat16, where the processor has it

    def stage_count(self) -> int:
        return self.layout.layers

    def build(self, given: Weights | None) -> Weights:
        name, origin = self.config.name, self.origin
        if self.config.size % self.layout.patch:  # the last pixels would go unseen
            raise UsageError(f"encoder.size must be a multiple of {self.layout.patch} for {name}")
        own = tower(given, VISION) if given else read_part(name, origin, VISION)
        with torch.device("meta"):
            self.trunk = VisionTower(self.layout)
        return load_into(self.trunk, own, self.config, "Hugging Face's")

    def freeze(self, stages: int) -> None:
        for part in (self.trunk.embeddings, self.trunk.encoder.layers[:stages]):
            part.requires_grad_(False)

    def map_shape(self) -> tuple[int, ...]:
        return self.layout.width, *[self.config.size // self.layout.patch] * 2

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
        parts = images.split(CPU_BATCH) if images.is_cpu and len(images) > 1 else [images]
        found = (self.trunk(part.to(dtype), self.stage, kept) for part in parts)
        patches, pooled = (torch.cat(own).float() for own in zip(*found, strict=True))
        return patches.transpose(1, 2).unflatten(2, self.map_shape()[1:]), pooled
