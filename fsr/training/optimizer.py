"""Muon (Jordan et al. 2024) for hidden weight matrices and AdamW for the rest. A CUDA graph can hold a step."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fsr.devices import has_fast_bfloat16

MOMENTUM = 0.95
ADAM_BETAS = (0.9, 0.98)
MAX_MUON_ELEMENT_COUNT = 2**21  # Orthogonalizing a larger matrix would cost more than the rest of the step.
MATRIX_LAYERS = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (N, rows, columns) `matrices` near 1, by five Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(torch.bfloat16 if has_fast_bfloat16(x.device) else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).to(matrices.dtype)


def group_parameters(
    network: nn.Module, use_muon: bool, weight_decay: float, factors: Mapping[str, float]
) -> list[dict[str, Any]]:
    """Group by treatment. Muon's groups have one shape each, so that a group is one batch of matrices."""
    layer_weights = {id(layer.weight) for layer in network.modules() if isinstance(layer, MATRIX_LAYERS)}
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_hidden = id(parameter) in layer_weights and "head" not in name.split(".")
            is_muon = use_muon and is_hidden and parameter.numel() <= MAX_MUON_ELEMENT_COUNT
            factor = next((factor for prefix, factor in factors.items() if name.startswith(prefix)), 1.0)
            groups[is_muon and parameter.shape, factor, weight_decay * is_hidden].append(parameter)
    return [
        {"params": parameters, "is_muon": bool(shape), "factor": factor, "weight_decay": decay}
        for (shape, factor, decay), parameters in groups.items()
    ]


class MuonAdamW(torch.optim.Optimizer):
    """Set the rate with `learning_rate.fill_`: it lives on the device. Muon's updates are scaled to AdamW's RMS."""

    def __init__(
        self, network: nn.Module, *, use_muon: bool, weight_decay: float, factors: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(group_parameters(network, use_muon, weight_decay, factors or {}), {"fused": True})
        self.learning_rate = torch.zeros((), device=self.param_groups[0]["params"][0].device)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                update = self.update_with_muon if group["is_muon"] else self.update_with_adamw
                update(parameters, self.learning_rate * group["factor"], group["weight_decay"])

    def update_with_muon(self, parameters: list[Any], learning_rate: Tensor, weight_decay: float) -> None:
        gradients = torch.stack([parameter.grad for parameter in parameters]).flatten(2)
        state = self.state[parameters[0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradients)
        updates = orthogonalize_matrices(gradients.lerp(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM))
        updates = updates * (0.2 * max(updates.shape[1:]) ** 0.5 * learning_rate)
        torch._foreach_mul_(parameters, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(parameters, updates.unflatten(2, parameters[0].shape[1:]).unbind())

    def update_with_adamw(self, parameters: list[Any], learning_rate: Tensor, weight_decay: float) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update(step=parameter.new_zeros(()), mean=torch.zeros_like(parameter))
                state.update(square=torch.zeros_like(parameter))
        means, squares, steps = ([state[name] for state in states] for name in ("mean", "square", "step"))
        adamw(
            *(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps),
            fused=True,
            capturable=learning_rate.is_cuda,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
