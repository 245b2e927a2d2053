"""The callback that reports training progress, and detects a diverged loss."""

import math
import time
from collections import defaultdict
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from tqdm import tqdm

from fsr.errors import InputError
from fsr.training.event_log import EventLog
from fsr.training.lightning_module import RestorationModule

REPORT_SECONDS = 2


class ProgressReporter(pl.Callback):
    """Loss terms stay on the device between reports, so that a step never waits for the host."""

    def __init__(self, module: RestorationModule, event_log: EventLog) -> None:
        self.module, self.event_log = module, event_log
        self.pending: list[tuple[list[str], Tensor]] = []

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        bar_format = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self.bar = tqdm(
            total=1, initial=self.module.schedule.progress, bar_format=bar_format, disable=None, leave=False
        )
        self.restart_interval()

    def restart_interval(self) -> None:
        self.interval_start, self.module.batches.wait_seconds = time.perf_counter(), 0

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *args: Any) -> None:  # type: ignore[override]
        self.pending.append((outputs["term_names"], outputs["term_values"]))
        if time.perf_counter() - self.interval_start >= REPORT_SECONDS or trainer.should_stop:
            self.report_interval()

    def report_interval(self) -> None:
        """Log the steps since the last report. Raise if a term in them was not finite."""
        if not self.pending:
            return
        module, step = self.module, self.module.schedule.step
        values, history = iter(torch.cat([values for _, values in self.pending]).tolist()), defaultdict(list)
        for step_number, (names, _) in enumerate(self.pending, step - len(self.pending) + 1):
            for name, value in zip(names, values, strict=False):
                if not math.isfinite(value):
                    raise create_divergence_error(f"The {name} loss is {value} at step {step_number}", module)
                history[name].append(value)
        seconds = time.perf_counter() - self.interval_start
        image_rate = len(self.pending) * module.settings.batch_size * module.trainer.world_size / seconds
        scalars = {f"train/{name}": sum(values) / len(values) for name, values in history.items()}
        scalars["train/learning_rate"] = module.optimizer.learning_rate.item()
        scalars["speed/images_per_second"] = image_rate
        scalars["speed/data_wait_share"] = module.batches.wait_seconds / seconds
        self.event_log.add_scalars(scalars, step)
        self.bar.set_postfix_str(f"step {step}, loss {scalars['train/total']:.4f}, {image_rate:.0f} images/s", False)
        self.bar.n = module.schedule.progress
        self.bar.refresh()
        self.pending.clear()
        self.restart_interval()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.bar.close()


def create_divergence_error(symptom: str, module: RestorationModule) -> InputError:
    learning_rate = module.settings.optimizer.learning_rate
    return InputError(
        f"{symptom}. Lower optimizer.learning_rate={learning_rate:g}. last.ckpt keeps the last good state."
    )
