"""Device and precision selection."""

import re

import torch

from fsr.errors import InputError

CPU = torch.device("cpu")
_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Map `auto`, `cpu`, `cuda`, `cuda:N` or `mps` to a device that exists."""
    name = str(name)
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    available += ["mps"] if torch.backends.mps.is_available() else []
    if name == "auto":
        return torch.device(available[min(1, len(available) - 1)])
    if (indexed_name := re.sub("^cuda$", "cuda:0", name)) not in available:
        raise InputError(f"device={name} is not available here. Use one of: auto, {', '.join(available)}.")
    return torch.device(indexed_name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether `device` computes in bfloat16 natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and _CPU_HAS_BFLOAT16
