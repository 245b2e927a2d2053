"""Distill EdgeFace-XS into the `compact` recognizer.

    python scripts/distill_recognizer.py TRAINING_SET -o compact.safetensors [--edgeface FILE]

The student matches the teacher's embedding of an augmented face. Blending two faces makes new subjects. A share of the
student's inputs is degraded, and none of the teacher's, so the student learns to recognize blurred faces.
The output is also written during the run, so `--initial-weights` can continue an interrupted one.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from assemble_training_set import load_dataset
from torch import Tensor

from fsr.degradation.augmentation import Augmentation
from fsr.degradation.blind import BlindDegradation
from fsr.devices import has_fast_bfloat16, resolve_device
from fsr.io.atomic_write import write_file
from fsr.losses.identity import compute_unit_distance, sample_crop_jitter
from fsr.ops.color import convert_to_float
from fsr.recognition.compact import CompactNetwork
from fsr.recognition.registry import create_recognizer
from fsr.training.batches import BatchStream
from fsr.training.cuda_graph import CudaGraphFunction
from fsr.training.optimizer import MuonAdamW
from fsr.training.schedule import Schedule

IMAGE_SIZE = (128, 128)
WEIGHT_DECAY = 0.05
DEGRADED_SHARE = 0.15
CHECKPOINT_INTERVAL = 200  # In steps.


def write_weights(network: CompactNetwork, path: Path) -> None:
    weights = {
        name: (value.half() if value.is_floating_point() else value).cpu().contiguous()
        for name, value in network.state_dict().items()
    }
    write_file(path, safetensors.torch.save(weights))


def distill_recognizer(arguments: argparse.Namespace) -> None:
    device, batch_size = resolve_device(), arguments.batch_size
    degraded_count = math.ceil(DEGRADED_SHARE * batch_size)
    dataset = load_dataset("data=pretraining", f"data.root={arguments.training_set}")
    teacher = create_recognizer({"name": "edgeface", "path": arguments.edgeface}, dataset.reference_landmarks).to(
        device
    )
    student = CompactNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if arguments.initial_weights:
        student.load_state_dict(safetensors.torch.load_file(arguments.initial_weights))
    augmentation = Augmentation(image_size=IMAGE_SIZE, blend_probability=0.2)
    degradation = BlindDegradation(scale=1, image_size=IMAGE_SIZE, min_scale=3, clean_probability=0.6).to(device)
    optimizer = MuonAdamW(student, use_muon=True, weight_decay=WEIGHT_DECAY)
    optimize: Callable[[Any], Any] = partial(torch.compile, dynamic=False) if arguments.compile else lambda stage: stage
    mix_faces, run_teacher, run_student = map(optimize, (augmentation.mix_faces, teacher.extract_features, student))

    def take_step(inputs: dict[str, Tensor]) -> Tensor:
        faces = mix_faces(convert_to_float(dataset.layout.get_faces(inputs["rows"]).contiguous()), inputs)
        degraded = torch.cat([degradation(faces[:degraded_count], inputs).clamp(0, 1), faces[degraded_count:]])
        student_crops, teacher_crops = (
            teacher.crop_faces(images, inputs["crop_jitter"]).contiguous(memory_format=torch.channels_last)
            for images in (degraded, faces)
        )
        with torch.autocast(device.type, torch.bfloat16, has_fast_bfloat16(device), cache_enabled=False):
            loss = compute_unit_distance(run_student(student_crops)[-1], run_teacher(teacher_crops)[-1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step_function = CudaGraphFunction(take_step) if device.type == "cuda" else take_step
    schedule = Schedule(arguments.steps, arguments.max_seconds)
    generator, start_time = torch.Generator(device), time.monotonic()
    for batch in BatchStream(dataset.get_split("train"), device, batch_size=batch_size, seed=0):
        optimizer.learning_rate.fill_(arguments.learning_rate * schedule.learning_rate_factor)
        batch |= augmentation.sample_parameters(batch_size, generator)
        batch["crop_jitter"] = sample_crop_jitter(batch_size, generator)
        loss = step_function(batch | degradation.sample_parameters(degraded_count, generator))
        schedule.step += 1
        schedule.elapsed_seconds = time.monotonic() - start_time
        if schedule.step % CHECKPOINT_INTERVAL == 1 or schedule.progress >= 1:
            print(f"Step {schedule.step}, {schedule.elapsed_seconds:.0f} s: distance {loss.item():.4f}", flush=True)
            write_weights(student, arguments.output)
        if schedule.progress >= 1:
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("training_set", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--edgeface", type=Path)
    parser.add_argument("--initial-weights", type=Path, help="a compact recognizer to continue")
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--max-seconds", type=float, help="a time limit, which the learning rate follows too")
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists, and an unfinished run would replace it. Choose another --output.")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    distill_recognizer(arguments)


if __name__ == "__main__":
    main()
