"""What differs between the devices that training runs on."""

from collections.abc import Mapping

import torch
from torch import Tensor


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 only where the hardware has it: emulated, it is the slower."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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
