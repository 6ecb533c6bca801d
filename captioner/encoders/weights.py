"""Reading an encoder's pretrained weights. There is no fallback to random ones."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from captioner.config import EncoderConfig
from captioner.encoders.table import Origin
from captioner.encoders.tower_download import HubTower
from captioner.errors import CaptionerError, cause

Weights = Mapping[str, Tensor]


class _Stored(Mapping[str, Tensor]):
    """A safetensors file, of which a tensor is read only when it is asked for."""

    def __init__(self, file: str | Path) -> None:
        self._file = safe_open(file, "pt")
        self._names = dict.fromkeys(self._file.keys())

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_weights(file: str | Path) -> Weights:
    """Under their library's key names. With no file there are none."""
    try:
        if Path(file).suffix == ".safetensors":
            return _Stored(file)
        return dict(torch.load(file, map_location="cpu", weights_only=True)) if file else {}
    except OSError as error:
        raise CaptionerError(f"{file}: {cause(error)}") from None
    except Exception as error:
        raise CaptionerError(f"{file}: not a .safetensors or .pth file of weights") from error


def read_tower(name: str, origin: Origin, prefix: str) -> Weights:
    """One tower of a pretrained model, downloaded alone. The names lose their `prefix`."""
    file = HubTower(name, origin.model, origin.revision, prefix).file()
    return tower_of(read_weights(file), prefix)


def tower_of(weights: Weights, prefix: str) -> Weights:
    """Those under `prefix`, without it. If there are none, these are the tower's already."""
    tower = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    return tower or weights


def load_into(
    network: nn.Module, source: Weights, config: EncoderConfig, maker: str = "this"
) -> dict[str, Tensor]:
    """Give the network its weights, and return them. Others, as a classifier's, are spare."""
    blanks = network.state_dict()
    wanted = {name: blank for name, blank in blanks.items() if blank.is_floating_point()}
    for name, blank in wanted.items():
        if getattr(source.get(name), "shape", None) != blank.shape:
            raise misfit(config, maker, name)
    weights = {name: source[name].float() for name in wanted}
    # Batch norm's counters are no weights, but on the meta device they too need a value.
    counters = {name: torch.tensor(0) for name in blanks.keys() - wanted if blanks[name].is_meta}
    network.load_state_dict(blanks | weights | counters, assign=True)
    return weights


def misfit(config: EncoderConfig, maker: str, name: str) -> CaptionerError:
    return CaptionerError(
        f"{config.weights or 'the stored encoder'}: not {maker} {config.name}: "
        f"{name} is missing or has another shape"
    )
