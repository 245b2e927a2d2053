"""The frame of the position-patch methods: each position has its own dictionary of training patches."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.patches import create_grid_pair
from fsr.ops.resize import Size
from fsr.ops.solvers import compute_chunk_size


class PatchDictionary(LumaRestorer):
    """Weights the training patches of each position, and averages the weighted sums where they overlap.

    `patch_size` and `overlap` are in input pixels. The first `atom_count` training faces give one atom a position each.
    """

    export_formats: ClassVar[tuple[str, ...]] = (".pt",)
    stores_training_faces: ClassVar[bool] = True
    lr_atoms: Tensor  # (P, M, d)
    hr_atoms: Tensor  # (P, M, D)

    def __init__(self, *, scale: int | None, image_size: Size, atom_count: int, patch_size: int, overlap: int) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.atom_count = atom_count
        self.lr_grid, self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)
        self.register_buffer("lr_atoms", torch.empty(0))
        self.register_buffer("hr_atoms", torch.empty(0))

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.atom_count)
        self.lr_atoms, self.hr_atoms = self.lr_grid(lr).contiguous(), self.hr_grid(hr).contiguous()

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        """Return the (P, B, M) weights of the atoms for the `queries` of a chunk of positions."""
        raise NotImplementedError

    def restore_patches(self, queries: Tensor) -> Tensor:
        """Map (P, B, ...) to (P, B, D), a chunk of positions at a time."""
        chunk_size = compute_chunk_size(queries, self.lr_atoms.shape[1] * (queries.shape[1] + 16))
        patches = []
        for start in range(0, queries.shape[0], chunk_size):
            lr_atoms, hr_atoms = self.lr_atoms[start : start + chunk_size], self.hr_atoms[start : start + chunk_size]
            patches.append(self.compute_weights(queries[start : start + chunk_size], lr_atoms, hr_atoms) @ hr_atoms)
        return torch.cat(patches)

    def restore_luma(self, luma: Tensor) -> Tensor:
        return self.hr_grid.merge_patches(self.restore_patches(self.lr_grid(luma)))
