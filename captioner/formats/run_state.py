"""All that a run needs to go on from where it stopped, other than its data."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from operator import itemgetter
from pathlib import Path

from captioner.config import Config
from captioner.formats.checkpoint import Checkpoint, read_config
from captioner.formats.tensors import RENAMED_IN_2, Arrays, Format, prefixed, under

RENAMED_IN_3 = {"objective.baseline": "objective.hard.baseline"}
FORMAT = Format("run state", 6, {2: RENAMED_IN_2, 3: RENAMED_IN_3})
PARENT = "starting model"  # in a fingerprint: the digest of --init-from, or ""


Row = dict[str, float]  # an epoch's figures


def goal(config: Config) -> str:
    """The figure that picks the best epoch."""
    return "val_bleu" if config.task == "translation" else f"val_{config.train.criterion}"


@dataclass
class Progress:
    history: list[Row] = field(default_factory=list)  # a row per finished epoch
    batch: int = 0  # batches done in the current epoch
    sums: dict[str, float] = field(default_factory=dict)  # of those batches' figures
    # Version 6 added these.
    start: Row = field(default_factory=dict)  # epoch 0: the scores of the starting model, if any
    barred: list[int] = field(default_factory=list)  # epochs that are not to be picked

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def rows(self) -> list[Row]:
        return [self.start, *self.history] if self.start else self.history

    def best(self, config: Config) -> Row:
        """The later of equals, or the latest while all are barred."""
        rivals = [row for row in reversed(self.rows) if row["epoch"] not in self.barred]
        return max(rivals, key=itemgetter(goal(config)), default=self.rows[-1])


@dataclass(frozen=True)
class RunState:
    config: Config
    fingerprint: Mapping[str, str]  # tells other data from the same data in another folder
    progress: Progress
    arrays: Arrays  # the weights in full precision, the optimiser and the random states
    # The words, and the encoder as the run began with it. Versions 1 and 2 lack them.
    origin: Checkpoint | None
    newer: Collection[str] = ()  # the settings that did not exist when the run began

    def save(self, path: Path) -> None:
        assert self.origin
        header = self.origin.header() | {"config": self.config.settings()}
        header |= {"fingerprint": self.fingerprint, "progress": asdict(self.progress)}
        header |= {"newer": sorted(self.newer)}
        stored = prefixed("origin/", self.origin.untrained())
        FORMAT.write(path, {**self.arrays, **stored}, header)

    @classmethod
    def load(cls, path: Path) -> "RunState":
        with FORMAT.read(path) as (arrays, header):
            origin = None
            if header["version"] >= 3:
                origin = Checkpoint.parse(under("origin/", arrays), header, path)
            fingerprint = {PARENT: ""} | header["fingerprint"]
            progress = Progress(**header["progress"])
            config = read_config(header, path)
            newer = config.settings().keys() - header["config"].keys()
            newer |= config.settings().keys() & header.get("newer", ())
            return cls(config, fingerprint, progress, arrays, origin, newer)
