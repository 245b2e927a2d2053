"""The face cache: immutable shards of rows, each renamed into place before the index file that lists it."""

import json
import logging
import math
import os
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from fsr.data.preprocessing import UNREADABLE, Preprocessor
from fsr.data.sources import SourceImage
from fsr.io.atomic_write import remove_partial_files, write_file
from fsr.io.hashes import hash_values
from fsr.paths import create_private_directory, get_cache_directory

logger = logging.getLogger(__name__)

CACHE_VERSION = 1  # Raise it when detection or alignment changes.
SHARD_FACE_COUNT = 128


class CacheEntry(NamedTuple):
    shard: str
    row_index: int
    content_hash: str
    is_grey: bool
    skip_reason: str | None
    magnification: float
    error_message: str | None = None


def compute_entry_key(source: SourceImage) -> str:
    """Return a key that changes when the source's files or its given landmarks change."""
    versions: list[object] = []
    for path in (source.path, source.low_resolution_path):
        try:
            status = path and path.stat()
            versions.append(status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:  # Preprocessing reports it.
            versions.append("missing")
    return hash_values(source.name, versions, [points.tobytes() for points in source.landmarks or []])


class FaceCache:
    """The prepared faces of one directory under one set of settings. Concurrent runs take turns to fill it."""

    def __init__(self, root: Path, preprocessor: Preprocessor) -> None:
        self.preprocessor = preprocessor
        key = hash_values(CACHE_VERSION, str(root), preprocessor.layout, preprocessor.is_aligning)
        self.directory = create_private_directory(get_cache_directory() / "faces" / key)
        self.shards: dict[str, Tensor] = {}

    def get_entries(self, sources: Sequence[SourceImage]) -> list[CacheEntry]:
        """Return an entry for each source, preparing only those that the cache lacks."""
        keys = [compute_entry_key(source) for source in sources]
        with FileLock(self.directory / "index.lock"):
            remove_partial_files(self.directory)
            entries = {
                key: CacheEntry(path.stem, *fields)
                for path in self.directory.glob("*.json")
                if path.with_suffix(".bin").exists()
                for key, fields in json.loads(path.read_bytes()).items()
            }
            if missing := [(key, source) for key, source in zip(keys, sources, strict=True) if key not in entries]:
                entries |= self.add_faces(missing)
        return [entries[key] for key in keys]

    def add_faces(self, items: list[tuple[str, SourceImage]]) -> dict[str, CacheEntry]:
        logger.info("Preparing %d images.", len(items))
        detects_on_gpu = self.preprocessor.device.type == "cuda" and self.preprocessor.needs_detection(items[0][1])
        worker_count = min(torch.get_num_threads(), math.ceil(len(items) / SHARD_FACE_COUNT))
        # A forked worker cannot use CUDA, and a spawned one would import torch again.
        can_fork = worker_count > 1 and not detects_on_gpu and sys.platform == "linux"
        shards = DataLoader(
            items,  # type: ignore[arg-type, var-annotated]
            SHARD_FACE_COUNT,
            collate_fn=self.write_shard,
            num_workers=min(worker_count, len(os.sched_getaffinity(0))) if can_fork else 0,
            generator=torch.Generator(),  # The global generator must not depend on the state of the cache.
        )
        entries: dict[str, CacheEntry] = {}
        with tqdm(total=len(items), desc="Aligning", unit="image", leave=False) as progress:
            for shard_entries in shards:
                if isinstance(shard_entries, OSError):
                    raise shard_entries
                entries |= shard_entries
                progress.update(len(shard_entries))
        return entries

    def write_shard(self, items: list[tuple[str, SourceImage]]) -> dict[str, CacheEntry] | OSError:
        """Return a write error instead of raising it, since a DataLoader would bury it in a traceback."""
        shard, rows, entries = secrets.token_hex(8), list[np.ndarray](), {}
        for (key, _), face in zip(items, self.preprocessor.prepare_faces([source for _, source in items]), strict=True):
            entries[key] = CacheEntry(
                shard,
                len(rows),
                face.content_hash,
                face.is_grey,
                face.skip_reason,
                face.magnification,
                face.error_message,
            )
            rows += [] if face.row is None else [face.row]
        # A read error may be transient, so it is not cached.
        index = {key: entry[1:-1] for key, entry in entries.items() if entry.skip_reason != UNREADABLE}
        try:
            if index:
                write_file(self.directory / f"{shard}.bin", np.array(rows, np.uint8).tobytes(), is_private=True)
                write_file(self.directory / f"{shard}.json", json.dumps(index), is_private=True)
        except OSError as error:
            return error
        return entries

    def map_shard(self, shard: str) -> Tensor:
        """Return the (N, row_length) rows of `shard`, memory-mapped. The mapping holds no file descriptor."""
        if shard not in self.shards:
            path = self.directory / f"{shard}.bin"
            rows = torch.from_file(str(path), shared=False, size=path.stat().st_size, dtype=torch.uint8)
            self.shards[shard] = rows.view(-1, self.preprocessor.layout.row_length)
        return self.shards[shard]
