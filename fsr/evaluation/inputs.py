"""The low-resolution inputs of a set of faces, computed once and shared by every model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.data.layout import FaceLayout
from fsr.degradation.base import Degradation
from fsr.errors import InputError
from fsr.evaluation.candidates import Candidate
from fsr.evaluation.protocols import Protocol, open_directory
from fsr.ops.color import convert_to_float, convert_to_uint8, quantize_images

DEGRADATION_BATCH_SIZE = 64


@dataclass(frozen=True)
class Inputs:
    faces: FaceSet
    degradation: Degradation
    seed: int
    device: torch.device
    # Real probes, aligned straight to the input size. `faces` holds them aligned straight to the output size.
    real_faces: FaceSet | None = None

    @cached_property
    def degraded_faces(self) -> Tensor:
        """(N, 3, h, w) uint8, on the CPU."""
        batches = self.faces.iterate_indices(DEGRADATION_BATCH_SIZE)
        pairs = (self.faces.read_pairs(indices, self.degradation, self.seed, self.device) for indices in batches)
        return torch.cat([convert_to_uint8(lr).cpu() for lr, _ in pairs])

    def read_inputs(self, indices: Sequence[int], takes_any_size: bool = False) -> Tensor:
        """A real probe keeps all of its resolution for a model that `takes_any_size`."""
        if self.real_faces is None:
            return convert_to_float(self.degraded_faces[list(indices)].to(self.device))
        return (self.faces if takes_any_size else self.real_faces).read_faces(indices, self.device)

    def read_outputs(self, indices: Sequence[int], name: str, candidate: Candidate | None) -> Tensor:
        """Return the 8-bit-valued (B, 3, H, W) outputs of `candidate`, or with None the originals."""
        if candidate is None:
            return self.faces.read_faces(indices, self.device)
        lr = self.read_inputs(indices, candidate.takes_any_size)
        sr = candidate.restore_faces(lr, [self.faces.records[index].name for index in indices])
        if not sr.isfinite().all():
            raise InputError(f"The model {name} returns values that are not finite. Check its weights.")
        return quantize_images(sr.float())


def create_probe_inputs(
    dataset: FaceDataset, protocol: Protocol, degradation: Degradation, seed: int, device: torch.device
) -> Inputs:
    real_faces = None
    if protocol.probe_directory:
        layout = FaceLayout(degradation.input_size)
        real_faces = open_directory(
            dataset, protocol.probe_directory, layout, needs_subjects=True
        ).prepare_faces_of_any_size()
        record_of_name = {record.name: record for record in real_faces.records}
        real_faces = replace(real_faces, records=[record_of_name[record.name] for record in protocol.probes.records])
    return Inputs(protocol.probes, degradation, seed, device, real_faces)
