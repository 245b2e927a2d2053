"""A list of cached faces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fsr.data.layout import FaceLayout
from fsr.degradation.base import Degradation
from fsr.ops.color import convert_to_float


class FaceRecord(NamedTuple):
    name: str  # The path relative to the data's root.
    subject: str  # Without identities, the same as `name`.
    content_hash: str
    is_grey: bool
    shard: Tensor
    row_index: int


@dataclass(frozen=True)
class FaceSet:
    records: list[FaceRecord]
    layout: FaceLayout
    has_identities: bool

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def subject_indices(self) -> Tensor:
        """(N,) int64, numbered by first appearance."""
        indices: dict[str, int] = {}
        return torch.tensor(
            [indices.setdefault(record.subject, len(indices)) for record in self.records], dtype=torch.int64
        )

    @cached_property
    def is_grey(self) -> bool:
        return all(record.is_grey for record in self.records)

    def select_faces(self, indices: Iterable[int]) -> Self:
        return replace(self, records=[self.records[index] for index in indices])

    def exclude_seen_subjects(self, training_image_hashes: frozenset[str]) -> tuple[Self, int]:
        """Drop each subject that has an image in `training_image_hashes`. Also return their count."""
        seen = {record.subject for record in self.records if record.content_hash in training_image_hashes}
        return replace(self, records=[record for record in self.records if record.subject not in seen]), len(seen)

    def iterate_indices(self, batch_size: int) -> Iterator[range]:
        return (range(start, min(start + batch_size, len(self))) for start in range(0, len(self), batch_size))

    def read_rows(self, indices: Sequence[int], out: Tensor | None = None) -> Tensor:
        """Return (B, row_length) uint8 rows on the CPU, which `layout` interprets."""
        records = [self.records[index] for index in indices]
        return torch.stack([record.shard[record.row_index] for record in records], out=out)

    def read_faces(self, indices: Sequence[int], device: torch.device) -> Tensor:
        """Return (B, 3, H, W) faces in [0, 1]."""
        return convert_to_float(self.layout.get_faces(self.read_rows(indices).to(device)).contiguous())

    def read_pairs(
        self, indices: Sequence[int], degradation: Degradation, seed: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Return `lr` and `hr` in [0, 1]. `lr` is the real partner, or is fixed by `seed` and the image's content."""
        hr = self.read_faces(indices, device)
        if self.layout.low_resolution_size:
            lr = self.layout.get_low_resolution_faces(self.read_rows(indices).to(device))
            return convert_to_float(lr.contiguous()), hr
        return degradation.degrade_fixed(hr, [self.records[index].content_hash for index in indices], seed), hr
