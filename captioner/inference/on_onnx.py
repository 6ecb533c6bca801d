"""A model that runs on ONNX Runtime. Only building its graphs needs torch."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from captioner.encoders.table import Pace
from captioner.errors import UsageError
from captioner.formats import exported
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import file_digest
from captioner.inference.encoder_graph import EncoderGraph
from captioner.inference.model import Lookahead, Model
from captioner.model.family import design
from captioner.model.signatures import Started, Step, Stepped
from captioner.onnx.cache import Graphs, plain, short_hash
from captioner.words.prompts import Prompt


class OnnxModel(Model):
    def __init__(self, checkpoint: Checkpoint, encoder: EncoderGraph, graphs: Graphs) -> None:
        super().__init__(checkpoint)
        self.encoder, self.graphs = encoder, graphs

    @classmethod
    def cached(cls, saved: Checkpoint, pace: Pace, brief: bool = False) -> "OnnxModel":
        @cache
        def encoder() -> Any:
            from captioner.encoders.loading import load_encoder

            return load_encoder(saved)

        def build() -> Mapping[str, bytes]:
            from captioner.model.assembly import load_decoder
            from captioner.onnx.graphs import decoder_graphs

            traced = decoder_graphs(saved, load_decoder(saved), encoder())
            return {f"{name}.onnx": graph.SerializeToString() for name, graph in traced.items()}

        graphs = Graphs(f"{plain(Path(saved.name).stem)}-{file_digest(saved.name)}", build)
        graphs.ready()
        return cls(saved, EncoderGraph.cached(saved.encoder, encoder, pace, brief), graphs)

    @classmethod
    def exported(cls, path: Path, brief: bool = False) -> "OnnxModel":
        """An exported file holds its engine, which is unpacked into the cache."""
        status = path.stat()
        version = short_hash([os.path.realpath(path), status.st_size, status.st_mtime_ns])
        graphs = Graphs(f"{plain(path.stem)}-onnx-{version}", lambda: exported.unpacked(path))
        encoder = EncoderGraph(graphs, brief)
        saved = Checkpoint.load(graphs.folder / exported.CHECKPOINT)
        return cls(saved, encoder, graphs)

    def encode(self, pixels: np.ndarray, *kept: np.ndarray) -> np.ndarray:
        return self.encoder(pixels, *kept)

    def lookahead(self) -> Lookahead:
        return Lookahead(self.encoder.on_one_thread(), self.encoder.threads)

    def stepper(self, inputs: np.ndarray, location: str, prompt: Prompt) -> "OnnxStepper":
        if not can_locate(self.checkpoint, location):
            raise UsageError(f"an exported hard model reads its likeliest cell, not the {location}")
        return OnnxStepper(self.graphs, inputs, prompt)

    def run(self, part: str, inputs: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.graphs[part](inputs, *arrays)


class OnnxStepper:
    def __init__(self, graphs: Graphs, features: np.ndarray, prompt: Prompt) -> None:
        self.graphs, self.features, self.prompt = graphs, features, prompt

    def start(self, width: int) -> int:
        started = Started.of(self.graphs["start"](self.features, *self.prompt))
        self.width, self.memory = width, started.memory
        self.state: Sequence[np.ndarray] = [field.repeat(width, 0) for field in started.state]
        self.seen: list[tuple[np.ndarray, np.ndarray]] = []
        return len(self.features)

    def step(self, slots: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        state = [field[parents] for field in self.state]
        step = Step(len(self.seen), self.width, slots, tokens, self.memory, state)
        stepped = Stepped.of(self.graphs["step"](*step.flat()))
        self.state = stepped.state
        self.seen.append((stepped.maps, stepped.gates))
        return stepped.log_probs

    def best(self, log_probs: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """A search's k is small, and so many passes are quicker than a partition."""
        left, rows = log_probs.copy(), np.arange(len(log_probs))
        values, columns = np.empty((k, len(rows)), np.float32), np.empty((k, len(rows)), np.int64)
        for rank in range(k):
            columns[rank] = left.argmax(1)
            values[rank], left[rows, columns[rank]] = left[rows, columns[rank]], -np.inf
        return values.T, columns.T

    def glimpses(self) -> tuple[np.ndarray, np.ndarray]:
        maps, gates = map(np.concatenate, zip(*self.seen, strict=True))
        return maps, gates


def can_locate(saved: Checkpoint, location: str) -> bool:
    return location == "likeliest" or not design(saved.config.model).hard
