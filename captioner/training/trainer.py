"""The training loop. It can stop after any batch and resume to the very same weights."""

import logging
import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Example, epoch_batches, shows_mirror
from captioner.data.loading import ahead
from captioner.errors import CaptionerError
from captioner.evaluation.metrics import headline
from captioner.training.corpus import Corpus
from captioner.training.hardware import random_state, restore_random_state
from captioner.training.learner import Learner
from captioner.training.optimizer import Optimizer
from captioner.training.run import Progress, Run
from captioner.training.team import ALONE, Team
from captioner.training.transfer import lineage

log = logging.getLogger(__name__)

SAVE_EVERY = 60  # seconds
BATCHES_AHEAD = 4
PARENT = "starting model"  # in a run's fingerprint


class Share(NamedTuple):
    """One rank's part of a batch."""

    inputs: Tensor
    examples: list[Example]
    counts: bool


class Trainer:
    def __init__(
        self,
        run: Run,
        corpus: Corpus,
        device: torch.device,
        parent: Checkpoint | None = None,
        team: Team = ALONE,
    ) -> None:
        self.run, self.corpus, self.config = run, corpus, run.config
        self.device, self.team = device, team
        torch.manual_seed(self.config.train.seed)
        self.learner = Learner(self.config, corpus, team, parent).to(device)
        self.averaged = team.averaging(self.learner)
        self.optimizer = Optimizer(self.learner.decoder, self.learner.encoder, self.config.train)
        self.fingerprint = corpus.fingerprint | {PARENT: lineage(parent) if parent else ""}
        self.progress = Progress()
        self.saved_at = time.monotonic()

    def fit(self) -> dict[str, float]:
        """Train from the run's saved state, if it has one. Returns the best epoch's figures."""
        if self.run.state.exists():
            self._restore()
        self.team.wait()
        self._save()
        self._report()
        progress, epochs = self.progress, self.config.train.epochs
        per_epoch = len(self.batches())
        done = min(progress.epoch * per_epoch + progress.batch, epochs * per_epoch)
        # No smoothing: the time left then includes validation.
        hidden = None if self.team.leads else True
        with tqdm(total=epochs * per_epoch, initial=done, smoothing=0, disable=hidden) as bar:
            while progress.epoch < epochs and not self._out_of_patience():
                bar.set_description(f"epoch {progress.epoch + 1}/{epochs}")
                self.run_epoch(bar)
        return progress.best

    def run_epoch(self, bar: "tqdm[Any] | None" = None) -> None:
        """What is left of the current epoch, then its validation."""
        self._train_epoch(tqdm(disable=True) if bar is None else bar)
        self._finish_epoch()

    def batches(self) -> list[list[Example]]:
        train = self.config.train
        seed = f"{train.seed}/{self.progress.epoch}"
        return epoch_batches(self.corpus.examples, train.batch_size, seed)

    def load(self, batch: list[Example]) -> Share:
        # Every rank must take every step, so one with no share runs an example that does not count.
        own = list(self.team.share(batch))
        examples, epoch = own or batch[:1], self.progress.epoch
        inputs = self.corpus.inputs.batch([e.item for e in examples], epoch)
        if self.config.data.mirror:
            examples = [e.mirrored() if shows_mirror(e.item, epoch) else e for e in examples]
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):  # a new thread starts out on the first GPU
                inputs = inputs.pin_memory()
        return Share(inputs, examples, bool(own))

    def _train_epoch(self, bar: "tqdm[Any]") -> None:
        progress, batches, began = self.progress, self.batches(), time.monotonic()
        self.learner.train()
        for share in ahead(self.load, batches[progress.batch :], BATCHES_AHEAD):
            epochs_done = progress.epoch + (progress.batch + 0.5) / len(batches)
            figures = self.step(share, epochs_done / self.config.train.epochs)
            now = time.monotonic()
            figures["seconds"], began = now - began, now
            progress.sums = {k: progress.sums.get(k, 0.0) + value for k, value in figures.items()}
            progress.batch += 1
            bar.set_postfix(nll=f"{progress.sums['nll'] / progress.batch:.2f}", refresh=False)
            bar.update()
            if time.monotonic() - self.saved_at > SAVE_EVERY:
                self._save()

    def step(self, share: Share, done: float) -> dict[str, float]:
        """Learn from one batch, `done` of the way through the run."""
        if self.team.size > 1:  # each rank's own dropout, with no random state of its own to save
            place = self.progress.epoch, self.progress.batch, self.team.rank
            torch.manual_seed(hash((self.config.train.seed, *place)) % 2**32)
        loss, parts = self.averaged(*share)
        loss.backward()
        if not math.isfinite(self.optimizer.clip()):
            raise CaptionerError(
                f"{self.run.folder}: training diverged in epoch {self.progress.epoch + 1}; "
                "the last good weights are kept; try a lower --lr"
            )
        self.optimizer.step(done)
        return {name: value.item() for name, value in parts.items()}

    def _validate(self) -> dict[str, float]:
        exam = self.corpus.validation
        self.learner.eval()
        with self.learner.precision():
            own = self.team.share(range(len(exam)))
            answers = exam.answers(self.learner.model, self.config.search, own)
        return exam.scorer(self.team.gather(answers))

    def _finish_epoch(self) -> None:
        progress, began = self.progress, time.monotonic()
        scores = self._validate()
        seconds = progress.sums.pop("seconds") + time.monotonic() - began
        row = {"epoch": progress.epoch + 1, "seconds": seconds}
        row |= {name: total / progress.batch for name, total in progress.sums.items()}
        row |= {f"val_{name}": score for name, score in scores.items()}
        progress.history.append(row)
        progress.batch, progress.sums = 0, {}

        if progress.best is row and self.team.leads:
            replace(self.learner.checkpoint(), training=self._record() | row).save(self.run.best)
        self._save()
        self._report()
        log.info(
            "epoch %d: loss %.3f, entropy %.2f, validation %s%s (%.0f s)",
            *(row["epoch"], row["nll"], row["entropy"], headline(row, "val_")),
            ", the best so far" * (progress.best is row),
            seconds,
        )

    def _record(self) -> dict[str, Any]:
        corpus = self.corpus
        record: dict[str, Any] = {"data": [path.resolve().name for path in corpus.paths]}
        if self.config.translates:
            record["sentences"] = len(corpus.inputs)
        else:
            record["photos"] = len(corpus.inputs)
            record["captions"] = sum(len(example.captions) for example in corpus.examples)
            if boxed := sum(len(example.targets) for example in corpus.examples):
                record["words_with_boxes"] = boxed
        if parent := self.fingerprint[PARENT]:
            record["started_from"] = parent
        return record

    def _out_of_patience(self) -> bool:
        progress, patience = self.progress, self.config.train.patience
        stale = bool(progress.history) and 0 < patience <= progress.epoch - progress.best["epoch"]
        if stale:
            log.info("stopping early: the validation score has not risen for %d epochs", patience)
        return stale

    def _report(self) -> None:
        if self.team.leads:
            self.run.report(self.progress)

    def _save(self) -> None:
        if self.team.leads:
            tensors = self.learner.state_dict() | self.optimizer.tensors()
            self.run.save(tensors | random_state(self.device), self.progress, self.fingerprint)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        tensors, self.progress, saved = self.run.load(self.fingerprint)
        self.fingerprint |= saved
        self.learner.load_state_dict({name: tensors[name] for name in self.learner.state_dict()})
        self.optimizer.restore(tensors)
        restore_random_state(tensors, self.device)
        log.info(
            "resuming after %d epochs and %d batches", self.progress.epoch, self.progress.batch
        )
