"""The decoder's whole pass through given texts, laid out for research, with its gradients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from captioner.model.decoder import Decoder
from captioner.model.memory import Inputs
from captioner.model.packing import pack
from captioner.photos.loading import Source, channels_last
from captioner.words.tokenizers import Tokenized


@dataclass(frozen=True, eq=False)
class Pass:
    """N texts of up to T tokens, counting the end token. Past a text's end, all values are 0."""

    tokens: Tensor  # (N, T) y_t, which step t predicts
    mask: Tensor  # (N, T) true up to each text's end token
    logits: Tensor  # (N, T, V) of the vocabulary, without any names that could be copied
    attention: Tensor  # (N, T, rows, columns) or (N, T, source tokens): α_t
    hidden: Tensor  # (N, T, H) h_t
    context: Tensor  # (N, T, D) z_t
    annotations: Tensor  # (N, rows, columns, D) or (N, source tokens, D): a_i

    @property
    def log_probs(self) -> Tensor:
        """log p(y_t | a, y_<t), (N, T)."""
        return self.logits.log_softmax(2).gather(2, self.tokens[..., None])[..., 0] * self.mask


def differentiable(images: Iterable[Source], pixels: Sequence[np.ndarray], resize: str) -> Tensor:
    """The pixels that `caption` would see. Their gradient is that of a resize in torch."""

    def one(image: Source, seen: np.ndarray) -> Tensor:
        values = torch.tensor(seen).float()
        if not (isinstance(image, Tensor) and image.requires_grad):
            return values
        colours = channels_last(image)[..., :3].permute(2, 0, 1)[None].float().cpu()
        resized = interpolate(colours, seen.shape[:2], None, resize, antialias=True)
        return values + 255 * (resized - resized.detach())[0].permute(1, 2, 0)

    return torch.stack([*map(one, images, pixels)])


def forward(decoder: Decoder, inputs: Inputs, texts: Sequence[Tokenized], location: str) -> Pass:
    """One text for each input."""
    captions = pack([[text.framed] for text in texts]).to(inputs.device)
    memory, hidden, seen, mixed = decoder(inputs, captions, decoder.locator(location))
    steps = [torch.from_numpy(captions.steps(item, 0)) for item in range(len(texts))]

    def padded(values: Tensor) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence([values[rows] for rows in steps], batch_first=True)

    return Pass(
        tokens=padded(captions.targets),
        mask=padded(captions.real),
        logits=padded(
            decoder.logits(mixed, memory.rows(captions.rows))[:, : len(decoder.output_bias)]
        ),
        attention=padded(seen.alpha).unflatten(2, memory.shape),
        hidden=padded(hidden),
        context=padded(seen.context),
        annotations=memory.annotations.unflatten(1, memory.shape),
    )
