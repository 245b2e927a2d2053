"""Fitting restorers and recognizers in closed form, on training subjects."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.degradation.base import Degradation
from fsr.models.base import ExampleBatch, Restorer
from fsr.recognition.base import Recognizer

Batch = TypeVar("Batch")
FIT_BATCH_SIZE = 64


@dataclass(frozen=True)
class ShuffledBatches(Generic[Batch]):
    """Reads batches lazily, in the same seeded order at each iteration."""

    face_count: int
    seed: int
    read_batch: Callable[[list[int]], Batch]

    def __iter__(self) -> Iterator[Batch]:
        order = torch.randperm(self.face_count, generator=torch.Generator().manual_seed(self.seed))
        return (self.read_batch(indices.tolist()) for indices in order.split(FIT_BATCH_SIZE))


@torch.no_grad()
def fit_restorer(
    restorer: Restorer, train_faces: FaceSet, degradation: Degradation, *, seed: int, device: torch.device
) -> None:
    def read_batch(indices: list[int]) -> ExampleBatch:
        lr, hr = train_faces.read_pairs(indices, degradation, seed, device)
        return ExampleBatch(lr, hr, train_faces.subject_indices[indices].to(device))

    restorer.fit(ShuffledBatches(len(train_faces), seed, read_batch))


@torch.no_grad()
def fit_recognizers(
    recognizers: Iterable[Recognizer], dataset: FaceDataset, *, seed: int, device: torch.device
) -> frozenset[str]:
    """Fit the recognizers that override `fit`. Return the content hashes of the images that they saw."""
    if not (unfitted := [recognizer for recognizer in recognizers if recognizer.needs_fitting]):
        return frozenset()
    faces = dataset.get_split("train")

    def read_batch(indices: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        return faces.read_faces(indices, device), faces.subject_indices[indices].to(device)

    with torch.autocast(device.type, enabled=False):
        for recognizer in unfitted:
            recognizer.fit(ShuffledBatches(len(faces), seed, read_batch))
    return frozenset(record.content_hash for record in faces.records)
