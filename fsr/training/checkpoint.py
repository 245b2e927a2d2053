"""last.ckpt: tensors and plain values only, written atomically."""

import io
import pickle
import time
from dataclasses import dataclass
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
    weights: dict[str, Tensor]  # The restorer's.
    metadata: ModelMetadata
    schedule: Schedule
    selection: Selection
    module_state: dict[str, Any] | None = None  # None before the first step.


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    metadata = checkpoint.metadata
    content = {
        "format_version": FORMAT_VERSION,
        "state_dict": dict(checkpoint.weights),
        "metadata": metadata.model_dump(),
        "training_image_hashes": " ".join(metadata.training_image_hashes),  # One string unpickles quickly.
        "schedule": vars(checkpoint.schedule),
        "selection": vars(checkpoint.selection),
        "module_state": checkpoint.module_state,
    }
    buffer = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError.
    torch.save(content, buffer)
    write_file(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        content = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
        check_format_version(content.get("format_version"), path)
        metadata = ModelMetadata(**content["metadata"], training_image_hashes=content["training_image_hashes"].split())
        schedule, selection = Schedule(**content["schedule"]), Selection(**content["selection"])
        return Checkpoint(content["state_dict"], metadata, schedule, selection, content["module_state"])
    except InputError:
        raise
    except (
        RuntimeError,
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise InputError(f"{path} is truncated or is not an fsr checkpoint. Restore it from a backup.") from error


class Checkpointing(pl.Callback):
    """Saves every `trainer.checkpoint_seconds`, or less often if that costs over 2% of the time, and at the end."""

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
            write_checkpoint(
                self.path, Checkpoint(weights, self.metadata, module.schedule, self.selection, module.get_state())
            )
            end_time = time.monotonic()
            self.due_time = end_time + max(self.interval_seconds, (end_time - start_time) / MAX_TIME_SHARE)
