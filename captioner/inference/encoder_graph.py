"""An encoder that runs on ONNX Runtime."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Self

import numpy as np

from captioner.encoders.table import SIGLIP_PATCH, Pace
from captioner.formats import exported
from captioner.onnx.cache import Graphs, Session, plain, short_hash, threads


class EncoderGraph:
    """It takes one photo at a time, which stays in the processor's cache.

    A lone photo gets all the threads. Several get one each, so that no thread waits for another.
    """

    def __init__(self, graphs: Graphs, brief: bool = False) -> None:
        graphs.ready()
        self.threads = threads() or os.cpu_count() or 1
        self._session = cache(lambda count: Session(graphs.ready() / "encoder.onnx", count, brief))

    @classmethod
    def cached(
        cls, identity: Mapping[str, Any], load: Callable[[], Any], pace: Pace, brief: bool = False
    ) -> Self:
        """Models that have the same encoder share its graph. `load` gives the `Encoder`."""

        def build() -> Mapping[str, bytes]:
            from captioner.onnx.graphs import encoder_graph

            return exported.weights_apart("encoder", encoder_graph(load(), pace))

        name, exact = f"{plain(identity['name'])}-{short_hash(identity)}", pace == "exact"
        return cls(Graphs(name if exact else f"{name}-{pace}", build), brief and exact)

    def __call__(self, pixels: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
        """Only SigLIP's graph reads `kept`."""
        if len(pixels) == 1:
            return _encoded(self._session(threads()), pixels[0], kept)
        encode = partial(self.on_one_thread(), kept=kept)
        with ThreadPoolExecutor(self.threads) as pool:
            return np.concatenate([*pool.map(encode, pixels)])

    def on_one_thread(self) -> Callable[..., np.ndarray]:
        """From a photo's pixels, and any patches to be `kept`, to its features: (1, L, C)."""
        return partial(_encoded, self._session(1))


def _encoded(session: Session, photo: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    kept = np.arange((len(photo) // SIGLIP_PATCH) ** 2) if kept is None else kept
    return session(photo[None], kept)[0]
