"""The training loop. It can stop after any batch and resume to the very same weights."""

import logging
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from captioner.datasets.batches import Batch, Example, collate
from captioner.datasets.inputs import shows_mirror
from captioner.datasets.progress import tracked
from captioner.devices import random_state, restore_random_state, to_arrays, to_tensors
from captioner.errors import CaptionerError, cause
from captioner.evaluation.metrics.scorer import headline
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.run_state import FORMAT, PARENT, Progress, RunState
from captioner.inference.on_torch import TorchModel
from captioner.prefetch import ahead
from captioner.training.corpus import Corpus
from captioner.training.distributed import ALONE, World
from captioner.training.keeping import Keeper
from captioner.training.learner import Learner
from captioner.training.optimizer import Optimizer
from captioner.training.run import Run

log = logging.getLogger(__name__)

SAVE_EVERY = 60  # seconds
DRAW_EVERY = 10  # seconds at least, since drawing the curves can outlast a small epoch
READ_EVERY = 50  # steps
BATCHES_AHEAD = 4
SHAPES = 32  # of batch that are compiled; any more run as they are
LARGEST = torch.finfo(torch.float16).max


class Trainer:
    def __init__(
        self,
        run: Run,
        corpus: Corpus,
        device: torch.device,
        parent: Checkpoint | None = None,
        world: World = ALONE,
    ) -> None:
        self.run, self.corpus, self.config = run, corpus, corpus.origin.config
        self.device, self.world, self.parent = device, world, parent
        torch.manual_seed(self.config.train.seed)
        self.learner = Learner(corpus, world, parent).to(device)
        self.averaged = world.averaging(self.learner, bool(self.learner.decoder.grounder))
        if self.config.train.compile:  # on CUDA, each shape of batch then runs as one CUDA graph
            torch._dynamo.config.recompile_limit = SHAPES
            self.learner.objective.compile(mode="reduce-overhead", dynamic=False)
        self.optimizer = Optimizer(self.learner.decoder, self.learner.encoder, self.config.train)
        self.fingerprint = corpus.fingerprint | {PARENT: parent.digest() if parent else ""}
        self.progress, self.keeper = Progress(), Keeper(run, corpus, world.leads)
        self.newer: Collection[str] = ()  # as in a `RunState`
        self.saved_at = self.drawn_at = time.monotonic()

    def fit(self, start_competes: bool = True) -> None:
        """Train from the run's saved state, if it has one."""
        self.keeper.announce()
        if self.run.state.exists():
            self._restore()
        elif self.parent:
            self._score_start(self.keeper.starting_model(self.parent), start_competes)
        self.world.wait()
        self._save()
        self._report()
        progress, epochs = self.progress, self.config.train.epochs
        per_epoch = len(self.batches())
        done = min(progress.epoch * per_epoch + progress.batch, epochs * per_epoch)
        # No smoothing: the time left then includes validation.
        looks = {"initial": done, "smoothing": 0, "leave": True, "disable": not self.world.leads}
        with tracked(None, "training", epochs * per_epoch, **looks) as bar:
            while progress.epoch < epochs and not self.keeper.out_of_patience(progress):
                bar.set_description_str(f"epoch {progress.epoch + 1}/{epochs}", refresh=False)
                self.run_epoch(bar)
        self._draw()
        self.keeper.conclude(progress)

    def run_epoch(self, bar: "tqdm[Any] | None" = None) -> None:
        """What is left of the current epoch, then its validation."""
        self._train_epoch(tqdm(disable=True) if bar is None else bar)
        self._finish_epoch()

    def batches(self) -> list[list[Example]]:
        return self.corpus.batches(self.progress.epoch)

    def load(self, examples: list[Example]) -> Batch:
        """This rank's share of a batch, with all its tensors built. It runs in a thread, ahead."""
        # Every rank must take every step, so one with no share runs an example that does not count.
        share, epoch = list(self.world.share(examples)), self.progress.epoch
        examples = share or examples[:1]
        inputs = self.corpus.batch([example.item for example in examples], epoch)
        if self.config.data.mirror:
            examples = [e.mirrored() if shows_mirror(e.item, epoch) else e for e in examples]
        # Spare photos would cost whole runs of the encoder, so pixels are never padded.
        fixed = (self.device.type != "cpu" or self.config.train.compile) and not self.learner.encode
        prompted, prompt = self.corpus.prompted(examples, inputs, epoch)
        copies, labels = self.learner.objective.copies, self.corpus.origin.labels
        batch = collate(prompted, inputs, copies, bool(share), fixed, prompt)
        batch = replace(batch, examples=examples)
        if labels.kinds or labels.tags:
            batch = batch.labelled(len(labels.kinds), len(labels.tags))
        if self.device.type != "cuda":
            return batch
        with torch.cuda.device(self.device):  # a new thread starts out on the first GPU
            return batch.map(lambda part: part.pin_memory())

    def _train_epoch(self, bar: "tqdm[Any]") -> None:
        progress, batches, began = self.progress, self.batches(), time.monotonic()
        unread: list[dict[str, Tensor]] = []
        self.learner.train()
        # Stand-ins and prompts take torch's threads. A second team would slow the first on a CPU.
        in_line = (self.corpus.texts or self.corpus.prompter) and self.device.type == "cpu"
        left = batches[progress.batch :]
        for batch in map(self.load, left) if in_line else ahead(self.load, left, BATCHES_AHEAD):
            epochs_done = progress.epoch + (progress.batch + 0.5) / len(batches)
            unread.append(self.step(batch, epochs_done / self.config.train.epochs))
            progress.batch += 1
            bar.update()
            saving = time.monotonic() - self.saved_at > SAVE_EVERY
            if saving or len(unread) == READ_EVERY or progress.batch == len(batches):
                self._read(unread, time.monotonic() - began)
                unread, began = [], time.monotonic()
                bar.set_postfix(nll=f"{progress.sums['nll'] / progress.batch:.2f}", refresh=False)
            if saving:
                self._save()

    def _read(self, steps: list[dict[str, Tensor]], seconds: float) -> None:
        """In one transfer, since each makes the host wait. Nothing is saved before this check."""
        sums = self.progress.sums
        values = iter(torch.stack([value for step in steps for value in step.values()]).tolist())
        for figures in (dict(zip(step, values, strict=False)) for step in steps):
            if not math.isfinite(figures.pop("norm")):
                raise self._diverged()
            sums |= {name: sums.get(name, 0.0) + value for name, value in figures.items()}
        sums["seconds"] = sums.get("seconds", 0.0) + seconds

    def step(self, batch: Batch, done: float) -> dict[str, Tensor]:
        """Learn from one batch, `done` of the way through the run, with no wait for the device."""
        if self.world.size > 1:  # each rank's own dropout, with no random state of its own to save
            place = self.progress.epoch, self.progress.batch, self.world.rank
            torch.manual_seed(hash((self.config.train.seed, *place)) % 2**32)
        loss, parts = self.averaged(batch)
        loss.backward()
        norm = self.optimizer.clip()
        self.optimizer.step(done)
        # Copies, since a CUDA graph writes each step's results in the same place.
        return {name: value.clone() for name, value in parts.items()} | {"norm": norm}

    def _diverged(self) -> CaptionerError:
        return CaptionerError(
            f"{self.run.folder}: training diverged in epoch {self.progress.epoch + 1}; "
            "the last good weights are kept; try a lower --lr"
        )

    def _check_weights(self) -> None:
        """A step with a finite gradient can still leave weights that no checkpoint can hold."""
        if not all(weight.abs().max() <= LARGEST for weight in self.learner.parameters()):
            raise self._diverged()

    def predict(self, model: TorchModel, items: Sequence[int]) -> list[str]:
        """For some of the validation set."""
        self.learner.eval()
        with self.learner.precision():
            return self.corpus.validation.predict(model, self.config.search, items)

    def _validate(self, model: TorchModel) -> dict[str, float]:
        held_out = self.corpus.validation
        texts = self.predict(model, self.world.share(range(len(held_out))))
        return {f"val_{k}": v for k, v in held_out.scorer(self.world.gather(texts)).items()}

    def _score_start(self, start: Checkpoint, competes: bool) -> None:
        began = time.monotonic()
        scores = self._validate(TorchModel.load(start, self.device))
        row = {"epoch": 0, "seconds": time.monotonic() - began} | scores
        self.keeper.enter_start(self.progress, start, row, competes)

    def _finish_epoch(self) -> None:
        progress, began = self.progress, time.monotonic()
        self._check_weights()
        scores = self._validate(self.learner.model)
        seconds = progress.sums.pop("seconds") + time.monotonic() - began
        row = {"epoch": progress.epoch + 1, "seconds": seconds}
        row |= {name: total / progress.batch for name, total in progress.sums.items()}
        if "reward" in row and self.corpus.texts:  # only the batches of photos have one
            photos = sum(batch[0].item < len(self.corpus.inputs) for batch in self.batches())
            row["reward"] *= progress.batch / photos
        row |= scores
        progress.batch, progress.sums = 0, {}
        best = self.keeper.enter(progress, self.learner, row, self._record())
        self._save()
        self._report()
        log.info(
            "epoch %d: loss %.3f, entropy %.2f, validation %s%s (%.0f s)",
            *(row["epoch"], row["nll"], row["entropy"], headline(row, "val_")),
            ", the best so far" * best,
            seconds,
        )

    def _record(self) -> dict[str, Any]:
        parent = self.fingerprint[PARENT]
        return self.corpus.record | ({"started_from": parent} if parent else {})

    def _report(self) -> None:
        if self.world.leads:
            self.run.report(self.config, self.progress)
        if time.monotonic() - self.drawn_at > DRAW_EVERY:
            self._draw()

    def _draw(self) -> None:
        self.drawn_at = time.monotonic()
        if self.world.leads:
            self.run.draw(self.config, self.progress)

    def tensors(self) -> dict[str, Tensor]:
        """Those of the run's state."""
        return self.learner.state_dict() | self.optimizer.tensors() | random_state(self.device)

    def _save(self) -> None:
        self._check_weights()
        if self.world.leads:
            arrays = to_arrays(self.tensors())
            state = RunState(
                self.config, self.fingerprint, self.progress, arrays, self.corpus.origin, self.newer
            )
            state.save(self.run.state)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        state = self.run.load(self.corpus.fingerprint)
        self.progress, self.fingerprint = state.progress, self.fingerprint | {**state.fingerprint}
        self.newer, tensors = state.newer, to_tensors(state.arrays)
        try:
            self.learner.load_state_dict({key: tensors[key] for key in self.learner.state_dict()})
            self.optimizer.restore(tensors)
            restore_random_state(tensors, self.device)
        except (KeyError, RuntimeError, ValueError) as error:
            raise FORMAT.damaged(self.run.state, cause(error)) from None
        log.info(
            "resuming after %d epochs and %d batches", self.progress.epoch, self.progress.batch
        )
