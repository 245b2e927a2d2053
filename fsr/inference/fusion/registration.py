"""Sub-pixel registration of frames to a template: a similarity transform, then dense optical flow.

Both are Lucas-Kanade iterations on luma. A frame's motion is held as `positions`, (N, h, w, 2): the (x, y) in the
(1, 3, H, W) template at which each frame pixel lies. `masks`, (N, 1, h, w), are 1 where a frame pixel holds data.
"""

import math

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor

from fsr.inference.fusion.observation import sample_image
from fsr.ops.color import compute_luma

SIMILARITY_ITERATION_COUNT = 6
FLOW_ITERATION_COUNT = 4
FLOW_WINDOW_SIGMA = 2.5  # In frame pixels.
FLOW_PRIOR_SIGMA = 0.1  # The flow that is expected, in frame pixels. Noise alone should give less.
MIN_DEVIATION = 0.3 / 255  # That of rounding to 8 bits.


def blur_images(images: Tensor, sigma: float) -> Tensor:
    return gaussian_blur2d(images, 2 * math.ceil(2.5 * sigma) + 1, (sigma, sigma), "replicate") if sigma else images


def compute_grid_positions(matrices: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the positions of frames of `size`, from (N, 2, 3) `matrices` that map their (x, y) to the template's."""
    x, y = (torch.arange(length, device=matrices.device)[:, None] for length in size[::-1])
    return (
        matrices[:, None, None, :, 0] * x + matrices[:, None, None, :, 1] * y[:, None] + matrices[:, None, None, :, 2]
    )


def restrict_masks(masks: Tensor, positions: Tensor, size: tuple[int, int], margin: float) -> Tensor:
    """Drop the frame pixels that lie within `margin` of the edge of a template of `size`, or outside it."""
    x, y = positions[:, None].unbind(4)
    return masks * (x >= margin) * (x <= size[1] - 1 - margin) * (y >= margin) * (y <= size[0] - 1 - margin)


def compute_masked_median(values: Tensor, masks: Tensor) -> Tensor:
    """Return the (N, C, 1, 1) medians of (N, C, h, w) `values`; 0 for an empty mask."""
    return values.where(masks > 0, torch.nan).flatten(2).nanmedian(2).values.nan_to_num()[:, :, None, None]


def estimate_deviations(residuals: Tensor, masks: Tensor) -> Tensor:
    """Return robust (N, C, 1, 1) standard deviations, from the median absolute residual."""
    return (1.4826 * compute_masked_median(residuals.abs(), masks)).clamp(min=MIN_DEVIATION)


def add_gradients(template: Tensor) -> Tensor:
    """Return (1, 3, H, W): the luma of `template`, and its derivatives along x and y."""
    luma = compute_luma(template)
    return torch.cat([luma, *torch.gradient(luma, dim=(3, 2))], 1)


def linearize_residuals(template: Tensor, luma: Tensor, masks: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's residuals, less its change of brightness, and the (N, 2, h, w) gradients under it."""
    samples = sample_image(template, positions)
    residuals = luma - samples[:, :1]
    return residuals - compute_masked_median(residuals, masks), samples[:, 1:]


def register_similarity(
    template: Tensor, frames: Tensor, masks: Tensor, positions: Tensor, scale: float, sigmas: list[float]
) -> Tensor:
    """Return `positions` moved by a similarity for each frame, coarse to fine over blurs of `sigmas` frame pixels."""
    size = (template.shape[2], template.shape[3])
    center, radius = positions.new_tensor(size[::-1]) / 2, max(size) / 2
    for sigma in sigmas:
        level, luma = blur_images(add_gradients(template), sigma * scale), blur_images(compute_luma(frames), sigma)
        for _ in range(SIMILARITY_ITERATION_COUNT):
            inside = restrict_masks(masks, positions, size, scale)
            residuals, gradients = linearize_residuals(level, luma, inside, positions)
            weights = inside / (1 + (residuals / (4 * estimate_deviations(residuals, inside))) ** 2)  # Cauchy's
            x, y = ((positions - center) / radius).unbind(3)
            along_x, along_y = gradients.unbind(1)
            jacobians = torch.stack([along_x, along_y, along_x * x + along_y * y, along_y * x - along_x * y], 1)
            weighted = (jacobians * weights).flatten(2)
            hessians = weighted @ jacobians.flatten(2).mT + 1e-6 * torch.eye(4, device=frames.device)
            steps = torch.linalg.solve(hessians, weighted @ residuals.flatten(2).mT).clamp(-2 * scale, 2 * scale)
            shift_x, shift_y, zoom, rotation = steps[..., None].unbind(1)
            positions = positions + torch.stack(
                [shift_x + zoom * x - rotation * y, shift_y + zoom * y + rotation * x], 3
            )
    return positions


def register_flow(template: Tensor, frames: Tensor, masks: Tensor, positions: Tensor, scale: float) -> Tensor:
    """Return `positions` moved by a smooth flow, which is held near zero where the frame has little texture."""
    level, luma = add_gradients(template), compute_luma(frames)
    masks = restrict_masks(masks, positions, (template.shape[2], template.shape[3]), scale)
    flow = torch.zeros_like(positions)
    for _ in range(FLOW_ITERATION_COUNT):
        residuals, gradients = linearize_residuals(level, luma, masks, positions + flow)
        window_area = 4 * math.pi * FLOW_WINDOW_SIGMA**2
        ridge = (estimate_deviations(residuals, masks)[:, 0] / (FLOW_PRIOR_SIGMA * scale)) ** 2 / window_area
        # Solving for the whole flow, and not for a step, keeps it as smooth as the window.
        targets = residuals + (gradients * flow.permute(0, 3, 1, 2)).sum(1, keepdim=True)
        products = torch.cat([gradients**2, gradients.prod(1, keepdim=True), gradients * targets], 1)
        xx, yy, xy, xt, yt = blur_images(products * masks, FLOW_WINDOW_SIGMA).unbind(1)
        xx, yy = xx + ridge, yy + ridge
        flow = torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], 3) / (xx * yy - xy**2)[..., None]
        flow = flow.clamp(-2 * scale, 2 * scale)
    return positions + flow
