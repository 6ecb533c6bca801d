"""The training loop. It can stop after any batch and resume to the very same weights."""

import logging
import math
import time
from collections import Counter
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Example, epoch_batches
from captioner.errors import CaptionerError
from captioner.evaluation.decode import caption_split
from captioner.evaluation.metrics import Scorer
from captioner.model.decoder import Decoder
from captioner.model.weights import weights_hash
from captioner.training.corpus import Corpus
from captioner.training.hardware import random_state, restore_random_state, uses_bfloat16
from captioner.training.losses import Objective
from captioner.training.optimizer import Optimizer
from captioner.training.run import Progress, Run
from captioner.training.transfer import inherit

log = logging.getLogger(__name__)

SAVE_EVERY = 60  # seconds


class Trainer:
    def __init__(
        self,
        run: Run,
        corpus: Corpus,
        encoder: dict[str, Any],
        device: torch.device,
        parent: Checkpoint | None = None,
    ) -> None:
        self.run, self.corpus, self.device, self.config = run, corpus, device, run.config
        torch.manual_seed(self.config.train.seed)
        decoder = Decoder(self.config.model, encoder["width"], len(corpus.vocabulary))
        decoder.output_bias.data = _log_frequencies(corpus)
        self.model = Checkpoint(self.config, corpus.vocabulary, decoder, encoder)
        self.parent = weights_hash(parent.decoder.state_dict()) if parent else ""
        if parent:
            inherit(decoder, parent.decoder)
            self.model = replace(self.model, encoder_weights=parent.encoder_weights)
        self.objective = Objective(self.config.loss)
        self.learnt = nn.ModuleDict({"decoder": decoder, "objective": self.objective}).to(device)
        self.optimizer = Optimizer(decoder, self.config.train)
        self.scorer = Scorer([photo.captions for photo in corpus.val.photos])
        self.fingerprint = corpus.fingerprint() | {
            "encoder": encoder["weights_sha256"],
            "starting model": self.parent,
        }
        self.dtype = (
            torch.bfloat16 if uses_bfloat16(self.config.train.precision, device) else torch.float32
        )
        self.progress = Progress()
        self.saved_at = time.monotonic()

    def fit(self) -> dict[str, float]:
        """Train from the run's saved state, if it has one. Returns the best epoch's figures."""
        if self.run.state.exists():
            self._restore()
        else:
            self._save()
        self.run.report(self.progress)
        progress, epochs = self.progress, self.config.train.epochs
        per_epoch = len(self._batches())
        done = min(progress.epoch * per_epoch + progress.batch, epochs * per_epoch)
        # No smoothing: the time left then includes validation.
        with tqdm(total=epochs * per_epoch, initial=done, smoothing=0, disable=None) as bar:
            while progress.epoch < epochs and not self._out_of_patience():
                bar.set_description(f"epoch {progress.epoch + 1}/{epochs}")
                self._train_epoch(bar)
                self._finish_epoch()
        return progress.best

    def _batches(self) -> list[list[Example]]:
        train = self.config.train
        seed = f"{train.seed}/{self.progress.epoch}"
        return epoch_batches(self.corpus.examples, train.batch_size, seed)

    def _train_epoch(self, bar: "tqdm[Any]") -> None:
        progress, batches = self.progress, self._batches()
        self.learnt.train()
        for batch in batches[progress.batch :]:
            began = time.monotonic()
            done = (
                progress.epoch + (progress.batch + 0.5) / len(batches)
            ) / self.config.train.epochs
            figures = self.step(batch, done) | {"seconds": time.monotonic() - began}
            progress.sums = {k: progress.sums.get(k, 0.0) + value for k, value in figures.items()}
            progress.batch += 1
            bar.set_postfix(nll=f"{progress.sums['nll'] / progress.batch:.2f}", refresh=False)
            bar.update()
            if time.monotonic() - self.saved_at > SAVE_EVERY:
                self._save()

    def step(self, batch: list[Example], done: float) -> dict[str, float]:
        """Learn from one batch, `done` of the way through the run."""
        features = self.corpus.features(batch, self.progress.epoch).to(self.device, self.dtype)
        with self._precision():
            loss, parts = self.objective(self.model.decoder, features, batch)
        loss.backward()
        if not math.isfinite(self.optimizer.clip()):
            raise CaptionerError(
                f"{self.run.folder}: training diverged in epoch {self.progress.epoch + 1}; "
                "the last good weights are kept; try a lower --lr"
            )
        self.optimizer.step(done)
        return {name: value.item() for name, value in parts.items()}

    def _finish_epoch(self) -> None:
        progress, began = self.progress, time.monotonic()
        self.learnt.eval()
        with self._precision():
            scores = self.scorer(caption_split(self.model, self.corpus.val, self.config.search))
        seconds = progress.sums.pop("seconds") + time.monotonic() - began
        row = {"epoch": progress.epoch + 1, "seconds": seconds}
        row |= {name: total / progress.batch for name, total in progress.sums.items()}
        row |= {f"val_{name}": score for name, score in scores.items()}
        progress.history.append(row)
        progress.batch, progress.sums = 0, {}

        if progress.best is row:
            captions = sum(len(example.captions) for example in self.corpus.examples)
            size = {"photos": len(self.corpus.train.photos), "captions": captions}
            record = {"data": self.corpus.names, **size, **row}
            if self.parent:
                record["started_from"] = self.parent
            replace(self.model, training=record).save(self.run.best)
        self._save()
        self.run.report(progress)
        log.info(
            "epoch %d: loss %.3f, entropy %.2f, validation BLEU-4 %.1f, CIDEr %.1f%s (%.0f s)",
            *(row[key] for key in ("epoch", "nll", "entropy", "val_bleu4", "val_cider")),
            ", the best so far" * (progress.best is row),
            seconds,
        )

    def _out_of_patience(self) -> bool:
        progress, patience = self.progress, self.config.train.patience
        stale = bool(progress.history) and 0 < patience <= progress.epoch - progress.best["epoch"]
        if stale:
            log.info("stopping early: validation CIDEr has not risen for %d epochs", patience)
        return stale

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def _save(self) -> None:
        tensors = self.learnt.state_dict() | self.optimizer.tensors() | random_state(self.device)
        self.run.save(tensors, self.progress, self.fingerprint)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        tensors, self.progress = self.run.load(self.fingerprint)
        self.learnt.load_state_dict({name: tensors[name] for name in self.learnt.state_dict()})
        self.optimizer.restore(tensors)
        restore_random_state(tensors, self.device)
        log.info(
            "resuming after %d epochs and %d batches", self.progress.epoch, self.progress.batch
        )


def _log_frequencies(corpus: Corpus) -> Tensor:
    """As the output's first bias, this spares the model learning how common each word is."""
    counts = Counter(word for e in corpus.examples for ids in e.captions for word in ids[1:])
    smoothed = torch.tensor([counts[word] + 1.0 for word in range(len(corpus.vocabulary))])
    return (smoothed / smoothed.sum()).log()
