"""Image models of `transformers`. A ViT's patches are the grid, and a stage is a layer.

Only the library's own classes are built: code that comes with a repository is never run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from captioner.devices import has_bfloat16
from captioner.encoders.base import Encoder
from captioner.encoders.downloads import hub_file
from captioner.encoders.tower_download import VISION
from captioner.encoders.weights import Weights, misfit, read_weights, tower_of
from captioner.errors import UsageError

CPU_BATCH = 16


class HuggingFace(Encoder):
    trunk: Any

    @cached_property
    def layout(self) -> Any:
        """The library's config of the network, or of its vision tower."""
        settings = self._settings("config.json")
        if (kind := settings.get("model_type", "")) in transformers.CONFIG_MAPPING:
            whole = transformers.CONFIG_MAPPING[kind].from_dict(settings)
            layout = getattr(whole, "vision_config", whole)
            if type(layout) in transformers.MODEL_MAPPING and hasattr(layout, "num_channels"):
                return layout
        raise UsageError(f"{self.config.name}: not an image model that transformers has built in")

    def _settings(self, file: str) -> dict[str, Any]:
        path = hub_file(self.config.name, self.origin.model, self.origin.revision, file)
        return json.loads(path.read_bytes())

    def read_colours(self) -> None:
        settings = self._settings("preprocessor_config.json")
        self.mean = tuple(settings.get("image_mean", self.mean))
        self.std = tuple(settings.get("image_std", self.std))

    @property
    def is_plain_vit(self) -> bool:
        """A hierarchical network, which is cut only at its end, has `depths`."""
        return hasattr(self.layout, "patch_size") and not hasattr(self.layout, "depths")

    def stage_count(self) -> int:
        return self.layout.num_hidden_layers if self.is_plain_vit else 1

    def build(self, weights: Weights | None) -> Weights:
        name, origin = self.config.name, self.origin
        if self.is_plain_vit and self.config.size % (patch := self.layout.patch_size):
            # The last rows and columns of pixels would go unseen.
            raise UsageError(f"encoder.size must be a multiple of {patch} for {name}")
        self.read_colours()
        weights = weights or read_weights(hub_file(name, origin.model, origin.revision))
        weights = {key: tensor.float() for key, tensor in tower_of(weights, VISION).items()}
        kind: Any = transformers.MODEL_MAPPING[type(self.layout)]
        with _quietly():  # the library's loader, as it knows the names in the files of any version
            self.trunk, report = kind.from_pretrained(
                None,
                config=self.layout,
                state_dict=dict(weights),
                dtype=torch.float32,
                attn_implementation="sdpa" if kind._supports_sdpa else "eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        wrong = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        if pooler := {key for key in wrong if key.startswith("pooler.")}:  # a classifier has none
            self.trunk.pooler = None
        if wrong - pooler:
            raise misfit(self.config, "Hugging Face's", min(wrong - pooler))
        return weights

    def freeze(self, stages: int) -> None:
        if not self.is_plain_vit:
            return super().freeze(stages)
        layers = next(
            module for module in self.trunk.modules() if isinstance(module, nn.ModuleList)
        )
        self.trunk.embeddings.requires_grad_(False)
        layers[:stages].requires_grad_(False)

    def working_dtype(self) -> torch.dtype:
        """bfloat16 is several times faster on a CPU. Weights that were rounded to it stay so."""
        fast = not self.tunable and has_bfloat16(self.trunk.device)
        return torch.bfloat16 if fast else self.trunk.dtype

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.working_dtype() == torch.bfloat16:
            self.trunk.bfloat16()
        run = self._patches if self.is_plain_vit else self._last_map
        batches = images.split(CPU_BATCH) if images.is_cpu else [images]
        maps, pooled = zip(*(run(batch.to(self.trunk.dtype)) for batch in batches), strict=True)
        return torch.cat(maps).float(), torch.cat(pooled).float()

    def _patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The stage's patch tokens after the network's last layer norm, and its pooled output."""
        output = self.trunk(images, output_hidden_states=True, interpolate_pos_encoding=True)
        side = self.config.size // self.layout.patch_size
        norm = getattr(self.trunk, "post_layernorm", None) or self.trunk.layernorm
        patches = norm(output.hidden_states[self.stage][:, -side * side :])  # after any class token
        pooled = output.get("pooler_output", output.last_hidden_state[:, 0])
        return patches.transpose(1, 2).unflatten(2, (side, side)), pooled

    def _last_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.trunk(images)
        return output.last_hidden_state, output.pooler_output.flatten(1)


class Dinov2(HuggingFace):
    """We hold its settings, so its weights are all that it needs."""

    @cached_property
    def layout(self) -> Any:
        return transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)

    def read_colours(self) -> None:
        pass

    def map_shape(self) -> tuple[int, ...]:
        side = self.config.size // self.layout.patch_size
        return self.layout.hidden_size, side, side


@contextmanager
def _quietly() -> Iterator[None]:
    """With no bar and no report. The caller's own settings of the library come back afterwards."""
    logging = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
