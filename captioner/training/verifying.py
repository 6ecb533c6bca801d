"""Fitting a verifier to verdicts on a model's captions. The decoder stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from captioner.datasets.dataset import Photo
from captioner.encoders.features import Features
from captioner.evaluation.photo_set import PhotoSet
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.model.packing import pack
from captioner.model.verifier import Grounds, Verifier
from captioner.search.beam import Hypothesis
from captioner.search.verdicts import tables
from captioner.training.losses import log_likelihoods
from captioner.words.splitting import given_words

PHOTOS_AT_ONCE = 32
STEPS, RATE, DECAY = 2500, 0.006, 0.5
RIVALS = 8  # captions of each photo in a step


def with_verifier(
    model: TorchModel,
    verdicts: Mapping[Path, Mapping[str, bool]],
    encoder_weights: PathLike | None = None,
    fast: bool | None = None,
) -> Checkpoint:
    listed = [Photo(path, (*captions,), "val", path.name) for path, captions in verdicts.items()]
    judged = PhotoSet(listed).prepared(model, encoder_weights, fast)
    usable = [verdicts[photo.path][text] for photo in judged.photos for text in photo.captions]
    counts = torch.tensor([len(photo.captions) for photo in judged.photos])
    model.decoder.verifier = fitted(weighed(model, judged), torch.tensor(usable).float(), counts)
    saved = model.snapshot()
    config = saved.config.updated({"model.verifier": True})
    return replace(saved, config=config, training={**saved.training, "verdicts": len(usable)})


def weighed(model: TorchModel, judged: PhotoSet) -> Grounds:
    """With one row for each caption of each photo."""
    assert judged.inputs
    rows: list[Sequence[Tensor]] = []
    for first in range(0, len(judged), PHOTOS_AT_ONCE):
        items = range(len(judged))[first : first + PHOTOS_AT_ONCE]
        captions, features = [judged.photos[i].captions for i in items], judged.inputs.batch(items)
        assert isinstance(features, Features)
        grounds = model.run("weigh", features, *_followed(model, features, captions))
        places = [(p, r) for p, of_photo in enumerate(captions) for r in range(len(of_photo))]
        rows += [[torch.from_numpy(array[place]) for array in grounds] for place in places]
    columns = zip(*rows, strict=True)
    return Grounds(*(pad_sequence([*column], batch_first=True) for column in columns))


@torch.no_grad()
def _followed(
    model: TorchModel, features: Features, captions: Sequence[Sequence[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """The `tables` that a search would have made, had it written these captions."""
    decoder, prompt, split = model.decoder, model.prompt(features), model.tokenizer.split
    by_photo = [
        [model.read(given_words(text, split), prompt.map(itemgetter([p]))) for text in of_photo]
        for p, of_photo in enumerate(captions)
    ]
    packed = pack([[text.framed for text in texts] for texts in by_photo])
    locate = decoder.locator(model.config.search.location)
    run = decoder(features, packed, locate, prompt.map(torch.tensor))
    log_probs, unused = log_likelihoods(decoder, run, packed)[0][:, 0].numpy(), np.zeros(0)

    def said(tokens: list[int], by_step: np.ndarray) -> Hypothesis:
        return Hypothesis(tokens, by_step[:-1], unused, unused, float(by_step.sum()), False)

    beams = [
        [said(text.tokens, log_probs[packed.steps(p, r)]) for r, text in enumerate(texts)]
        for p, texts in enumerate(by_photo)
    ]
    return tables(beams, prompt, len(model.tokenizer))


def verdict_loss(log_chances: Tensor, usable: Tensor) -> Tensor:
    """Of P photos' R captions each. The chances must be right, and so must each photo's order."""
    chances = log_chances.exp()
    odds = torch.logit(chances, 1e-6)
    better = usable[:, :, None] * (1 - usable[:, None])  # (P, R, R)
    misranked = (better * F.softplus(odds[:, None] - odds[:, :, None])).sum()
    return F.binary_cross_entropy(chances, usable) + misranked / better.sum().clamp(min=1)


def fitted(grounds: Grounds, usable: Tensor, counts: Tensor) -> Verifier:
    """`counts` has each photo's number of rows. The same verdicts always give the same verifier."""
    starts = counts.cumsum(0) - counts
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        verifier = Verifier()
        optimizer = torch.optim.AdamW(verifier.parameters(), RATE, weight_decay=DECAY)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS)
        for photos in torch.randint(len(counts), (STEPS, min(PHOTOS_AT_ONCE, len(counts)), 1)):
            turns = torch.randint(2**20, photos.shape) + torch.arange(RIVALS)
            rows = starts[photos] + turns % counts[photos]
            optimizer.zero_grad()
            verdict_loss(verifier(*(part[rows] for part in grounds)), usable[rows]).backward()
            optimizer.step()
            schedule.step()
    return verifier.eval()
