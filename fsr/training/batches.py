"""The stream of training batches. Its order is a function of the seed, the step and the rank, so it can resume."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from fsr.data.face_set import FaceSet
from fsr.degradation.sampling import derive_seed
from fsr.devices import CPU

MAX_RESIDENT_SHARE = 0.5  # Of the free GPU memory.
UPLOAD_FACE_COUNT = 1024


def iterate_indices(
    face_count: int, batch_size: int, seed: int, first_step: int, rank: int, world_size: int, device: torch.device
) -> Iterator[Tensor]:
    """Yield this rank's (batch_size,) part of consecutive permutations of the faces, on `device`."""
    global_size = batch_size * world_size
    first_epoch, offset = divmod(first_step * global_size, face_count)
    pending = torch.empty(0, dtype=torch.int64, device=device)
    for epoch in itertools.count(first_epoch):
        order = torch.randperm(face_count, generator=torch.Generator().manual_seed(derive_seed(seed, "order", epoch)))
        order = order.pin_memory() if device.type == "cuda" else order
        pending, offset = torch.cat([pending, order[offset:].to(device, non_blocking=device.type == "cuda")]), 0
        while len(pending) >= global_size:
            yield pending[rank * batch_size : (rank + 1) * batch_size]
            pending = pending[global_size:]


class BatchStream:
    """Endless batches of `rows`, which the faces' layout interprets, and `subject_indices`, on `device`.

    On a GPU the faces are resident if they fit; otherwise a thread reads the next batch into pinned memory.
    """

    def __init__(
        self,
        faces: FaceSet,
        device: torch.device,
        *,
        batch_size: int,
        seed: int,
        first_step: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.faces, self.device = faces, device
        self.order = (len(faces), batch_size, seed, first_step, rank, world_size)
        self.wait_seconds = 0.0
        self.resident_rows: Tensor | None = None
        size = (len(faces), faces.layout.row_length)
        if device.type == "cuda" and size[0] * size[1] < MAX_RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self.resident_rows = torch.empty(size, dtype=torch.uint8, device=device)
            for indices in faces.iterate_indices(UPLOAD_FACE_COUNT):
                self.resident_rows[indices.start : indices.stop] = faces.read_rows(indices)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        batches = self.iterate_host_batches() if self.resident_rows is None else self.iterate_resident_batches()
        while True:
            start_time = time.perf_counter()
            rows, subject_indices = next(batches)
            self.wait_seconds += time.perf_counter() - start_time
            yield {"rows": rows, "subject_indices": subject_indices}

    def iterate_resident_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        assert self.resident_rows is not None
        subject_indices = self.faces.subject_indices.to(self.device)
        for indices in iterate_indices(*self.order, self.device):
            yield self.resident_rows[indices], subject_indices[indices]

    def iterate_host_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = iterate_indices(*self.order, CPU)
        if self.device.type != "cuda":  # A thread would only take a core from the step.
            for indices in order:
                rows, subject_indices = self.faces.read_rows(indices.tolist()), self.faces.subject_indices[indices]
                yield rows.to(self.device), subject_indices.to(self.device)

        def read_pinned_batch(indices: Tensor) -> tuple[Tensor, Tensor]:
            rows = torch.empty(len(indices), self.faces.layout.row_length, dtype=torch.uint8, pin_memory=True)
            return self.faces.read_rows(indices.tolist(), out=rows), self.faces.subject_indices[indices].pin_memory()

        # The thread must pin memory for this rank's GPU, not for the first one.
        with ThreadPoolExecutor(1, initializer=partial(torch.cuda.set_device, self.device)) as executor:
            for future, _ in itertools.pairwise(executor.submit(read_pinned_batch, indices) for indices in order):
                rows, subject_indices = future.result()
                yield rows.to(self.device, non_blocking=True), subject_indices.to(self.device, non_blocking=True)
