"""Train the network behind `quality_score`, on LFW's training subjects.

    python scripts/train_quality_model.py LFW_DIRECTORY [--edgeface FILE] [--device cuda] [-o FILE]

A degraded face's label is its mean EdgeFace-XS cosine similarity to the other clean images of its subject.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Generator, Tensor

from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.data.settings import DataSettings
from fsr.degradation.augmentation import sample_similarity
from fsr.degradation.blind import BlindDegradation
from fsr.degradation.distortions import DISTORTIONS, LEVEL_COUNT, distort_faces
from fsr.degradation.occlusion import OcclusionDegradation
from fsr.degradation.sampling import sample_uniform
from fsr.devices import resolve_device
from fsr.io.atomic_write import write_file
from fsr.ops.color import compute_luma, convert_to_float, convert_to_uint8
from fsr.ops.warp import build_similarity, warp_affine
from fsr.quality.score import WEIGHTS_PATH, QualityNetwork
from fsr.recognition.base import Recognizer
from fsr.recognition.registry import create_recognizer

IMAGE_SIZE = (128, 128)
BATCH_SIZE = 64
MAX_IMAGES_PER_SUBJECT = 8
# How often each stage degrades a group of faces. A second stage follows with SECOND_STAGE_PROBABILITY.
STAGE_WEIGHTS = {"clean": 1.5, "camera": 3.0, "occlusion": 1.0, "misalignment": 0.7} | dict.fromkeys(DISTORTIONS, 1.0)
GREY_PROBABILITY = 0.1
SECOND_STAGE_PROBABILITY = 0.25
GROUP_SIZE = 8


class RandomDegrader:
    def __init__(self, device: torch.device) -> None:
        self.generator = Generator(device).manual_seed(0)
        self.degradations = {
            "camera": BlindDegradation(scale=1, image_size=IMAGE_SIZE, max_scale=12).to(device),
            "occlusion": OcclusionDegradation(scale=1, image_size=IMAGE_SIZE, min_area=0.03).to(device),
        }

    def apply_stage(self, faces: Tensor, name: str) -> Tensor:
        if name in DISTORTIONS:
            levels = sample_uniform(len(faces), self.generator, 0.7, LEVEL_COUNT + 0.7).clamp(1, LEVEL_COUNT)
            return distort_faces(faces, name, levels, self.generator)
        if name == "misalignment":
            step, angle, x, y = sample_similarity(len(faces), self.generator, 7, IMAGE_SIZE).T
            matrices = build_similarity(step, angle, torch.stack([x, y], 1), IMAGE_SIZE, IMAGE_SIZE)
            return warp_affine(faces, matrices, IMAGE_SIZE).clamp(0, 1)
        if degradation := self.degradations.get(name):
            return degradation(faces, degradation.sample_parameters(len(faces), self.generator)).clamp(0, 1)
        return faces

    def degrade_faces(self, faces: Tensor) -> Tensor:
        stage_count = 1 + int(torch.rand(()) < SECOND_STAGE_PROBABILITY)
        for index in torch.multinomial(torch.tensor(list(STAGE_WEIGHTS.values())), stage_count).tolist():
            faces = self.apply_stage(faces, list(STAGE_WEIGHTS)[index])
        return compute_luma(faces).expand_as(faces) if torch.rand(()) < GREY_PROBABILITY else faces


def select_mated_faces(faces: FaceSet) -> FaceSet:
    subjects = [(faces.subject_indices == index).nonzero()[:, 0].tolist() for index in faces.subject_indices.unique()]
    return faces.select_faces(i for indices in subjects if len(indices) > 1 for i in indices[:MAX_IMAGES_PER_SUBJECT])


@torch.no_grad()
def label_samples(faces: FaceSet, teacher: Recognizer, sample_count: int, device: torch.device) -> list[Tensor]:
    """Return uint8 crops of degraded faces, and their genuine scores."""
    embeddings = torch.cat([teacher(faces.read_faces(indices, device)) for indices in faces.iterate_indices(32)])
    is_mated = (faces.subject_indices[:, None] == faces.subject_indices).float().fill_diagonal_(0).to(device)
    mated_means = F.normalize(is_mated, p=1) @ embeddings
    degrader, crops, labels = RandomDegrader(device), [], []
    for indices in (torch.randperm(sample_count) % len(faces)).split(4 * GROUP_SIZE):
        groups = faces.read_faces(indices.tolist(), device).split(GROUP_SIZE)
        degraded = torch.cat([degrader.degrade_faces(group) for group in groups])
        crops.append(convert_to_uint8(teacher.crop_faces(degraded)).contiguous(memory_format=torch.channels_last))
        labels.append((teacher(degraded) * mated_means[indices]).sum(1))
    return [torch.cat(crops), torch.cat(labels)]


def train_network(crops: Tensor, labels: Tensor, epoch_count: int) -> QualityNetwork:
    network = QualityNetwork().to(crops.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    step_count = epoch_count * -(-len(crops) // BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=step_count, pct_start=0.1)
    for epoch in range(epoch_count):
        losses = []
        for indices in torch.randperm(len(crops)).split(BATCH_SIZE):
            batch = crops[indices]
            # A small shift keeps the network from relying on the phase of the JPEG grid.
            batch = batch.roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
            batch = batch.flip(3) if torch.rand(()) < 0.5 else batch
            loss = F.mse_loss(network(convert_to_float(batch)), labels[indices])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        print(f"epoch {epoch + 1}: RMS error {torch.stack(losses).mean().sqrt():.4f}", flush=True)
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("--edgeface", type=Path, help="edgeface_xs_q.pt (default: the weights directory's)")
    parser.add_argument("--sample-count", type=int, default=16_000)
    parser.add_argument("--epoch-count", type=int, default=8)
    parser.add_argument("--device", default="auto")
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS_PATH)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    device = resolve_device(arguments.device)
    settings = DataSettings(name="lfw", root=arguments.lfw_directory, validation_fraction=0.15)
    dataset = FaceDataset(settings, image_size=IMAGE_SIZE, scale=1, device=device)
    teacher = create_recognizer({"name": "edgeface", "path": arguments.edgeface}, dataset.reference_landmarks)
    faces = select_mated_faces(dataset.get_split("train"))
    print(f"Labelling {arguments.sample_count} degraded copies of {len(faces)} faces.", flush=True)
    crops, labels = label_samples(faces, teacher.to(device), arguments.sample_count, device)
    weights = train_network(crops, labels, arguments.epoch_count).state_dict()
    weights = {name: tensor.cpu().half().contiguous() for name, tensor in weights.items()}
    write_file(arguments.output, save(weights, {"terms": f"{teacher.terms}; LFW: research use only"}))


if __name__ == "__main__":
    main()
