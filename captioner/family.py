"""The attention family: each name for `--attention` is one choice of the decoder's parts."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Design:
    head: str  # a class in model/heads.py, by name, so that --help needs no torch
    cell: str = "lstm"
    query: str = "previous"  # the state that chooses where to look: h_{t-1}, or the current h_t
    reader: str = "none"  # a GRU over the input; a sentence always gets at least a forward one
    gate: bool = False  # β_t
    attentional: bool = False  # predict from Luong's h̃_t, in place of the deep output layer
    hard: bool = False  # read one location, in place of the expectation
    penalised: bool = True  # by the doubly stochastic penalty

    @property
    def attends(self) -> bool:
        return self.head != "Uniform"


luong = partial(Design, query="current", attentional=True)

FAMILY = {
    "soft": Design("Additive", gate=True),
    "hard": Design("Additive", gate=True, hard=True, penalised=False),
    "none": Design("Uniform", gate=True, penalised=False),
    "cho": Design("Uniform", cell="gru", penalised=False),
    "bahdanau": Design("Additive", cell="gru", reader="both"),
    "luong-dot": luong("Dot"),
    "luong-general": luong("General"),
    "luong-concat": luong("Additive"),
    "luong-local-m": luong("Monotonic"),
    "luong-local-p": luong("Predictive", penalised=False),
}
