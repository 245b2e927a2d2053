"""From a batch of cached rows to loss terms: augment, degrade, restore, compare."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor, nn

from fsr.data.layout import FaceLayout
from fsr.degradation.augmentation import Augmentation
from fsr.degradation.base import Degradation
from fsr.degradation.sampling import Parameters
from fsr.losses.base import LossBatch
from fsr.losses.identity import sample_crop_jitter
from fsr.losses.objective import Objective
from fsr.models.base import Restorer
from fsr.ops.color import convert_to_float

# The blur's FFT is meant to run as library kernels, and degradations and SSIM are meant to run in full float32.
COMPILER_WARNINGS = ("Torchinductor does not support code generation for complex", "TensorFloat32 tensor cores")


class BatchSynthesis(nn.Module):
    """Turns rows into augmented and degraded pairs. Real pairs are neither warped nor degraded."""

    def __init__(self, layout: FaceLayout, augmentation: Augmentation, degradation: Degradation) -> None:
        super().__init__()
        self.layout, self.augmentation, self.degradation = layout, augmentation, degradation

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        augmentation = self.augmentation.sample_parameters(batch_size, generator)
        degradation = self.degradation.sample_parameters(batch_size, generator)
        return augmentation | degradation | {"crop_jitter": sample_crop_jitter(batch_size, generator)}

    def forward(self, inputs: dict[str, Tensor]) -> LossBatch:
        """`inputs` holds a `BatchStream` batch and the result of `sample_parameters`."""
        rows, layout = inputs["rows"], self.layout
        if layout.low_resolution_size:
            pair = (layout.get_low_resolution_faces(rows), layout.get_faces(rows))
            lr, hr = (self.augmentation.mix_faces(convert_to_float(faces.contiguous()), inputs) for faces in pair)
        else:
            hr = self.augmentation(convert_to_float(layout.get_canvases(rows).contiguous()), inputs)
            lr = self.degradation(hr, inputs)
        subject_indices = self.augmentation.get_blended_subjects(inputs["subject_indices"], inputs)
        return LossBatch(lr.contiguous(memory_format=torch.channels_last), hr, subject_indices, inputs["crop_jitter"])


class TrainingStep(nn.Module):
    """`forward` is static in shape and never waits for the host."""

    def __init__(self, synthesis: BatchSynthesis, restorer: Restorer, objective: Objective, use_bfloat16: bool) -> None:
        super().__init__()
        self.synthesis, self.restorer, self.objective = synthesis, restorer, objective
        self.use_bfloat16 = use_bfloat16
        self.set_compiler(lambda function: function)

    def set_compiler(self, compile_function: Callable[[Any], Any]) -> None:
        """Wrap the stages separately, so that starting the identity terms compiles only the objective again."""
        for message in COMPILER_WARNINGS:
            warnings.filterwarnings("ignore", message)
        stages = (self.synthesis.forward, self.restorer.restore_for_training, self.objective.forward)
        self.stages = [compile_function(stage) for stage in stages]

    def forward(self, inputs: dict[str, Tensor], use_identity: bool) -> dict[str, Tensor]:
        synthesize_batch, restore_faces, compute_terms = self.stages
        batch = synthesize_batch(inputs)
        with torch.autocast(batch.hr.device.type, torch.bfloat16, self.use_bfloat16, cache_enabled=False):
            return compute_terms(restore_faces(batch.lr, batch.subject_indices).float(), batch, use_identity)
