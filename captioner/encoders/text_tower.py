"""Words in the space of a SigLIP encoder's photos, by its text tower.

The tower reads all 64 positions, padding included, which is dear. After its first block, though,
only about half of the positions still differ from one short text to another. The rest are computed
once and shared.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from captioner.config import EncoderConfig
from captioner.devices import has_bfloat16
from captioner.encoders.downloads import hub_file
from captioner.encoders.table import ENCODERS, find_encoder
from captioner.encoders.tower_download import TEXT
from captioner.encoders.towers import Layout, TextTower
from captioner.encoders.weights import load_into, read_tower
from captioner.errors import CaptionerError, UsageError, cause, missing_extra
from captioner.files import cache_root

VERSION = 1  # of the cache: raise it when an embedding would change
BATCH = 32
MOVING = 28  # positions
SHORT = 8  # tokens; a longer text moves more positions, and takes the whole tower
# Any varied words would do: they show which positions move, and where the others stand.
TRIALS = (
    "dog,bridge,soup,red,running,girl,teapot,glacier,sandals,fire hydrant,stag beetle,kohlrabi,"
    "pencil sharpener,rhododendron,wheelbarrow,cable car,marmoset,chicken and rice,sewing machine,"
    "tuba"
)


class WordEncoder:
    def __init__(self, encoder: str) -> None:
        self.name, self.origin = encoder, find_encoder(encoder)
        if not self.origin.words:
            able = " or ".join(name for name, origin in ENCODERS.items() if origin.words)
            raise UsageError(f"{encoder} cannot embed words; that needs the encoder {able}")

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        """Unit vectors, (words, C). Each is computed once, and kept in the cache."""
        path = cache_root() / "words" / f"{self.name}-{self.origin.revision[:12]}-v{VERSION}.db"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as cache:
                return self._cached(cache, words)
        except (OSError, sqlite3.Error) as error:
            raise CaptionerError(f"{path}: cannot keep embeddings ({cause(error)})") from None

    def _cached(self, cache: sqlite3.Connection, words: Sequence[str]) -> np.ndarray:
        cache.execute("CREATE TABLE IF NOT EXISTS words (word TEXT PRIMARY KEY, vector BLOB)")
        known = dict(cache.execute("SELECT word, vector FROM words"))
        new = [word for word in dict.fromkeys(words) if word not in known]
        for first in tqdm(range(0, len(new), BATCH), "embedding words", leave=False, disable=None):
            batch = new[first : first + BATCH]
            vectors = dict(zip(batch, map(np.ndarray.tobytes, self.embed(batch)), strict=True))
            with cache:
                cache.executemany("INSERT OR REPLACE INTO words VALUES (?, ?)", vectors.items())
            known |= vectors
        return np.stack([np.frombuffer(known[word], np.float16) for word in words]).astype(
            np.float32
        )

    @cached_property
    def tokenizer(self) -> Any:
        if not find_spec("tokenizers"):
            raise missing_extra("embedding words", "words")
        from tokenizers import Tokenizer

        file = hub_file(self.name, self.origin.model, self.origin.revision, "tokenizer.json")
        tokenizer = Tokenizer.from_file(str(file))
        tokenizer.enable_truncation(Layout().positions)
        return tokenizer

    def rarity(self, name: str) -> int:
        """Its tokens beyond one a word. A word that is common on the web takes only one."""
        encoded = self.tokenizer.encode(f" {name}", add_special_tokens=False)
        return max(0, sum(encoded.attention_mask) - len(name.split()))

    @cached_property
    def tower(self) -> TextTower:
        size = self.tokenizer.get_vocab_size()
        weights = read_tower(self.name, self.origin, TEXT)
        with torch.device("meta"):
            tower = TextTower(Layout(), size)
        load_into(tower, weights, EncoderConfig(self.name), "the text tower of")
        if has_bfloat16(torch.device("cpu")):  # once, and not by autocast at each call
            for layer in tower.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        return tower

    @torch.no_grad()
    def embed(self, words: Sequence[str]) -> np.ndarray:
        tokens, long = self._tokens(words)
        with torch.autocast("cpu", torch.bfloat16, has_bfloat16(tokens.device)):
            vectors = self._short(tokens)
            if long.any():
                vectors[long] = self.tower(tokens[long])
        return F.normalize(vectors.float(), dim=1).half().numpy()

    def _tokens(self, words: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Their padded ids, (N, T), and which of them are long, (N,)."""
        texts = self.tokenizer.encode_batch([*words])
        long = [sum(text.attention_mask) > SHORT for text in texts]
        return torch.tensor([text.ids for text in texts]), torch.tensor(long)

    @cached_property
    def _trial(self) -> tuple[Tensor, list[Tensor]]:
        """The moving positions, in order, and the others' mean after each block."""
        tokens, _ = self._tokens(TRIALS.split(","))
        *states, _ = self.tower.encoder(self.tower.embeddings(tokens))  # no block reads the last
        spread = sum(F.layer_norm(x, x.shape[2:]).var(0).mean(1) for x in states)
        order = torch.as_tensor(spread)[:-1].argsort(descending=True)
        moving = torch.cat([order[: MOVING - 1], torch.tensor([len(order)])])  # the last is read
        return moving, [x[:, order[MOVING - 1 :]].mean(0, keepdim=True) for x in states]

    def _short(self, tokens: Tensor) -> Tensor:
        moving, still = self._trial
        first, *blocks = self.tower.encoder.layers
        x = self.tower.embeddings(tokens)
        rest = torch.ones(x.shape[1], dtype=torch.bool).index_fill(0, moving, False)
        x = first(x[:, moving], x[:, rest])
        for block, others in zip(blocks, still, strict=True):
            x = block(x, others)
        return self.tower.read_out(x)
