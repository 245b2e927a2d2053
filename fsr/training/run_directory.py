"""The files of a training output directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from fsr.data.dataset import FaceDataset
from fsr.errors import InputError
from fsr.io.atomic_write import remove_partial_files, write_file
from fsr.models.loading import MODEL_FILE_NAME
from fsr.serialization import FORMAT_VERSION, check_format_version


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def result_paths(self) -> tuple[Path, Path, Path]:
        """The model file, the TorchScript file and the metrics."""
        return self.path / MODEL_FILE_NAME, self.path / "model.pt", self.path / "metrics.json"

    def write_config(self, config: dict[str, Any]) -> None:
        config = config | {"output_directory": None, "resume_from": None}  # The directory may be moved.
        write_file(self.config_path, yaml.safe_dump({"format_version": FORMAT_VERSION} | config, sort_keys=False))

    def read_config(self) -> dict[str, Any]:
        """Return the stored settings as plain values. Nothing in the file is interpolated or imported."""
        if not self.config_path.is_file():
            raise InputError(f"resume_from={self.path} has no config.yaml. Give a training output directory.")
        try:
            config = yaml.safe_load(self.config_path.read_bytes())
        except yaml.YAMLError as error:
            raise InputError(f"{self.config_path} is damaged. Restore it from a backup.") from error
        check_format_version(config.pop("format_version", None) if isinstance(config, dict) else None, self.config_path)
        return config

    def pin_faces(self, dataset: FaceDataset, may_write: bool) -> None:
        """Restrict `dataset` to the faces and splits that the run began with, recording them on the first call."""
        if self.manifest_path.exists():
            try:
                manifest = json.loads(self.manifest_path.read_bytes())["faces"]
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"{self.manifest_path} is damaged. Restore it from a backup.") from error
            dataset.pin_manifest(manifest, self.manifest_path)
        elif may_write:
            content = {"columns": ["name", "subject", "split", "content_hash"], "faces": dataset.list_manifest()}
            write_file(self.manifest_path, json.dumps(content), is_private=True)

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another run is writing to {self.path}. Stop it, or choose another directory.") from error
        try:
            remove_partial_files(self.path)
            yield
        finally:
            lock.release()

    def remove_unstarted_run(self) -> None:
        """Free the directory of a run whose settings were refused, so that the corrected command can use it."""
        for path in (self.config_path, self.manifest_path, self.path / ".lock"):
            path.unlink(missing_ok=True)
        if not any(self.path.iterdir()):
            self.path.rmdir()
