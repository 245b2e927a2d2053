"""Every use of TorchScript, which torch 2.16 removes."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from fsr.errors import InputError

METADATA_FILE_NAME = "fsr.json"
export_method = torch.jit.export


@contextmanager
def ignore_deprecation() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*`?torch\.jit\.")
        yield


def serialize_torchscript(module: nn.Module, metadata_json: str = "") -> bytes:
    """Script `module`. The archive omits the debug entries, which hold absolute source paths."""
    original, stripped = io.BytesIO(), io.BytesIO()
    with ignore_deprecation():
        torch.jit.save(torch.jit.script(module), original, _extra_files={METADATA_FILE_NAME: metadata_json})
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(stripped, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(name), source.read(name))
    return stripped.getvalue()


def load_torchscript(path: Path) -> tuple[nn.Module, str]:
    """Return the module, on the CPU, and its metadata JSON, which is empty in a file from another tool.

    The file is a program: call this only for a path that the user named.
    """
    extra_files: dict[str, str | bytes] = {METADATA_FILE_NAME: ""}
    try:
        with ignore_deprecation():
            module = torch.jit.load(io.BytesIO(path.read_bytes()), map_location="cpu", _extra_files=extra_files)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a complete TorchScript file. Save one with torch.jit.save.") from error
    metadata = extra_files[METADATA_FILE_NAME]
    return module.eval(), metadata.decode() if isinstance(metadata, bytes) else metadata
