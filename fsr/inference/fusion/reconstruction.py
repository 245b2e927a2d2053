"""From roughly placed frames to one image: register, reject what does not match, and solve."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.errors import check_choice
from fsr.inference.fusion.observation import ObservationModel, Optics, sample_image
from fsr.inference.fusion.registration import (
    MIN_DEVIATION,
    blur_images,
    compute_grid_positions,
    compute_masked_median,
    estimate_deviations,
    register_flow,
    register_similarity,
    restrict_masks,
)
from fsr.inference.fusion.solvers import solve_back_projection, solve_btv
from fsr.ops.resize import Size
from fsr.ops.warp import invert_affine, warp_affine

METHODS = ("btv", "ibp")
MARGIN = 3  # Frame pixels that are solved for around the result, because its edge pixels depend on them.
OUTLIER_FACTOR = 3  # A frame is rejected if its mean error is this many times the median frame's.
MIN_LOCAL_ERROR = 10 / 255  # Aliasing at a sharp edge gives less.
DRAFT_ITERATION_COUNT = 10
IBP_NOISE_BUDGET = 0.1  # Back-projection takes this many steps, divided by the noise that is left after averaging.
MAX_IBP_ITERATION_COUNT = 100


class FrameStack(NamedTuple):
    """Frames of one face. The first is the reference: the result has its pose, and its matrix is taken as exact."""

    frames: Tensor  # (N, 3, h, w) in [0, 1]
    masks: Tensor  # (N, 1, h, w): 0 where a frame was padded.
    matrices: Tensor  # (N, 2, 3), from a frame's (x, y) to about the same point of the result.
    size: Size  # Of the result.


class FusionResult(NamedTuple):
    image: Tensor  # (3, H, W) in [0, 1]
    rejected_indices: list[int]


def find_inliers(residuals: Tensor, masks: Tensor) -> Tensor:
    """Return (N,) flags for the frames that match the template. The reference always does."""
    areas = masks.sum((1, 2, 3))
    errors = (residuals.abs().mean(1, keepdim=True) * masks).sum((1, 2, 3)) / areas.clamp(min=1)
    typical_error = errors[1:].median().clamp(min=2 / 255)
    is_inlier = (errors <= OUTLIER_FACTOR * typical_error) & (areas > areas[0] / 4)
    is_inlier[0] = True
    return is_inlier


def mask_local_mismatches(residuals: Tensor, masks: Tensor) -> Tensor:
    """Drop the regions that flow could not match, such as an opening mouth or a moving background."""
    errors = blur_images(residuals.abs().mean(1, keepdim=True) * masks, 1)
    is_matched = errors <= max(
        MIN_LOCAL_ERROR, OUTLIER_FACTOR * float(estimate_deviations(errors[1:], masks[1:]).median())
    )
    is_matched[0] = True
    return masks * is_matched


def register_frames(
    template: Tensor, frames: Tensor, masks: Tensor, positions: Tensor, scale: float, sigmas: list[float]
) -> tuple[Tensor, Tensor]:
    """Return the positions after the similarity, and after the flow too. The reference stays where it is."""
    rigid = register_similarity(template, frames[1:], masks[1:], positions[1:], scale, sigmas)
    flexible = register_flow(template, frames[1:], masks[1:], rigid, scale)
    return torch.cat([positions[:1], rigid]), torch.cat([positions[:1], flexible])


@torch.no_grad()
def fuse_frames(
    stack: FrameStack, method: str = "btv", blur_sigma: float = 0, initial: Tensor | None = None
) -> FusionResult:
    """Fuse two or more frames. `initial`, a model's (3, H, W) output for the reference, is corrected by the frames."""
    check_choice("method", method, METHODS)
    frames, masks = stack.frames, stack.masks
    scale = max(1, float(stack.matrices[:, :, 0].norm(dim=1).median()))
    margin = math.ceil(MARGIN * scale)
    size = (stack.size[0] + 2 * margin, stack.size[1] + 2 * margin)
    matrices = stack.matrices + F.pad(frames.new_full((2, 1), margin), (2, 0))
    optics = Optics(size, scale, blur_sigma, frames.device)
    reference = warp_affine(frames[:1], invert_affine(matrices[:1]), size)

    # The first pass compares with the reference, which is aliased and noisy; the second with a draft of the result.
    positions = compute_grid_positions(matrices, (frames.shape[2], frames.shape[3]))
    extent = min(stack.size) / scale
    rigid, positions = register_frames(reference, frames, masks, positions, scale, [extent / 12, extent / 32, 0])
    masks = restrict_masks(masks, positions, size, scale)
    residuals = frames - sample_image(reference, positions)
    offsets = compute_masked_median(residuals, masks)
    is_inlier = find_inliers(residuals - offsets, masks)
    masks = mask_local_mismatches(residuals - offsets, masks)
    frames, masks, rigid, positions = (part[is_inlier] for part in (frames - offsets, masks, rigid, positions))
    draft = solve_back_projection(ObservationModel(optics, positions), frames, masks, reference, DRAFT_ITERATION_COUNT)
    if len(frames) > 1:
        _, positions = register_frames(optics.filter_image(draft), frames, masks, rigid, scale, [0])

    model = ObservationModel(optics, positions)
    # The draft has fitted about one frame's worth of the noise.
    noise = float(estimate_deviations(frames - model.apply_forward(draft), masks).median())
    noise = max(MIN_DEVIATION, noise * math.sqrt(len(frames) / max(len(frames) - 1, 1)))
    start = reference.clone()
    if initial is not None:
        start[0, :, margin:-margin, margin:-margin] = initial
    if method == "btv" and initial is None:
        image = solve_btv(model, frames, masks, draft, noise, prior_mean=0)
    elif method == "btv":  # The prior on the difference keeps the model's detail where the frames say nothing.
        image = solve_btv(model, frames, masks, start, noise, prior_mean=start)
    else:
        error = float((masks * (frames - model.apply_forward(draft))).square().sum() / (3 * masks.sum())) ** 0.5
        noise = max(noise, error)  # Least squares amplifies misregistration, which the median ignores.
        iteration_count = min(MAX_IBP_ITERATION_COUNT, math.ceil(IBP_NOISE_BUDGET * math.sqrt(len(frames)) / noise))
        image = solve_back_projection(model, frames, masks, start, iteration_count)
    rejected_indices = (~is_inlier).nonzero()[:, 0].tolist()
    return FusionResult(image[0, :, margin:-margin, margin:-margin].clamp(0, 1), rejected_indices)
