"""Configuring Lightning's Trainer."""

import logging
import warnings

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import environments
from pytorch_lightning.strategies import DDPStrategy

from fsr.devices import resolve_device
from fsr.errors import InputError
from fsr.training.settings import TrainerSettings

IRRELEVANT_WARNINGS = (
    r".*module\(s\) in eval mode",  # The recognizers are frozen.
    r".*LeafSpec",
    r"`broadcast_buffers` is deprecated",  # torch 2.11 lacks its replacement.
    r".*GPU available but not used",
    r".*The `srun` command is available",
)


def choose_environment(world_size: int) -> environments.ClusterEnvironment:
    if environments.TorchElasticEnvironment.detect():
        return environments.TorchElasticEnvironment()
    if world_size > 1 and environments.SLURMEnvironment.detect():
        return environments.SLURMEnvironment(auto_requeue=False)
    return environments.LightningEnvironment()


def create_trainer(settings: TrainerSettings, device_name: str) -> pl.Trainer:
    """Return a Trainer that runs one endless epoch. The callbacks stop it, validate and save."""
    for name in ("pytorch_lightning", "lightning_fabric", "lightning"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in IRRELEVANT_WARNINGS:
        warnings.filterwarnings("ignore", message)
    device = resolve_device(device_name)
    devices: int | list[int] = settings.devices
    if device.type != "cpu":
        first_index, count = device.index or 0, torch.cuda.device_count() if device.type == "cuda" else 1
        if first_index + settings.devices > count:
            raise InputError(f"trainer.devices={settings.devices} exceeds the {count - first_index} here. Lower it.")
        devices = list(range(first_index, first_index + settings.devices))
    try:
        return pl.Trainer(
            accelerator=device.type,
            devices=devices,
            num_nodes=settings.num_nodes,
            strategy=DDPStrategy(broadcast_buffers=False) if settings.world_size > 1 else "auto",
            plugins=[choose_environment(settings.world_size)],
            max_epochs=1,
            benchmark=True,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
    except (ValueError, RuntimeError) as error:  # The launcher's process count differs from the settings.
        raise InputError(str(error)) from error
