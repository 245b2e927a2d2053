"""Quality measures that need no model. Luma is (B, 1, H, W) in [0, 255], and each result is (B,)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# ISO/IEC 29794-5 counts luma outside these levels as underexposed or overexposed.
MIN_EXPOSED_LEVEL, MAX_EXPOSED_LEVEL = 26, 246
JPEG_BLOCK_SIZE = 8
# MTCNN's median landmarks in the ArcFace crop, and the depth of an average face, which grows away from the camera.
LANDMARK_MODEL = np.array([[38.1, 52.1, 0], [73.9, 52.1, 0], [56, 73.1, -18], [40.6, 91.3, -2.5], [71.4, 91.3, -2.5]])


def compute_sharpness(luma: Tensor) -> Tensor:
    """Return the root mean square of the four-neighbour Laplacian."""
    laplacian = luma.diff(2, dim=2)[:, :, :, 1:-1] + luma.diff(2, dim=3)[:, :, 1:-1]
    return laplacian.square().mean((1, 2, 3)).sqrt()


def compute_contrast(luma: Tensor) -> Tensor:
    return luma.std((1, 2, 3), correction=0)


def compute_exposure(luma: Tensor) -> Tensor:
    """Return the share of pixels that are neither underexposed nor overexposed."""
    return ((luma.round() >= MIN_EXPOSED_LEVEL) & (luma.round() <= MAX_EXPOSED_LEVEL)).float().mean((1, 2, 3))


def estimate_noise(luma: Tensor) -> Tensor:
    """Return the standard deviation of additive noise (Immerkær 1996), or NaN for under 3×3 pixels."""
    return math.sqrt(math.pi / 2) / 6 * luma.diff(2, dim=2).diff(2, dim=3).abs().mean((1, 2, 3))


def compute_blocking(luma: Tensor) -> Tensor:
    """Return how much the steps across an 8-pixel grid exceed the other steps, as a share of those.

    The grid may have any offset. The result is NaN for under 17×17 pixels.
    """
    ratios = []
    for dimension in (2, 3):
        steps = luma.diff(dim=dimension).abs().mean((1, 5 - dimension))
        if steps.shape[1] < 2 * JPEG_BLOCK_SIZE:
            return torch.full_like(luma[:, 0, 0, 0], math.nan)
        phases = F.pad(steps, (0, -steps.shape[1] % JPEG_BLOCK_SIZE), value=math.nan)
        phases = phases.unflatten(1, (-1, JPEG_BLOCK_SIZE)).nanmean(1)
        others = (phases.sum(1) - phases.amax(1)) / (JPEG_BLOCK_SIZE - 1)
        ratios.append((phases.amax(1) - others) / (others + 0.5))  # Half a level bounds the ratio of a flat image.
    return (ratios[0] + ratios[1]) / 2


def estimate_pose(landmarks: np.ndarray) -> dict[str, np.ndarray]:
    """Fit a weak-perspective view of an average face to (B, 5, 2) `landmarks`, and return angles in degrees.

    `pose` is the angle between the face's direction and the camera. Positive `yaw` faces the image's right, positive
    `pitch` faces up, and positive `roll` is clockwise.
    """
    projections = (np.linalg.pinv(LANDMARK_MODEL - LANDMARK_MODEL.mean(0)) @ landmarks).mT
    left, _, right = np.linalg.svd(projections, full_matrices=False)
    x_axis, y_axis = (left @ right).swapaxes(0, 1)
    z_axis = np.cross(x_axis, y_axis)
    angles = {
        "pose": np.arccos(z_axis[:, 2].clip(-1, 1)),
        "yaw": np.arcsin(z_axis[:, 0].clip(-1, 1)),
        "pitch": -np.arctan2(z_axis[:, 1], z_axis[:, 2]),
        "roll": np.arctan2(y_axis[:, 0], x_axis[:, 0]),
    }
    return {name: np.degrees(values) for name, values in angles.items()}
