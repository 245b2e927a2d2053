"""What a model costs."""

import time

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

MIN_TIMED_SECONDS = 0.2


@torch.no_grad()
def measure_complexity(module: nn.Module, lr: Tensor) -> dict[str, float]:
    """Parameters include stored dictionaries. Multiply-adds are those of convolutions and matrix products, an image."""
    # The counter knows only the unfused form of attention on a CPU.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(lr[:1])
    rates: list[float] = []
    deadline = time.perf_counter() + MIN_TIMED_SECONDS
    while not rates or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        module(lr)[0, 0, 0, 0].item()  # Waits for the device.
        rates.append(len(lr) / (time.perf_counter() - start_time))
    return {
        "parameter_count": sum(tensor.numel() for tensor in module.state_dict().values() if tensor.is_floating_point()),
        "multiply_add_count": counter.get_total_flops() // 2,
        "images_per_second": max(rates),
    }
