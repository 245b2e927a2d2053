"""Where fsr keeps its shipped files, caches and third-party weights."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# A wheel has conf/ and checkpoints/ inside the package; a checkout has them beside it.
_RESOURCE_DIRECTORY = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent
CONFIG_DIRECTORY = _RESOURCE_DIRECTORY / "conf"
CHECKPOINT_DIRECTORY = _RESOURCE_DIRECTORY / "checkpoints"
ASSET_DIRECTORY = _PACKAGE_DIRECTORY / "assets"


def get_cache_directory() -> Path:
    return Path(os.environ.get("FSR_CACHE_DIRECTORY") or user_cache_path("fsr")).expanduser()


def get_weights_directory() -> Path:
    return Path(os.environ.get("FSR_WEIGHTS_DIRECTORY") or user_data_path("fsr") / "weights").expanduser()


def create_private_directory(directory: Path) -> Path:
    """Create `directory`, if necessary, so that only its owner can read the biometric data in it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
