"""Which of a run's models is kept as its best, and what the user is told of that."""

import logging
from dataclasses import replace
from typing import Any

from captioner.evaluation.metrics.scorer import headline
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.run_state import Progress, Row, goal
from captioner.training.corpus import Corpus
from captioner.training.learner import Learner
from captioner.training.run import Run

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, run: Run, corpus: Corpus, writes: bool) -> None:
        """Of torchrun's processes, one `writes`."""
        self.run, self.origin, self.writes = run, corpus.origin, writes
        self.config, self.held_out = corpus.origin.config, len(corpus.validation)
        self.picks = self.held_out >= self.config.train.min_val

    def announce(self) -> None:
        if not self.picks:
            log.info(
                "%d held out are too few to pick an epoch by (train.min_val is %d), "
                "so only the last epoch counts",
                *(self.held_out, self.config.train.min_val),
            )

    def starting_model(self, parent: Checkpoint) -> Checkpoint:
        """The parent, verifier and all. It searches and finds its encoder as this run does."""
        config = replace(parent.config, encoder=self.config.encoder, search=self.config.search)
        return replace(parent, config=config, encoder=self.origin.encoder)

    def enter_start(self, progress: Progress, model: Checkpoint, row: Row, competes: bool) -> None:
        progress.start = row
        if not competes:
            progress.barred.append(0)
        elif self.writes:
            record = {**model.training, "started_from": model.digest(), **row}
            replace(model, training=record).save(self.run.best)
        log.info("epoch 0, the starting model: validation %s", headline(row, "val_"))

    def enter(self, progress: Progress, learner: Learner, row: Row, record: dict[str, Any]) -> bool:
        """Whether this epoch is the best so far, the starting model included."""
        progress.history.append(row)
        if not self.picks and progress.epoch < self.config.train.epochs:
            progress.barred.append(progress.epoch)
        best = progress.best(self.config)
        if self.writes and (best is row or best is progress.start):
            path = self.run.best if best is row else self.run.last
            replace(learner.checkpoint(), training=record | row).save(path)
            if progress.start and best is row:
                self.run.last.unlink(missing_ok=True)
        return best is row and row["epoch"] not in progress.barred and not self._lags(progress)

    def out_of_patience(self, progress: Progress) -> bool:
        """It counts from the best trained epoch, as a rising rate first sets a model back."""
        if not (self.picks and progress.history):
            return False
        patience, best = self.config.train.patience, Progress(progress.history).best(self.config)
        if stale := 0 < patience <= progress.epoch - best["epoch"]:
            log.info("stopping early: the validation score has not risen for %d epochs", patience)
        return stale

    def conclude(self, progress: Progress) -> None:
        doubt = "" if self.picks else f"; {self.held_out} held out say little, so try both"
        if progress.best(self.config) is progress.start:
            log.warning(
                "%s beat the starting model, so %s is the starting model; the last epoch is %s%s",
                "no epoch" if self.picks else "the last epoch did not",
                *(self.run.best, self.run.last, doubt),
            )
        elif self._lags(progress):
            log.warning(
                "%s scores below the starting model (%s), and is kept because this run "
                "teaches what the score does not measure",
                *(self.run.best, headline(progress.start, "val_")),
            )

    def _lags(self, progress: Progress) -> bool:
        score = goal(self.config)
        return bool(progress.start) and progress.best(self.config)[score] < progress.start[score]
