"""last.ckpt: tensors and plain values only, written atomically."""

import io
import pickle
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.io.atomic_write import write_file
from fsr.serialization import FORMAT_VERSION, ModelMetadata, check_format_version
from fsr.training.progress import ProgressReporter, create_divergence_error
from fsr.training.schedule import Schedule
from fsr.training.validation import Selection

MAX_TIME_SHARE = 0.02


@dataclass
class Checkpoint:
    state_dict: dict[str, Tensor]  # The restorer's.
    metadata: dict[str, Any]
    schedule: dict[str, Any]
    selection: dict[str, Any]
    module_state: dict[str, Any] | None  # None before the first step.


def write_checkpoint(
    path: Path,
    weights: dict[str, Tensor],
    metadata: ModelMetadata,
    schedule: Schedule,
    selection: Selection,
    module_state: dict[str, Any] | None = None,
) -> None:
    plain_metadata = metadata.model_dump() | {"training_image_hashes": sorted(metadata.training_image_hashes)}
    checkpoint = Checkpoint(dict(weights), plain_metadata, vars(schedule), vars(selection), module_state)
    buffer = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError.
    torch.save({"format_version": FORMAT_VERSION, **vars(checkpoint)}, buffer)
    write_file(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        content = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, ValueError, LookupError) as error:
        raise InputError(f"{path} is truncated or is not an fsr checkpoint. Restore it from a backup.") from error
    check_format_version(content.pop("format_version", None) if isinstance(content, dict) else None, path)
    if content.keys() != {field.name for field in fields(Checkpoint)}:
        raise InputError(f"{path} is not an fsr checkpoint. Restore it from a backup.")
    return Checkpoint(**content)


class Checkpointing(pl.Callback):
    """Saves every `trainer.checkpoint_seconds`, less often where that would cost over 2% of the time, and at the end."""

    def __init__(self, reporter: ProgressReporter, path: Path, metadata: ModelMetadata, selection: Selection) -> None:
        self.reporter, self.module = reporter, reporter.module
        self.path, self.metadata, self.selection = path, metadata, selection
        self.interval_seconds = self.module.settings.trainer.checkpoint_seconds
        self.due_time = time.monotonic() + self.interval_seconds

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.should_stop or time.monotonic() >= self.due_time:
            self.reporter.report_interval()
            start_time, module = time.monotonic(), self.module
            weights = module.step.restorer.state_dict()
            if not torch.stack([tensor.isfinite().all() for tensor in weights.values()]).all():
                raise create_divergence_error(f"The weights are not finite after step {module.schedule.step}", module)
            write_checkpoint(self.path, weights, self.metadata, module.schedule, self.selection, module.get_state())
            self.reporter.writer.flush()
            end_time = time.monotonic()
            self.due_time = end_time + max(self.interval_seconds, (end_time - start_time) / MAX_TIME_SHARE)
