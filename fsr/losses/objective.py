"""The weighted sum of losses that `loss=` describes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from fsr.errors import InputError
from fsr.losses.base import EXTRA_LOSSES, LossBatch
from fsr.losses.fidelity import PixelLoss, SsimLoss, compute_grid_loss, compute_pattern_loss
from fsr.losses.identity import IdentityLoss, blur_gradient
from fsr.recognition.base import Recognizer
from fsr.registry import Fraction


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    pixel_function: Literal["l1", "mse", "rmse", "charbonnier"] = "l1"
    pixel_weight: NonNegativeFloat = 1.0
    ssim_weight: NonNegativeFloat = 0.0
    embedding_weight: NonNegativeFloat = 0.0
    feature_weight: NonNegativeFloat = 0.0
    contrastive_weight: NonNegativeFloat = 0.0
    contrastive_temperature: PositiveFloat = 0.1
    grid_weight: NonNegativeFloat = 0.0
    pattern_weight: NonNegativeFloat = 0.0
    gradient_sigma: NonNegativeFloat = 0.0
    identity_start: Fraction = 0.0
    extra_recognizers: list[str | dict[str, Any]] = field(default_factory=list)
    extra_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)

    @property
    def identity_weights(self) -> dict[str, float]:
        """The identity terms in use."""
        weights = {
            "embedding": self.embedding_weight,
            "feature": self.feature_weight,
            "contrastive": self.contrastive_weight,
        }
        return {name: weight for name, weight in weights.items() if weight}


class Objective(nn.Module):
    def __init__(self, settings: LossSettings, recognizers: Sequence[Recognizer]) -> None:
        super().__init__()
        self.identity_weights = settings.identity_weights
        self.weights = {"pixel": settings.pixel_weight, "ssim": settings.ssim_weight} | settings.extra_weights
        if not any((self.weights | self.identity_weights).values()):
            raise InputError("Every loss weight is 0. Set at least one, such as loss.pixel_weight=1.")
        self.losses = nn.ModuleDict({"pixel": PixelLoss(settings.pixel_function)})
        if settings.ssim_weight:
            self.losses["ssim"] = SsimLoss()
        for name in settings.extra_weights:
            self.losses[name] = EXTRA_LOSSES.create_instance({"name": name})
        self.identity_loss = IdentityLoss(recognizers, self.identity_weights, settings.contrastive_temperature)
        self.penalties = (
            ("grid", settings.grid_weight, compute_grid_loss),
            ("pattern", settings.pattern_weight, compute_pattern_loss),
        )
        self.gradient_sigma = settings.gradient_sigma
        self.identity_start = settings.identity_start if any(self.weights.values()) else 0

    def uses_identity(self, progress: float) -> bool:
        return bool(self.identity_weights) and progress >= self.identity_start

    def forward(self, sr: Tensor, batch: LossBatch, use_identity: bool = True) -> dict[str, Tensor]:
        """Return each unweighted term, and last their weighted sum, `total`."""
        terms, weighted_terms = {}, []
        for loss_name, loss in self.losses.items():
            for name, term in loss(sr, batch).items():
                terms[name] = term
                weighted_terms.append(self.weights[loss_name] * term)
        if use_identity:
            terms |= self.identity_loss(blur_gradient(sr, self.gradient_sigma), batch)
            weighted_terms += [weight * terms[name] for name, weight in self.identity_weights.items()]
            for name, weight, compute_penalty in self.penalties:
                if weight and self.identity_weights:
                    terms[name] = compute_penalty(sr, batch.hr)
                    weighted_terms.append(weight * terms[name])
        return terms | {"total": torch.stack(weighted_terms).sum()}
