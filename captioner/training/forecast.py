"""The disk, memory and time that a run will need, from a short trial of a model that is dropped."""

import copy
import logging
import shutil
import sys
import time
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

import torch
from tqdm import tqdm

from captioner.datasets.batches import Example
from captioner.datasets.feature_cache import Backlog
from captioner.errors import CaptionerError
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.run_state import Progress
from captioner.training.corpus import Corpus
from captioner.training.run import Run
from captioner.training.trainer import Trainer

log = logging.getLogger(__name__)

SHARE = 0.02  # of a run's steps and of its validation: the most that the trial repeats
SECONDS = 10  # after which it starts no more steps
LEAST_DECODED, MOST_DECODED = 2, 50


@dataclass
class Forecast:
    run: Run
    progress: Progress  # of a run that resumes
    device: torch.device
    parent: Checkpoint | None = None
    processes: int = 1
    told: bool = False

    def tell(self, corpus: Corpus, backlog: Backlog | None = None) -> None:
        """Once only. It refuses a run that its disk cannot hold."""
        progress, wanted = self.progress, corpus.origin.config.train
        if self.told or progress.epoch >= wanted.epochs:
            return
        self.told, trial = True, self._trial(corpus)
        batches = corpus.batches(progress.epoch)
        epochs = wanted.epochs - progress.epoch - progress.batch / len(batches)
        validation = _validation_seconds(trial, epochs)  # first, as the steps may diverge
        epoch = (validation + _training_seconds(trial, batches, epochs)) / self.processes
        encoding = backlog.seconds / self.processes if backlog else 0

        disk = self._checked_disk(trial, backlog)
        memory = f", {_size(peak)} of memory" if (peak := _peak_memory()) else ""
        first = f"{duration(encoding)} to encode {backlog.photos:,} photos, and " if backlog else ""
        each = f"each of {'up to ' * bool(wanted.patience)}{round(epochs, 1):g} epochs"
        log.info(
            "%s needs about %s of disk%s and %s: %s%s for %s",
            "the rest of this run" if self.run.state.exists() else "this run",
            *(_size(disk), memory, duration(encoding + epochs * epoch), first, duration(epoch)),
            each if epochs > 1 else "a whole epoch",
        )

    def _trial(self, corpus: Corpus) -> Trainer:
        """The run's own trainer comes later, and seeds the random numbers anew."""
        config = corpus.origin.config.updated({"train.compile": False})
        corpus = replace(corpus, origin=replace(corpus.origin, config=config))
        if config.train.encoder_lr:  # the steps would change it
            corpus = replace(corpus, encoder=copy.deepcopy(corpus.encoder))
        return Trainer(self.run, corpus, self.device, self.parent)

    def _checked_disk(self, trial: Trainer, backlog: Backlog | None) -> int:
        """The bytes that are yet to be written, to the run's folder and to the cache."""
        state = sum(tensor.nbytes for tensor in trial.tensors().values())
        model = sum(weight.nbytes for weight in trial.learner.parameters()) // 2
        fixed = sum(array.nbytes for array in trial.corpus.origin.untrained().values())
        # A new state is written beside the old one, and a tuning run may hold two models.
        states = 1 if self.run.state.exists() else 2
        own, folder = states * (state + fixed) + 2 * (model + fixed), self.run.folder
        together = backlog and backlog.folder.stat().st_dev == folder.stat().st_dev
        features = backlog.size if backlog else 0
        needed, free = own + features * bool(together), shutil.disk_usage(folder).free
        if needed > free:
            raise CaptionerError(
                f"{folder}: the run needs {_size(needed)} and {_size(free)} are free; "
                "choose an --out on a larger disk"
            )
        return own + features


def _validation_seconds(trial: Trainer, epochs: float) -> float:
    count = len(trial.corpus.validation)
    some = min(count, MOST_DECODED, max(LEAST_DECODED, round(SHARE * epochs * count)))
    began = time.perf_counter()
    trial.predict(trial.learner.model, [i * count // some for i in range(some)])
    return (time.perf_counter() - began) * count / some


def _training_seconds(trial: Trainer, batches: list[list[Example]], epochs: float) -> float:
    """Of an epoch. The first step is the slowest, and counts only if there is no other."""
    paces, first = [], time.perf_counter()
    trial.learner.train()
    for batch in batches[: 1 + round(SHARE * epochs * len(batches))]:
        began = time.perf_counter()
        trial.step(trial.load(batch), 0.0)["norm"].item()  # which waits for the device
        paces.append((time.perf_counter() - began) / _tokens(batch))
        if time.perf_counter() - first > SECONDS and len(paces) > 1:
            break
    return median(paces[1:] or paces) * sum(map(_tokens, batches))


def _tokens(batch: list[Example]) -> int:
    return sum(map(len, chain.from_iterable(example.captions for example in batch)))


def _peak_memory() -> int:
    """In bytes, of this process so far, which has now done each kind of its work; 0 on Windows."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _size(size: int) -> str:
    return tqdm.format_sizeof(size, "B")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
