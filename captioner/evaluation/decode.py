"""Captioning a whole split from its cached features, as validation and `evaluate` both do."""

from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.config import SearchConfig
from captioner.data.features import Features
from captioner.data.text import END, START, UNKNOWN, join_words
from captioner.model.search import beam_search

BEAMS_AT_ONCE = 300


def caption_split(model: Checkpoint, features: Features, search: SearchConfig) -> list[str]:
    """The best caption of each photo, decoded freely."""
    device = model.decoder.embedding.weight.device
    photos, size = range(len(features.photos)), max(1, BEAMS_AT_ONCE // search.beam_size)
    captions = []
    for first in tqdm(photos[::size], "decoding", unit="batch", leave=False, disable=None):
        batch = features[photos[first : first + size]].to(device).float()
        found = beam_search(model.decoder, batch, search, start=START, end=END, banned=[UNKNOWN])
        captions += [join_words(model.vocabulary.decode(best.words)) for best, *_ in found]
    return captions
