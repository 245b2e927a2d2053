"""The callback that scores validation subjects and keeps the best weights. It runs on rank 0 alone."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from fsr.data.face_set import FaceSet
from fsr.losses.base import LossBatch
from fsr.models.base import Restorer
from fsr.ops.resize import resize_bicubic
from fsr.training.lightning_module import copy_to_cpu
from fsr.training.progress import ProgressReporter

logger = logging.getLogger(__name__)

Validator = Callable[[Callable[[Tensor], Tensor]], dict[str, float | None]]
# The logged name and the sign that makes higher better.
MONITORED_METRICS = {"loss": ("total", -1), "psnr": ("psnr_y", 1), "ssim": ("ssim_y", 1), "rank1": ("rank1", 1)}
SUMMARY_FORMATS = {"total": "loss {:.4f}", "psnr_y": "PSNR {:.2f}", "ssim_y": "SSIM {:.4f}", "rank1": "rank-1 {:.1f}"}
MAX_LOSS_FACE_COUNT = 256
LOSS_BATCH_SIZE = 32
GRID_FACE_COUNT = 8


@dataclass
class Selection:
    """The state of checkpoint selection. `weights` is empty while the current weights are the best."""

    score: float = -math.inf
    step: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)
    validation_count: int = 0


def sample_evenly(count: int, max_count: int) -> list[int]:
    return [index * count // min(count, max_count) for index in range(min(count, max_count))]


class Validation(pl.Callback):
    def __init__(self, reporter: ProgressReporter, faces: FaceSet, validator: Validator, selection: Selection) -> None:
        self.reporter, self.module, self.event_log = reporter, reporter.module, reporter.event_log
        self.faces = faces.select_faces(sample_evenly(len(faces), MAX_LOSS_FACE_COUNT))
        self.validator, self.selection = validator, selection

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        due_count = int(self.module.schedule.progress * self.module.settings.trainer.validation_count + 1e-9)
        if due_count > self.selection.validation_count:
            self.selection.validation_count = due_count
            self.reporter.report_interval()
            self.validate_weights()
            self.reporter.restart_interval()

    def read_batch(self, indices: list[int] | range) -> LossBatch:
        module = self.module
        lr, hr = self.faces.read_pairs(indices, module.step.synthesis.degradation, module.settings.seed, module.device)
        return LossBatch(lr, hr, self.faces.subject_indices[list(indices), None].expand(-1, 2).to(module.device))

    def compute_losses(self, restorer: Restorer) -> dict[str, float]:
        """Return the mean terms under the final weights, so that losses from all parts of the run are comparable."""
        objective, totals = self.module.step.objective, defaultdict[str, float](float)
        for indices in self.faces.iterate_indices(LOSS_BATCH_SIZE):
            batch = self.read_batch(indices)
            for name, term in objective(restorer(batch.lr).clamp(0, 1), batch).items():
                totals[name] += term.item() * len(indices) / len(self.faces)
        return totals

    def log_examples(self, restorer: Restorer, step: int) -> None:
        """Log diagnostics, and a grid whose rows are the input, bicubic, the output and the original."""
        lr, hr, *_ = self.read_batch(sample_evenly(len(self.faces), GRID_FACE_COUNT))
        size = (hr.shape[2], hr.shape[3])
        rows = torch.cat([F.interpolate(lr, size, mode="nearest"), resize_bicubic(lr, size), restorer(lr), hr], 2)
        self.event_log.add_image("validation/input_bicubic_output_original", torch.cat([*rows.clamp(0, 1)], 2), step)
        diagnostics = restorer.get_diagnostics(lr)
        self.event_log.add_scalars({f"model/{name}": value.item() for name, value in diagnostics.items()}, step)

    @torch.no_grad()
    def validate_weights(self) -> None:
        module, selection, step = self.module.eval(), self.selection, self.module.schedule.step
        restorer = module.get_inference_restorer()
        results = self.compute_losses(restorer) | self.validator(lambda lr: restorer(lr).clamp(0, 1))
        scalars = {name: value for name, value in results.items() if isinstance(value, float)}
        self.log_examples(restorer, step)
        module.train()
        self.event_log.add_scalars({f"validation/{name}": value for name, value in scalars.items()}, step)
        with tqdm.external_write_mode():
            summary = ", ".join(text.format(scalars[name]) for name, text in SUMMARY_FORMATS.items() if name in scalars)
            logger.info("Step %d (%.0f%%), validation: %s", step, 100 * module.schedule.progress, summary)
        if module.settings.monitor == "last":
            score = float(step)
        else:
            name, sign = MONITORED_METRICS[module.settings.monitor]
            score = sign * scalars.get(name, math.nan)
        if score >= selection.score or not selection.weights:
            selection.score, selection.step, selection.weights = score, step, copy_to_cpu(restorer.state_dict())
