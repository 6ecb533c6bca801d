"""Any model of timm that gives feature maps. A stage is an entry of its `feature_info`."""

from functools import cached_property
from typing import Any

import timm
from torch import Tensor

from captioner.encoders.base import Encoder
from captioner.encoders.downloads import hub_file
from captioner.encoders.weights import Weights, load_into, read_weights
from captioner.errors import UsageError, cause


class Timm(Encoder):
    trunk: Any

    @cached_property
    def blank(self) -> Any:
        """The network with random weights and no classifier."""
        try:
            network = timm.create_model(self.origin.model.removeprefix("timm/"), num_classes=0)
        except RuntimeError as error:
            raise UsageError(f"{self.config.name}: {cause(error)}") from None
        if not hasattr(network, "forward_intermediates"):
            raise UsageError(f"{self.config.name}: timm gives no feature maps of this model")
        return network

    def stage_count(self) -> int:
        return len(self.blank.feature_info)

    def build(self, weights: Weights | None) -> Weights:
        self.trunk = self.blank
        name, settings = self.config.name, self.trunk.pretrained_cfg
        self.mean, self.std = tuple(settings["mean"]), tuple(settings["std"])
        if not weights:
            if not (repository := settings.get("hf_hub_id")):
                raise UsageError(f"{name}: timm has no weights for it; give --encoder-weights FILE")
            weights = read_weights(hub_file(name, repository, self.origin.revision))
        return load_into(self.trunk, weights, self.config, "timm's")

    def maps(self, images: Tensor) -> tuple[Tensor, None]:
        index = self.stage - 1 - self.stage_count()  # from the end, where timm's two lists agree
        options = {"norm": True, "stop_early": True, "intermediates_only": True}
        return self.trunk.forward_intermediates(images, [index], **options)[0], None
