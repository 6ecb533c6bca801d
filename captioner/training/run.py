"""A run's folder: the best model, the state to resume from, the recipe, and the log."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from captioner import files
from captioner.config import Config
from captioner.errors import CaptionerError, UsageError
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import BEST, BEST_1_ADVICE, BEST_1_WEIGHTS, METRICS, STATE, bundled
from captioner.formats.recipe import as_recipe
from captioner.formats.run_state import PARENT, Progress, RunState

log = logging.getLogger(__name__)

MAY_CHANGE = ("train.epochs", "train.patience", "encoder.weights")
RECIPE, CURVES, LAST = "config.toml", "curves.png", "last.safetensors"


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.best, self.state = folder, folder / BEST, folder / STATE
        self.last = folder / LAST  # the latest epoch, while the starting model is the best
        self._last_recipe = b""  # as the run wrote it before it resumed

    @contextmanager
    def claimed(self, config: Config, resume: bool) -> Iterator[None]:
        """Hold the folder against other processes, and refuse at once to spoil what is in it."""
        with files.claimed(self.folder, self.folder / ".captioner.lock"):
            if resume and self.state.exists():
                self._check_settings(config)
            elif self.state.exists() or self.best.exists():
                advice = "add --resume, or " if self.state.exists() else ""
                raise UsageError(
                    f"{self.folder}: already holds a run; {advice}choose another --out"
                )
            else:
                self._check_free()
            files.remove_scraps(self.folder)
            try:
                yield
            except KeyboardInterrupt:
                log.info("interrupted: repeat the command with --resume to go on")
                raise

    def _check_free(self) -> None:
        """A run saves its state as it begins, so with no state these files are someone else's."""
        for name in (RECIPE, METRICS, CURVES, BEST, LAST, STATE):
            if os.path.lexists(path := self.folder / name):
                raise UsageError(
                    f"{path}: a run would replace it; move it, or choose another --out"
                )

    def _check_settings(self, config: Config) -> None:
        stored = RunState.load(self.state).config
        before, self._last_recipe = stored.settings(), as_recipe(stored).encode()
        changes = [
            f"{key} was {before[key]}, is now {value}"
            for key, value in config.settings().items()
            if value != before[key] and key not in MAY_CHANGE
        ]
        if changes:
            raise self._refusal("; ".join(changes))

    def origin(self, init_from: files.PathLike | None) -> Checkpoint | None:
        """What a run that resumes took from its starting model, which may be gone or changed."""
        state = RunState.load(self.state)
        if not (began_from := state.fingerprint[PARENT]):
            if init_from:
                raise self._refusal("it did not begin with --init-from")
            return None
        offered = None
        with suppress(CaptionerError):
            offered = Checkpoint.load(init_from) if init_from else None
        same = offered and offered.digest() == began_from
        best_will_do = self.best.exists() and not state.config.train.encoder_lr
        if began_from == BEST_1_WEIGHTS and not (same or state.origin or best_will_do):
            raise self._refusal(f"it needs {BEST_1_ADVICE} as --init-from")
        if offered and not same:
            log.warning(
                "%s: not the model that this run began from, whose weights it keeps", init_from
            )
        if state.origin:
            return state.origin
        # A state from before version 3 has no vocabulary. Its best epoch has, though a fine-tuned
        # one has lost the first encoder. Until version 3, a retrained bundled model kept its words.
        if best_will_do:
            return replace(Checkpoint.load(self.best), config=state.config)
        if offered and (same or init_from in bundled()):
            return replace(offered, config=state.config)
        raise self._refusal("give --init-from the model that it began from")

    def load(self, fingerprint: Mapping[str, str]) -> RunState:
        """The state, which must have been saved with this data and encoder."""
        state = RunState.load(self.state)
        if changed := [k for k, v in fingerprint.items() if state.fingerprint.get(k, v) != v]:
            raise self._refusal(f"the {' and '.join(changed)} changed")
        return state

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self.folder}: cannot resume: {reason}")

    def report(self, config: Config, progress: Progress) -> None:
        """Write the files that are for people. All follow from the state, so a crash loses none."""
        recipe = self.folder / RECIPE
        if not recipe.exists() or recipe.read_bytes() == self._last_recipe:  # edits stay
            files.write(recipe, as_recipe(config))
        if rows := progress.rows:
            files.write(self.folder / METRICS, "".join(json.dumps(row) + "\n" for row in rows))

    def draw(self, config: Config, progress: Progress) -> None:
        from captioner.visual.figures import save_figure  # matplotlib is slow to import
        from captioner.visual.plots import curves

        if progress.history:
            save_figure(curves(progress.rows, progress.best(config)["epoch"]), self.folder / CURVES)
