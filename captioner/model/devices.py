"""Choosing where a model runs."""

import torch

from captioner.errors import UsageError, cause


def has_bfloat16(device: torch.device) -> bool:
    """In the hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA or MPS where there is one; other names are torch's."""
    if name == "auto":
        found = torch.accelerator.current_accelerator(check_available=True)
        return found if found and found.type in ("cuda", "mps") else torch.device("cpu")
    try:
        return torch.zeros(1).to(name).add(1).cpu().to(name).device
    except Exception as error:  # torch has a different one for each missing backend
        raise UsageError(f"cannot use the device {name!r}: {cause(error)}") from None
