"""What validation, `evaluate` and `compare` ask of a split, be it of photos or of sentences."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from captioner.config import SearchConfig
from captioner.datasets.dataset import Hints
from captioner.datasets.progress import tracked
from captioner.errors import UsageError
from captioner.evaluation.metrics.scorer import Scorer
from captioner.files import PathLike
from captioner.inference.on_torch import TorchModel

BEAMS_AT_ONCE = 300

Labelled = Sequence[tuple[str, np.ndarray]]  # an array for each model


class EvalSet(ABC):
    """Held-out inputs with their references."""

    scorer: Scorer
    left_out: int = 0  # items that the dataset lists, and that cannot be used

    @abstractmethod
    def __len__(self) -> int: ...

    def prepared(
        self, model: TorchModel, encoder_weights: PathLike | None, fast: bool | None = None
    ) -> Self:
        """With its inputs as this model takes them."""
        return self

    @abstractmethod
    def predict(
        self,
        model: TorchModel,
        search: SearchConfig,
        items: Sequence[int],
        style: str | None = None,
    ) -> list[str]:
        """The best caption or translation of each item."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """What a report says of the set."""

    @abstractmethod
    def results_file(self, texts: Sequence[str]) -> str:
        """The texts as other tools for this task read them."""

    def more_scores(self, texts: Sequence[str], meteor: bool) -> dict[str, float]:
        """Those that validation does without."""
        return {}

    @abstractmethod
    def reference_maps(self, model: TorchModel, search: SearchConfig, item: int) -> np.ndarray:
        """Where the model looks as it follows an item's first reference."""

    @abstractmethod
    def maps_figure(self, item: int, maps: Labelled) -> Figure: ...

    # Each of these is only for photos, or only for sentences.

    def read_predictions(self, source: Any, hints: Hints) -> list[str]:
        raise UsageError("--predictions takes captions of photos")

    def read_boxes(self, path: Path, split: str) -> Any:
        raise UsageError("--boxes are for photos, and this model translates")

    def source_lengths(self) -> np.ndarray:
        raise UsageError("--lengths is for translation models")

    def label_scores(self, texts: Sequence[str]) -> dict[str, float]:
        """In place of all other scores, where the references are labels."""
        raise NotImplementedError

    def invention_scores(self, texts: Sequence[str], boxes: Any) -> dict[str, Any]:
        """On what `read_boxes` gave."""
        raise NotImplementedError

    def map_scores(self, model: TorchModel, boxes: Any, location: str) -> dict[str, Any]:
        """On what `read_boxes` gave."""
        raise NotImplementedError


def search_batches(items: Sequence[int], search: SearchConfig) -> Iterator[Sequence[int]]:
    size = max(1, BEAMS_AT_ONCE // search.beam_size)
    firsts = range(0, len(items), size)
    for first in tracked(firsts, "decoding", len(firsts)):
        yield items[first : first + size]
