"""Finding third-party weights: a given file, else the weights directory, else the maker's download."""

import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch
import torch
from torch import nn

from fsr.errors import InputError
from fsr.io.hashes import compute_sha256
from fsr.paths import get_weights_directory

DOWNLOAD_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class PublishedWeights:
    url: str
    sha256: str

    def get_path(self) -> Path:
        return get_weights_directory() / self.url.rsplit("/", 1)[1]

    def resolve_path(self, path: Path | None) -> Path:
        """Return `path` if it is given, else the file in the weights directory, downloading it first if necessary."""
        if path is not None:
            return check_weights_path(path)
        if not self.get_path().is_file():
            self.download_file()
        return self.get_path()

    def download_file(self) -> None:
        path = self.get_path()

        def download_and_verify(url: str, temporary_path: str, _: object) -> None:
            pooch.HTTPDownloader(progressbar=True, timeout=DOWNLOAD_TIMEOUT_SECONDS)(url, temporary_path, None)
            if compute_sha256(Path(temporary_path)) != self.sha256:
                raise ValueError("the file has the wrong SHA-256")

        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(self.url, None, path.name, path.parent, downloader=download_and_verify)
        except (OSError, ValueError) as error:
            reason = error if isinstance(error, ValueError) else type(error).__name__
            raise InputError(
                f"Cannot download {self.url} ({reason}). Put that file at {path}, or set the recognizer's path=FILE."
            ) from error


def check_weights_path(path: Path) -> Path:
    if not path.expanduser().is_file():
        raise InputError(f"The recognizer weights {path} do not exist. Correct the recognizer's path.")
    return path.expanduser()


def read_state_dict(path: Path) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="TypedStorage is deprecated|.*quantized tensor|.*quantize_per")
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, TypeError, ValueError, LookupError) as error:
        raise InputError(f"{path} is truncated or is not a PyTorch weights file. Download it again.") from error


def load_weights(network: nn.Module, weights: dict[str, Any], path: Path, name: str) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not hold {name} weights. Correct the recognizer's path.") from error
