"""A whole training run: prepare, fit, train, export and score."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch

from fsr.errors import InputError
from fsr.evaluation.fitting import fit_restorer
from fsr.evaluation.training_scores import create_validator, format_results_table, score_trained_model, write_metrics
from fsr.export.exporter import export_model
from fsr.io.output_directory import create_output_directory
from fsr.models.restoration_model import RestorationModel
from fsr.training.checkpoint import Checkpoint, Checkpointing, read_checkpoint, write_checkpoint
from fsr.training.clock import RunClock
from fsr.training.components import create_components
from fsr.training.event_log import EventLog
from fsr.training.lightning_module import RestorationModule
from fsr.training.progress import ProgressReporter
from fsr.training.run_directory import RunDirectory
from fsr.training.schedule import Schedule, choose_default_schedule
from fsr.training.settings import TrainingSettings, parse_settings
from fsr.training.trainer import create_trainer
from fsr.training.validation import Selection, Validation

logger = logging.getLogger(__name__)


class RunResult(NamedTuple):
    directory: Path | None  # None on every rank but the first.
    signal_number: int  # 0 unless the run was interrupted.


class TrainingRun:
    """One rank's part of a run. Only rank 0 writes, and on a new run only rank 0 knows `directory`."""

    def __init__(self, settings: TrainingSettings, trainer: pl.Trainer, directory: RunDirectory | None) -> None:
        self.settings, self.trainer, self.directory = settings, trainer, directory
        self.device = trainer.strategy.root_device
        has_checkpoint = directory and directory.checkpoint_path.exists()
        self.checkpoint = read_checkpoint(directory.checkpoint_path) if directory and has_checkpoint else None
        self.components = create_components(settings, self.device, self.checkpoint)
        dataset, metadata = self.components.dataset, self.components.metadata
        if directory:
            directory.pin_faces(dataset, may_write=trainer.is_global_zero)
        self.faces = dataset.get_split("train")
        metadata.training_image_hashes |= {record.content_hash for record in self.faces.records}
        self.schedule, self.selection = self.create_schedule(), Selection()
        if self.checkpoint:
            self.selection = self.checkpoint.selection
            self.schedule = replace(
                self.checkpoint.schedule, max_steps=self.schedule.max_steps, max_seconds=self.schedule.max_seconds
            )
            self.selection.validation_count = int(self.schedule.progress * settings.trainer.validation_count + 1e-9)
        for module in (self.components.step, *self.components.recognizers):
            module.to(self.device)
        if trainer.is_global_zero and self.needs_steps():
            self.validator = create_validator(
                dataset,
                self.components.degradation,
                self.components.recognizers[0],
                seed=settings.seed,
                device=self.device,
                training_image_hashes=metadata.training_image_hashes,
            )

    def create_schedule(self) -> Schedule:
        limits = self.settings.trainer
        if limits.max_steps is None and limits.max_time is None:
            global_batch_size = self.settings.batch_size * limits.world_size
            return choose_default_schedule(self.settings.data.name, len(self.faces), global_batch_size)
        return Schedule(limits.max_steps, limits.max_seconds)

    def needs_steps(self) -> bool:
        return self.components.is_trainable and self.schedule.progress < 1

    def initialize_weights(self) -> None:
        """Run the restorer's closed-form `fit`, and save the first checkpoint."""
        assert self.directory
        components, settings = self.components, self.settings
        restorer = components.step.restorer
        if not settings.initial_weights or not components.is_trainable or restorer.stores_training_faces:
            fit_restorer(restorer, self.faces, components.degradation, seed=settings.seed, device=self.device)
        checkpoint = Checkpoint(restorer.state_dict(), components.metadata, self.schedule, self.selection)
        write_checkpoint(self.directory.checkpoint_path, checkpoint)

    def optimize_weights(self) -> int:
        """Train until the schedule ends. Return the number of the signal that interrupted it, or 0."""
        components = self.components
        module = RestorationModule(components.step, self.faces, self.schedule, self.settings)
        module.resumed_state = self.checkpoint.module_state if self.checkpoint else None
        clock = RunClock(module)
        self.trainer.callbacks = [clock]  # type: ignore[attr-defined]
        if self.trainer.is_global_zero and self.directory:
            reporter = ProgressReporter(module, EventLog(self.directory.path, self.schedule.step + 1))
            validation = Validation(
                reporter, components.dataset.get_split("validation"), self.validator, self.selection
            )
            saving = Checkpointing(reporter, self.directory.checkpoint_path, components.metadata, self.selection)
            self.trainer.callbacks += [reporter, validation, saving]  # type: ignore[attr-defined]
        logger.info(
            "Training %s on %s: %s faces, %s%s.",
            *(self.settings.model["name"], self.device, f"{len(self.faces):,}", self.schedule.describe_limits()),
            f", from step {self.schedule.step:,}" if self.schedule.step else "",
        )
        self.trainer.fit(module)
        return clock.signal_number if self.schedule.progress < 1 else 0

    def write_results(self) -> None:
        assert self.directory
        components, restorer = self.components, self.components.step.restorer
        if self.selection.weights:
            restorer.load_state_dict(self.selection.weights)
            logger.info("Selected step %d by monitor=%s.", self.selection.step, self.settings.monitor)
        model = RestorationModel(restorer, components.metadata).eval()
        model_path, torchscript_path, metrics_path = self.directory.result_paths
        model.save_file(model_path)
        for module in (components.step, *components.recognizers):
            module.to(self.device)  # Lightning ends by moving the module to the CPU.
        metrics = score_trained_model(
            model,
            components.dataset,
            components.degradation,
            components.recognizers,
            seed=self.settings.seed,
            device=self.device,
        )
        metrics["training"] = {
            "step_count": self.schedule.step,
            "selected_step": self.selection.step,
            "seconds": self.schedule.elapsed_seconds,
            "compile_seconds": self.schedule.compile_seconds,
            "image_count": len(self.faces),
            "skipped_image_counts": dict(components.dataset.skipped_counts),
        }
        write_metrics(metrics_path, metrics)
        logger.info("\n%s\n", format_results_table(metrics))
        if ".pt" in restorer.export_formats:
            export_model(model, torchscript_path)
        if restorer.stores_training_faces:
            logger.info("This model's files hold patches of the training faces. Treat them as biometric data.")
        for path in (*self.directory.result_paths, self.directory.config_path, self.directory.checkpoint_path):
            if path.exists():
                logger.info("Wrote %s", path)


def run_training(config: dict[str, Any]) -> RunResult:
    """Start or resume the run that `config`, the resolved content of conf/train.yaml, describes."""
    settings = parse_settings(config)
    trainer = create_trainer(settings.trainer, settings.device)
    directory = RunDirectory(settings.resume_from.expanduser()) if settings.resume_from else None
    with ExitStack() as stack:
        if trainer.is_global_zero:
            directory = directory or RunDirectory(create_output_directory(settings.output_directory, "train"))
            stack.enter_context(directory.lock_exclusively())
            if not settings.resume_from:
                directory.write_config(config)
            logger.info("Output directory: %s", directory.path)
        else:
            logging.getLogger("fsr").setLevel(logging.WARNING)
        try:
            run = TrainingRun(settings, trainer, directory)
            if trainer.is_global_zero and not run.checkpoint:
                run.initialize_weights()
        except InputError:
            if directory and not settings.resume_from:
                directory.remove_unstarted_run()
            raise
        if trainer.is_global_zero and directory:
            directory.write_config(config)  # A resume may have changed a limit.
        try:
            signal_number = run.optimize_weights() if run.needs_steps() else 0
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                raise InputError(f"Out of memory on {run.device}. Lower batch_size={settings.batch_size}.") from error
            raise
        if not (trainer.is_global_zero and directory):
            return RunResult(None, 0)
        if not signal_number:
            run.write_results()
        return RunResult(directory.path, signal_number)
