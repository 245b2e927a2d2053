"""LPIPS (Zhang et al. 2018), through the authors' package."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fsr.errors import InputError

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
MIN_LPIPS_LENGTH = 31


def create_lpips(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function from `sr` and `hr`, (B, 3, H, W) in [0, 1], to (B,) distances: AlexNet, version 0.1."""
    try:
        import lpips

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torchvision")  # lpips passes the deprecated `pretrained`.
            network = lpips.LPIPS(net="alex", version="0.1", verbose=False).to(device)
    except ImportError as error:
        raise InputError("metrics.lpips=true needs the lpips package. Run: pip install 'fsr-torch[lpips]'") from error
    except OSError as error:
        directory = Path(torch.hub.get_dir()) / "checkpoints"
        raise InputError(f"LPIPS needs {ALEXNET_URL}, which cannot be downloaded. Put it in {directory}.") from error
    return lambda sr, hr: network(sr, hr, normalize=True).flatten()
