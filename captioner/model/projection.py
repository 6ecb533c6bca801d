"""From the encoder's features to the annotations that the decoder attends to."""

from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import ModelConfig
from captioner.model.dropout import SharedDropout

SCALE = 0.3  # AdamW moves a wide layer's output fast; smaller inputs slow it to suit the rest


class Projection(nn.Module):
    """Normalises and narrows the features. With `annotation_size` 0 they pass as they are."""

    def __init__(self, feature_size: int, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = SharedDropout(config.channel_dropout)
        size = config.annotation_size
        self.linear = nn.Linear(feature_size, size) if size else None

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(P, L, C) to the annotations (P, L, D) and their mean (P, D)."""
        # A channel goes from the whole photo at once, or neighbouring cells would restore it.
        # The norm comes after, which leaves the photo a little louder outside training.
        features = self.dropout(features)
        # Pooled before it is normalised, so that strong cells count for more than faint ones.
        mean = features.mean(1, keepdim=True)
        return self._project(features), self._project(mean).squeeze(1)

    def _project(self, values: Tensor) -> Tensor:
        if not self.linear:
            return values
        scale = values.new_full(values.shape[2:], SCALE)
        return self.linear(F.layer_norm(values, scale.shape, scale))
