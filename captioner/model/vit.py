"""Vision transformers from `transformers`. Their patch tokens are the grid, and a stage is a layer.

One more row follows the grid: the network's own pooled output.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn

from captioner.errors import UsageError
from captioner.model.devices import has_bfloat16
from captioner.model.encoder import Encoder
from captioner.model.weights import misfit

CPU_BATCH = 16


class VisionTransformer(Encoder):
    MODEL: ClassVar[Any]
    SETTINGS: ClassVar[dict[str, int]] = {}  # where the hub's config differs from the class's
    PREFIX: ClassVar = ""  # of the photo's weights, in a file that holds a text model too
    NORM: ClassVar[str]  # the last layer norm
    LAYERS: ClassVar[str]

    trunk: Any

    def _layout(self) -> Any:
        return self.MODEL.config_class(**self.SETTINGS)

    def _stage_count(self) -> int:
        return self._layout().num_hidden_layers

    def _own_side(self) -> int:
        size, patch = self.config.size, self._layout().patch_size
        if size % patch:  # the last rows and columns of pixels would go unseen
            raise UsageError(f"encoder.size must be a multiple of {patch} for {self.config.name}")
        return size // patch

    def _build(self, given: Mapping[str, Tensor], frozen_stages: int | None) -> dict[str, Tensor]:
        own = {
            k.removeprefix(self.PREFIX): v for k, v in given.items() if k.startswith(self.PREFIX)
        }
        weights = {name: value.float() for name, value in (own or given).items()}
        with _quietly():  # the library's loader, as it knows the names in the files of any version
            self.trunk, report = self.MODEL.from_pretrained(
                None,
                config=self._layout(),
                state_dict=dict(weights),
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        if wrong := [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]:
            raise misfit(self.config, "Hugging Face's", min(wrong))
        self.trunk.requires_grad_(self.tunable)
        for part in (self.trunk.embeddings, self._layers()[:frozen_stages]):
            part.requires_grad_(False)
        self.width = self.trunk.config.hidden_size
        return weights

    def _layers(self) -> nn.ModuleList:
        return self.trunk.get_submodule(self.LAYERS)

    def _features(self, images: Tensor) -> Tensor:
        if not self.tunable and has_bfloat16(images.device):  # several times faster on a CPU
            self.trunk.bfloat16()
        parts = images.split(CPU_BATCH) if images.is_cpu else [images]
        return torch.cat([self._tokens(part.to(self.trunk.dtype)) for part in parts])

    def _tokens(self, images: Tensor) -> Tensor:
        output = self.trunk(images, output_hidden_states=True, interpolate_pos_encoding=True)
        side = self._own_side()
        patches = output.hidden_states[self.stage][:, -side * side :]  # after any class token
        maps = self.trunk.get_submodule(self.NORM)(patches).float().mT.unflatten(2, (side, side))
        return torch.cat([self.cells(maps), output.pooler_output[:, None].float()], 1)


class Siglip(VisionTransformer):
    MODEL = transformers.SiglipVisionModel
    COLOURS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    PREFIX, NORM, LAYERS = "vision_model.", "post_layernorm", "encoder.layers"


class Dinov2(VisionTransformer):
    MODEL = transformers.Dinov2Model
    SETTINGS: ClassVar = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
    NORM, LAYERS = "layernorm", "encoder.layer"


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
