"""PSNR and SSIM, one value an image. Inputs are (B, C, H, W) in [0, 1]; autocast has no effect on them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.errors import InputError
from fsr.ops.color import compute_luma, compute_studio_luma, quantize_images

SSIM_WINDOW_SIZE = 11
SSIM_SIGMA = 1.5
CPU_PLANE_COUNT = 8


def convert_to_scored_luma(images: Tensor, is_grey: bool = False) -> Tensor:
    """Return the 8-bit studio-range luma of RGB `images` that `psnr_y` and `ssim_y` score, or their grey values."""
    images = quantize_images(images)
    return quantize_images(compute_luma(images) if is_grey else compute_studio_luma(images))


def check_image_pair(sr: Tensor, hr: Tensor, min_length: int = 1) -> None:
    if sr.shape != hr.shape or sr.ndim != 4 or min(sr.shape[2:]) < min_length or not sr.is_floating_point():
        raise InputError(
            f"Expected two float (B, C, H, W) batches of one shape, with H and W of at least {min_length}; "
            f"got {tuple(sr.shape)} and {tuple(hr.shape)} of {sr.dtype}."
        )


def compute_psnr(sr: Tensor, hr: Tensor) -> Tensor:
    """Return (B,) PSNR in dB. Equal images give infinity."""
    check_image_pair(sr, hr)
    dtype = torch.promote_types(sr.dtype, torch.float32)
    return -10 * (sr.to(dtype) - hr.to(dtype)).square_().mean((1, 2, 3)).log10()


def build_window_matrix(length: int, like: Tensor) -> Tensor:
    """Return the (length, length - 10) banded matrix that applies the Gaussian window at every valid position."""
    positions = torch.arange(length, device=like.device, dtype=like.dtype)
    radius = SSIM_WINDOW_SIZE // 2
    offsets = positions[:, None] - positions[radius:-radius]
    weights = (-0.5 * (offsets.clamp(-radius, radius) / SSIM_SIGMA) ** 2).exp() * (offsets.abs() <= radius)
    return weights / weights.sum(0)


def filter_by_products(maps: Tensor) -> Tensor:
    height, width = maps.shape[3:]
    return (maps @ build_window_matrix(width, maps)).mT @ build_window_matrix(height, maps)


def filter_by_convolutions(maps: Tensor) -> Tensor:
    channel_count = maps.shape[2]
    window = build_window_matrix(SSIM_WINDOW_SIZE, maps).repeat(channel_count, 1, 1, 1)
    columns = F.conv2d(maps[:, 0], window, groups=channel_count)
    return F.conv2d(columns, window.mT, groups=channel_count)[:, None]


def compute_channel_ssim(sr: Tensor, hr: Tensor, filter_maps: Callable[[Tensor], Tensor]) -> Tensor:
    """Return (B, C) values."""
    offset = hr.mean((2, 3), keepdim=True)  # Centring limits cancellation in the variances.
    # In terms of the sum and the difference of the images, four filtered maps suffice instead of five.
    total, difference = (sr + hr).sub_(2 * offset), sr - hr
    maps = torch.cat([total, difference, total * total, difference * difference]).unflatten(0, (4, -1))
    total_mean, difference_mean, total_square, difference_square = filter_maps(maps).unbind()
    bright, error = (total_mean + 2 * offset).square().add_(2 * 0.01**2), difference_mean.square()
    variance = total_square.addcmul(total_mean, total_mean, value=-1).add_(2 * 0.03**2)
    error_variance = difference_square - error
    numerator = (bright - error).mul_(variance - error_variance)
    return numerator.div_((bright + error).mul_(variance + error_variance)).mean((2, 3))


def compute_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    """Return (B,) SSIM (Wang et al. 2004): an 11×11 Gaussian window, population covariance and no padding."""
    check_image_pair(sr, hr, SSIM_WINDOW_SIZE)
    dtype = torch.promote_types(sr.dtype, torch.float32)
    sr, hr = sr.to(dtype), hr.to(dtype)
    with torch.autocast(sr.device.type, enabled=False):
        if sr.requires_grad or not sr.is_cpu:  # A GPU would convolve in TF32.
            return compute_channel_ssim(sr, hr, filter_by_products).mean(1)
        # Freeing one large block makes glibc keep the temporaries' pages, whose faults otherwise double the time.
        torch.empty(2**24, dtype=torch.uint8)
        # As channels of one channels-last image, a few planes fill a CPU's vector registers and fit its cache.
        values = []
        for pair in zip(sr.flatten(0, 1).split(CPU_PLANE_COUNT), hr.flatten(0, 1).split(CPU_PLANE_COUNT), strict=True):
            first, second = (planes[None].contiguous(memory_format=torch.channels_last) for planes in pair)
            values.append(compute_channel_ssim(first, second, filter_by_convolutions))
        return torch.cat(values, 1).view(sr.shape[:2]).mean(1)


def compute_fidelity_metrics(
    sr: Tensor, hr: Tensor, *, is_grey: bool = False, crop_border: int = 0, include_rgb: bool = True
) -> dict[str, Tensor]:
    """Return (B,) `psnr_y`, `ssim_y`, `psnr_rgb` and `ssim_rgb` of RGB images, as 8-bit files would score."""
    check_image_pair(sr, hr, SSIM_WINDOW_SIZE + 2 * crop_border)
    if crop_border:
        sr, hr = (images[:, :, crop_border:-crop_border, crop_border:-crop_border] for images in (sr, hr))
    sr, hr = sr.float(), hr.float()
    pairs = {"y": (convert_to_scored_luma(sr, is_grey), convert_to_scored_luma(hr, is_grey))}
    if include_rgb:
        pairs["rgb"] = quantize_images(sr), quantize_images(hr)
    return {
        f"{name}_{channels}": compute_metric(*pair)
        for channels, pair in pairs.items()
        for name, compute_metric in (("psnr", compute_psnr), ("ssim", compute_ssim))
    }
