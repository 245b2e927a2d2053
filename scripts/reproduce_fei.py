"""Fit the classical methods on FEI's 360 training faces, and print their test scores beside the papers'.

python scripts/reproduce_fei.py DIR [--methods lcr tlcr] [--trained MODEL...]

DIR holds trainingFaces/ and testFaces/, as in the TLcR authors' release (github.com/junjun-jiang/TLcR-RL).
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fsr.cli.config import compose_config
from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.data.settings import DataSettings
from fsr.degradation.base import Degradation
from fsr.degradation.registry import DEGRADATIONS
from fsr.devices import resolve_device
from fsr.errors import InputError
from fsr.evaluation.fitting import fit_restorer
from fsr.metrics.fidelity import compute_psnr, compute_ssim, convert_to_scored_luma
from fsr.models.base import Restorer
from fsr.models.loading import load_model
from fsr.models.registry import build_restorer, read_method_config
from fsr.ops.resize import convert_to_size
from fsr.registry import create_validated

# From Jiang et al. 2018. Cauchy and WASR are from "Face Super Resolution: A Survey" (IJIGSP 2017).
PUBLISHED_SCORES = {
    "bicubic": "27.50",
    "eigentransformation": "27.57 / 0.7710",
    "position_patch_least_squares": "31.90 / 0.9032",
    "position_patch_sparse": "32.11 / 0.9048",
    "position_patch_cauchy": "32.51 / 0.91",
    "neighbor_embedding": "32.55 / 0.9104",
    "lcr": "32.76 / 0.9145",
    "wasr": "32.93 / 0.917",
    "iterative_neighbor_embedding": "32.98 / 0.9176",
    "tlcr": "33.86 / 0.9336",
    "tlcr_rl": "34.19 / 0.9370",
}
OTHER_METHODS = ("nearest", "bilinear", "lanczos", "wavelet", "global_local", "dct", "lm_css", "eigen_patches", "scsr")


class FeiProtocol(NamedTuple):
    train_faces: FaceSet
    degradation: Degradation
    lr: Tensor
    hr: Tensor

    def fit_method(self, method: str) -> Restorer:
        degradation, device = self.degradation, self.lr.device
        restorer = build_restorer(
            read_method_config(method), scale=degradation.scale, image_size=degradation.image_size
        )
        fit_restorer(restorer.to(device), self.train_faces, degradation, seed=0, device=device)
        return restorer

    @torch.no_grad()
    def score_model(self, model: nn.Module) -> tuple[float, float]:
        """Return the mean PSNR and SSIM of the 8-bit outputs."""
        sr, hr = (convert_to_scored_luma(faces, is_grey=True) for faces in (model(self.lr), self.hr))
        return compute_psnr(sr, hr).mean().item(), compute_ssim(sr, hr).mean().item()


def load_protocol(root: Path, device: torch.device) -> FeiProtocol:
    """Read `experiment=fei`. Nothing is selected here, so its validation subjects join the training faces."""
    config = compose_config("train", ["experiment=fei", f"data.root={root}"])
    scale, image_size = config["scale"], convert_to_size(config["image_size"])
    settings = create_validated(DataSettings, config["data"], "data.")
    dataset = FaceDataset(settings, image_size=image_size, scale=scale, device=device)
    degradation = DEGRADATIONS.create_instance(config["degradation"], scale=scale, image_size=image_size).to(device)
    train_faces = dataset.all_faces.select_faces(index for index, name in enumerate(dataset.splits) if name != "test")
    test_faces = dataset.get_split("test")
    return FeiProtocol(train_faces, degradation, *test_faces.read_pairs(range(len(test_faces)), degradation, 0, device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, metavar="DIR")
    parser.add_argument("--methods", nargs="*", default=[*PUBLISHED_SCORES, *OTHER_METHODS], metavar="METHOD")
    parser.add_argument("--trained", nargs="*", default=[], metavar="MODEL", help="models trained with experiment=fei")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    try:
        protocol = load_protocol(arguments.root, device := resolve_device(arguments.device))
        print("| Model | PSNR / SSIM | Published |\n|---|---|---|")
        for name in arguments.methods + arguments.trained:
            model = protocol.fit_method(name) if name in arguments.methods else load_model(name, device)
            psnr, ssim = protocol.score_model(model)
            print(f"| `{name}` | {psnr:.2f} / {ssim:.4f} | {PUBLISHED_SCORES.get(name, '')} |", flush=True)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
