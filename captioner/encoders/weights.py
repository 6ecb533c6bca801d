"""Reading an encoder's pretrained weights. There is no fallback to random ones."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from captioner.config import EncoderConfig
from captioner.encoders.parts import hub_part
from captioner.encoders.table import Origin
from captioner.errors import CaptionerError, cause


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


def read_weights(file: str | Path) -> Mapping[str, Tensor]:
    """Under their library's key names. With no file there are none."""
    try:
        if Path(file).suffix == ".safetensors":
            return _Stored(file)
        return dict(torch.load(file, map_location="cpu", weights_only=True)) if file else {}
    except OSError as error:
        raise CaptionerError(f"{file}: {cause(error)}") from None
    except Exception as error:
        raise CaptionerError(f"{file}: not a .safetensors or .pth file of weights") from error


def read_part(name: str, origin: Origin, prefix: str) -> Mapping[str, Tensor]:
    """One tower of a pretrained model, downloaded alone. The names lose their `prefix`."""
    return tower(read_weights(hub_part(name, origin.model, origin.revision, prefix)), prefix)


def tower(weights: Mapping[str, Tensor], prefix: str) -> Mapping[str, Tensor]:
    """Those under `prefix`, without it. If there are none, these are the tower's already."""
    own = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    return own or weights


def load_into(
    network: nn.Module, given: Mapping[str, Tensor], config: EncoderConfig, maker: str = "this"
) -> dict[str, Tensor]:
    """Give the network its weights, and return them. Others, as a classifier's, are spare."""
    own = network.state_dict()
    wanted = {name: blank for name, blank in own.items() if blank.is_floating_point()}
    for name, blank in wanted.items():
        if getattr(given.get(name), "shape", None) != blank.shape:
            raise misfit(config, maker, name)
    weights = {name: given[name].float() for name in wanted}
    counters = {k: torch.tensor(0) for k, v in own.items() if k not in wanted and v.is_meta}
    network.load_state_dict(own | weights | counters, assign=True)
    return weights


def misfit(config: EncoderConfig, maker: str, name: str) -> CaptionerError:
    return CaptionerError(
        f"{config.weights or 'the stored encoder'}: not {maker} {config.name}: "
        f"{name} is missing or has another shape"
    )
