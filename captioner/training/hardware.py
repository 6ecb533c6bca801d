"""What differs between the devices that training runs on."""

from collections.abc import Mapping

import torch
from torch import Tensor

from captioner.model.devices import has_bfloat16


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
