"""An image-text encoder that knows only colours, and a WordNet of a few nouns."""

import zlib
from unittest import mock

import numpy as np
import pytest
import torch
from conftest import make
from PIL.ImageColor import colormap, getrgb

from captioner.encoders.base import Encoder
from captioner.encoders.table import ENCODERS, Origin
from captioner.encoders.text_tower import WordEncoder

WIDTH = 12
AXES = np.linalg.qr(np.sin(np.arange(WIDTH * 3).reshape(WIDTH, 3) ** 2))[0].astype("f")
GEMS = {"garnet": "red", "jade": "green", "sapphire": "blue", "topaz": "yellow"}
NAMED = GEMS | {"ruby": "maroon", "emerald": "lime", "acme tile": "magenta"}


class Colours(Encoder):
    """Each cell is its colour's distance from grey, along three of its axes."""

    mean = std = (0.5, 0.5, 0.5)

    def network(self):
        layer = torch.nn.Conv2d(3, WIDTH, 8, 8, bias=False)
        layer.weight.data = torch.tensor(AXES)[:, :, None, None].repeat(1, 1, 8, 8) / 64
        return layer


def embed(self, words):
    def vector(word):
        noise = np.sin((zlib.crc32(word.encode()) % 1000 + np.arange(WIDTH)) ** 2.0)
        if (colour := NAMED.get(word, word)) in colormap and colour != "grey":
            return AXES @ (np.array(getrgb(colour)) / 127.5 - 1) + 0.05 * noise
        return noise - AXES @ AXES.T @ noise

    vectors = np.stack([vector(word) for word in words])
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)


@pytest.fixture(scope="module")
def colours():
    with (
        mock.patch.dict(ENCODERS, colours=Origin(Colours, pooled=True, words=True)),
        mock.patch.object(WordEncoder, "embed", embed),
        mock.patch.object(WordEncoder, "rarity", lambda self, name: 0),
    ):
        yield


def wordnet(folder):
    """Each row has a sense's file, its names, its parent's place, and any other link."""
    senses = [
        (3, ["physical_entity"], None, ""),
        (6, ["square"], 0, ""),
        (6, ["ruby"], 1, ""),
        (6, ["emerald", "beryl"], 1, ""),
        (6, ["doodad"], 1, ";u 00000000 n 0000"),  # slang
        (9, ["idea"], None, ""),
    ]
    data, index = ["  1 The licence."], ["  1 The licence."]
    for place, (file, names, parent, other) in enumerate(senses):
        links = [] if parent is None else [f"@ {parent:08} n 0000"]
        links += [other] if other else []
        spelt = " ".join(f"{name} 0" for name in names)
        data.append(
            f"{place:08} {file:02} n {len(names):02x} {spelt} {len(links):03} {' '.join(links)} | …"
        )
        index += [f"{name} n 1 1 @ 1 0 {place:08}" for name in names]
    return make(folder, {"data.noun": "\n".join(data), "index.noun": "\n".join(index)})
