"""The one LightningModule, which trains every restorer."""

import copy
import logging
import time
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from fsr.data.face_set import FaceSet
from fsr.degradation.sampling import derive_seed
from fsr.models.base import Restorer
from fsr.training.batches import BatchStream
from fsr.training.cuda_graph import CudaGraphFunction, StepFunction
from fsr.training.optimizer import MuonAdamW
from fsr.training.schedule import Schedule
from fsr.training.settings import TrainingSettings
from fsr.training.step import TrainingStep

logger = logging.getLogger(__name__)

MIN_SECONDS_TO_COMPILE = 240
MIN_STEPS_TO_CAPTURE = 20
GPU_SECONDS_PER_IMAGE, MIN_GPU_SECONDS_PER_STEP = 1e-4, 4e-3  # Rough, to judge whether compiling repays its cost.


class RestorationModule(pl.LightningModule):
    """Optimization is manual, so that one CUDA graph can hold a whole step. `schedule` counts the steps."""

    def __init__(self, step: TrainingStep, faces: FaceSet, schedule: Schedule, settings: TrainingSettings) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.step, self.faces, self.schedule, self.settings = step, faces, schedule, settings
        self.averaged_restorer: Restorer | None = None
        self.resumed_state: dict[str, Any] | None = None
        self.step_function: StepFunction | None = None
        self.use_identity = False
        self.term_names: list[str] = []

    def setup(self, stage: str) -> None:
        restorer = self.step.restorer
        if self.trainer.world_size > 1:  # Only rank 0 has run `fit`, which may also set shapes.
            restorer.load_state_dict(self.trainer.strategy.broadcast(copy_to_cpu(restorer.state_dict())))
        for layer in restorer.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.settings.ema_decay:
            self.averaged_restorer = copy.deepcopy(restorer).requires_grad_(False)

    def configure_optimizers(self) -> MuonAdamW:
        restorer, settings = self.step.restorer, self.settings.optimizer
        self.optimizer = MuonAdamW(
            restorer,
            use_muon=settings.name == "muon",
            weight_decay=settings.weight_decay,
            factors=restorer.learning_rate_factors,
        )
        self.generator, self.averaging_weight = torch.Generator(self.device), torch.ones((), device=self.device)
        if self.resumed_state:
            self.optimizer.load_state_dict(self.resumed_state["optimizer"])
            if self.averaged_restorer:
                self.averaged_restorer.load_state_dict(self.resumed_state["averaged_weights"])
        return self.optimizer

    def train_dataloader(self) -> BatchStream:
        self.batches = BatchStream(
            self.faces,
            self.device,
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
            first_step=self.schedule.step,
            rank=self.global_rank,
            world_size=self.trainer.world_size,
        )
        return self.batches

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def get_state(self) -> dict[str, Any]:
        """Return what `resumed_state` needs. It holds no recognizer."""
        averaged_weights = self.averaged_restorer.state_dict() if self.averaged_restorer else {}
        return {"optimizer": self.optimizer.state_dict(), "averaged_weights": averaged_weights}

    def get_inference_restorer(self) -> Restorer:
        if self.averaged_restorer is None:
            return self.step.restorer
        for averaged, current in zip(self.averaged_restorer.buffers(), self.step.restorer.buffers(), strict=True):
            averaged.copy_(current)
        return self.averaged_restorer

    def should_compile(self) -> bool:
        if self.settings.trainer.compile != "auto":
            return self.settings.trainer.compile
        step_seconds = max(MIN_GPU_SECONDS_PER_STEP, GPU_SECONDS_PER_IMAGE * self.settings.batch_size)
        limits = [self.schedule.max_seconds, self.schedule.max_steps and self.schedule.max_steps * step_seconds]
        remaining_seconds = min(limit for limit in limits if limit is not None) * (1 - self.schedule.progress)
        return self.device.type == "cuda" and remaining_seconds >= MIN_SECONDS_TO_COMPILE

    def compile_step(self) -> float:
        """Compile every remaining phase now, so that the schedule does not stall later. Return the seconds taken."""
        logger.info("Compiling the training step.")
        start_time = time.monotonic()
        inputs = self.add_parameters(next(iter(self.batches)))
        buffers = [buffer.clone() for buffer in self.step.restorer.buffers()]
        self.step.set_compiler(partial(torch.compile, dynamic=False))
        try:
            for use_identity in sorted({self.step.objective.uses_identity(at) for at in (self.schedule.progress, 1)}):
                parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
                torch.autograd.grad(self.step(inputs, use_identity)["total"], parameters, allow_unused=True)
        except torch._dynamo.exc.TorchDynamoException as error:
            logger.info("Training eagerly, since torch.compile failed: %s", str(error).strip().splitlines()[0])
            self.step.set_compiler(lambda function: function)
        for buffer, saved in zip(self.step.restorer.buffers(), buffers, strict=True):
            buffer.copy_(saved)
        return time.monotonic() - start_time

    def add_parameters(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        seed = derive_seed(self.settings.seed, self.schedule.step, self.global_rank)
        torch.default_generator.manual_seed(seed + 1)  # For a restorer's own randomness, such as dropout.
        return batch | self.step.synthesis.sample_parameters(len(batch["rows"]), self.generator.manual_seed(seed))

    def create_step_function(self) -> StepFunction:
        recognizers = list(self.step.objective.identity_loss.recognizers) if self.use_identity else []
        is_capturable = self.step.restorer.supports_cuda_graphs and all(one.is_compilable for one in recognizers)
        is_long = self.schedule.max_steps is None or self.schedule.max_steps >= MIN_STEPS_TO_CAPTURE
        is_single_gpu = self.device.type == "cuda" and self.trainer.world_size == 1
        if self.settings.trainer.cuda_graphs and is_capturable and is_long and is_single_gpu:
            return CudaGraphFunction(self.optimize_weights)
        return self.optimize_weights

    def optimize_weights(self, inputs: dict[str, Tensor]) -> Tensor:
        """Take one step, and return the values of `term_names`."""
        self.optimizer.zero_grad()
        terms = self.step(inputs, self.use_identity)
        self.manual_backward(terms["total"])
        self.optimizer.step()
        if self.averaged_restorer:
            averages = list[Tensor](self.averaged_restorer.parameters())
            differences = torch._foreach_sub([one.detach() for one in self.step.restorer.parameters()], averages)
            torch._foreach_mul_(differences, self.averaging_weight)
            torch._foreach_add_(averages, differences)
        self.term_names = list(terms)
        return torch.stack([term.detach().float() for term in terms.values()])

    def training_step(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        schedule = self.schedule
        use_identity = self.step.objective.uses_identity(schedule.progress)
        if self.step_function is None or use_identity != self.use_identity:
            self.use_identity = use_identity
            self.step_function = self.create_step_function()
        self.optimizer.learning_rate.fill_(self.settings.optimizer.learning_rate * schedule.learning_rate_factor)
        if decay := self.settings.ema_decay:
            self.averaging_weight.fill_(1 - min(decay, (1 + schedule.step) / (10 + schedule.step)))
        values = self.step_function(self.add_parameters(batch))
        schedule.step += 1
        return {"term_names": self.term_names, "term_values": values}


def copy_to_cpu(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}
