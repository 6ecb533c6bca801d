"""A run's folder: the best model, the state to resume from, the recipe, and the log."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from captioner import files
from captioner.config import Config
from captioner.errors import UsageError
from captioner.naming import BEST, METRICS
from captioner.storage import read_tensors, write_tensors
from captioner.training.transfer import SUCCESSORS
from captioner.visual.curves import curves
from captioner.visual.figures import save_figure

KIND = "run state"
MAY_CHANGE = ("train.epochs", "train.patience", "encoder.weights")


@dataclass
class Progress:
    history: list[dict[str, float]] = field(default_factory=list)  # a row per finished epoch
    batch: int = 0  # batches done in the current epoch
    sums: dict[str, float] = field(default_factory=dict)  # of those batches' figures

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best(self) -> dict[str, float]:
        """The later of equals: a tiny validation set may score every epoch alike."""
        goal = "val_cider" if "val_cider" in self.history[0] else "val_bleu"
        return max(reversed(self.history), key=lambda row: row[goal])


class Run:
    def __init__(self, folder: Path, config: Config) -> None:
        self.folder, self.config = folder, config
        self.best = folder / BEST
        self.state = folder / "state.safetensors"

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder against other processes, and refuse at once to spoil a run in it."""
        with files.claimed(self.folder, self.folder / ".lock"):
            if resume and self.state.exists():
                self._check_settings()
            elif self.state.exists() or self.best.exists():
                advice = "add --resume, or " if self.state.exists() else ""
                raise UsageError(
                    f"{self.folder}: already holds a run; {advice}choose another --out"
                )
            files.remove_scraps(self.folder)
            yield

    def _check_settings(self) -> None:
        _, header = read_tensors(self.state, KIND)
        before = Config().updated(header["config"]).settings()
        changes = [
            f"{key} was {before[key]}, is now {value}"
            for key, value in self.config.settings().items()
            if value != before[key] and key not in MAY_CHANGE
        ]
        if changes:
            raise UsageError(f"{self.folder}: cannot resume: {'; '.join(changes)}")

    def save(
        self, tensors: Mapping[str, Tensor], progress: Progress, fingerprint: Mapping[str, str]
    ) -> None:
        header = {
            "config": self.config.settings(),
            "fingerprint": fingerprint,
            "progress": asdict(progress),
        }
        write_tensors(self.state, KIND, tensors, header)

    def load(
        self, fingerprint: Mapping[str, str]
    ) -> tuple[dict[str, Tensor], Progress, dict[str, str]]:
        """The state, and the fingerprint that it was saved with, which must fit this one."""
        tensors, header = read_tensors(self.state, KIND)
        saved = header["fingerprint"]
        if changed := [k for k, v in saved.items() if fingerprint[k] not in (v, SUCCESSORS.get(v))]:
            raise UsageError(f"{self.folder}: cannot resume: the {' and '.join(changed)} changed")
        return tensors, Progress(**header["progress"]), saved

    def report(self, progress: Progress) -> None:
        """Write the files that are for people. All follow from the state, so a crash loses none."""
        files.write(self.folder / "config.toml", self.config.to_toml())
        if progress.history:
            lines = "".join(json.dumps(row) + "\n" for row in progress.history)
            files.write(self.folder / METRICS, lines)
            save_figure(
                curves(progress.history, progress.best["epoch"]), self.folder / "curves.png"
            )
