"""What the decoder's `start` and `step` take and give, by name. It imports no torch.

A graph has only a flat list of inputs and of outputs, so the order here is part of an exported
file's format. A value is a torch tensor, a NumPy array, or the name of a value in a graph.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

STATE = 4  # the fields of the decoder's `State`


class Started(NamedTuple):
    """What `start` gives, with a row for each of P photos."""

    memory: Sequence[Any]  # the annotations, summary, keys and likeness, then any `Candidates`
    state: Sequence[Any]

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Started":
        return cls(flat[:-STATE], flat[-STATE:])

    def flat(self) -> list[Any]:
        return [*self.memory, *self.state]


class Step(NamedTuple):
    """What `step` takes, for N rows."""

    time: Any
    width: Any  # the slots that each photo has
    slots: Any  # (N,)
    last: Any  # (N,) each row's last token
    memory: Sequence[Any]  # as `start` gave it
    state: Sequence[Any]  # of each row

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Step":
        time, width, slots, last, *started = flat
        return cls(time, width, slots, last, *Started.of(started))

    def flat(self) -> list[Any]:
        return [self.time, self.width, self.slots, self.last, *self.memory, *self.state]


class Stepped(NamedTuple):
    """What `step` gives."""

    log_probs: Any  # (N, V)
    maps: Any  # (N, rows, columns)
    gates: Any  # (N, 1), or (N, 0)
    state: Sequence[Any]

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Stepped":
        log_probs, maps, gates, *state = flat
        return cls(log_probs, maps, gates, state)

    def flat(self) -> list[Any]:
        return [self.log_probs, self.maps, self.gates, *self.state]
