"""The JSON record of a run. It is spooled to disk, so a long video takes no more memory than a short one."""

import json
import math
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from fsr.inference.outputs import Job
from fsr.inference.pipeline import Face
from fsr.io.atomic_write import write_atomically


class RunRecord:
    """Call `start_file`, `add_face` for each face, then `finish_file` or `fail_file`."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.spool = spool
        self.face_counts: Counter[str | None] = Counter()  # By skip reason; None counts the restored faces.
        self.written_count = self.faceless_count = self.failed_count = 0
        self.file_face_counts: Counter[str | None] = Counter()
        self.finished_length = 0

    def start_file(self, job: Job, *, is_failed: bool = False) -> None:
        self.discard_unfinished_file()
        fields = {"input": str(job.source.path), "output": None if is_failed else str(job.output_path)}
        separator = "," if self.finished_length else ""
        self.spool.write(f'{separator}\n    {json.dumps(fields)[:-1]}, "faces": ['.encode())

    def add_face(self, face: Face, **extra_fields: Any) -> None:
        fields = extra_fields | {
            "box": face.box.astype(float).round(2).tolist(),
            "landmarks": face.landmarks.astype(float).round(2).tolist(),
            "confidence": None if math.isnan(face.confidence) else round(face.confidence, 4),
            "eye_distance": round(face.eye_distance, 2),
            "is_restored": face.skip_reason is None,
            "skip_reason": face.skip_reason,
        }
        self.spool.write(f"{',' if self.file_face_counts else ''}\n      {json.dumps(fields)}".encode())
        self.file_face_counts[face.skip_reason] += 1

    def finish_file(self) -> None:
        self.spool.write(b"]}")
        self.finished_length = self.spool.tell()
        self.face_counts += self.file_face_counts
        self.written_count += 1
        self.faceless_count += not self.file_face_counts

    def fail_file(self, job: Job, message: str) -> None:
        self.start_file(job, is_failed=True)
        self.spool.write(f'], "error": {json.dumps(message)}}}'.encode())
        self.finished_length = self.spool.tell()
        self.failed_count += 1

    def discard_unfinished_file(self) -> None:
        self.spool.seek(self.finished_length)
        self.spool.truncate()
        self.file_face_counts = Counter()

    def write_json(self, path: Path, header: dict[str, Any]) -> None:
        self.discard_unfinished_file()
        self.spool.seek(0)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            opening = json.dumps(header, indent=2, allow_nan=False).removesuffix("\n}")
            file.write(f'{opening},\n  "files": ['.encode())
            shutil.copyfileobj(self.spool, file)
            file.write(b"\n  ]\n}\n")


@contextmanager
def record_run(path: Path, header: dict[str, Any]) -> Iterator[RunRecord]:
    """Yield a record, and write it to `path` if any output was written, even after an interruption."""
    with TemporaryFile() as spool:
        record = RunRecord(spool)
        try:
            yield record
        finally:
            if record.written_count:
                record.write_json(path, header)
