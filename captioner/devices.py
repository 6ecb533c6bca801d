"""Choosing where a model runs, and what differs from one device to another."""

import logging
import os
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from captioner.errors import UsageError, cause

log = logging.getLogger(__name__)


def has_bfloat16(device: torch.device) -> bool:
    """In the hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA or MPS where there is one that works; other names are torch's."""
    if name != "auto":
        return _working(name)
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if not (accelerator and accelerator.type in ("cuda", "mps")):
        return torch.device("cpu")
    try:
        if "LOCAL_RANK" not in os.environ:  # torchrun's ranks must all make the same choice
            _working(accelerator.type)
    except UsageError as error:  # a GPU that is full, or that this build of torch has no code for
        log.warning("%s; using the CPU", error)
        return torch.device("cpu")
    return accelerator


def _working(name: str) -> torch.device:
    """The device of that name, once it has done a sum."""
    try:
        return torch.zeros(1).to(name).add(1).cpu().to(name).device
    except Exception as error:  # torch has a different one for each missing backend
        raise UsageError(f"cannot use the device {name!r}: {cause(error)}") from None


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    return has_bfloat16(device) if precision == "auto" else precision == "bfloat16"


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"random.cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[f"random.{device.type}"] = torch.get_device_module(device).get_rng_state(device)
    return state


def restore_random_state(tensors: Mapping[str, Tensor], device: torch.device) -> None:
    """A run may resume on another kind of device, whose generator then keeps its seed."""
    torch.set_rng_state(tensors["random.cpu"])
    if device.type != "cpu" and (state := tensors.get(f"random.{device.type}")) is not None:
        torch.get_device_module(device).set_rng_state(state, device)


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """As our files hold them. Those on the CPU are not copied."""
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
