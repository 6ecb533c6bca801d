"""What a photo is, apart from any caption: its kind, and the tags that someone would search for."""

from torch import Tensor, nn
from torch.nn import functional as F

from captioner.encoders.features import Features
from captioner.model.annotators import SCALE
from captioner.model.speedups import Dropout, Linear

SIZE = 256


class Tagger(nn.Module):
    """It reads the encoder itself, so a decoder that is fine-tuned on other data keeps its tags."""

    def __init__(self, feature_size: int, kinds: int, tags: int) -> None:
        super().__init__()
        self.width = feature_size
        self.read = nn.Sequential(Dropout(0.1), Linear(feature_size, SIZE), Dropout(0.1))
        self.kind, self.tag = Linear(SIZE, max(kinds, 1)), Linear(SIZE, max(tags, 1))

    def forward(self, photos: Features) -> tuple[Tensor, Tensor]:
        """log p(kind), (P, kinds), and the log of each tag's share of the photo's, (P, tags)."""
        whole = (photos.pooled if photos.pooled.shape[1] else photos.cells).float().mean(1)
        hidden = self.read(SCALE * F.layer_norm(whole, [self.width]))
        return self.kind(hidden).float().log_softmax(1), self.tag(hidden).float().log_softmax(1)
