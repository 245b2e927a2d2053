"""A textured block, glasses or scarf over the face, followed by any other degradation."""

import math
from typing import Annotated, Any, Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Generator, Tensor

from fsr.degradation.base import Degradation
from fsr.degradation.registry import DEGRADATIONS
from fsr.degradation.sampling import Parameters, expand_to_images, sample_mask, sample_uniform
from fsr.errors import InputError, check_choice
from fsr.ops.resize import Size
from fsr.registry import Fraction, create_validated

OccluderKind = Literal["block", "glasses", "scarf"]
OCCLUDER_KINDS: tuple[OccluderKind, ...] = get_args(OccluderKind)
Area = Annotated[float, Field(gt=0, le=0.5)]

LENS_AREA = 3.708  # Of the superellipse x⁴ + y⁴ ≤ 1.
BRIDGE_HALF_WIDTH = 0.015  # Lengths are in image heights.
EYE_Y = 0.423  # In the standard framing.
SCARF_WIDTH = 0.75
NOISE_TILE_SIZE = 32


class OcclusionDegradation(Degradation):
    """With `probability`, covers a share of the image in [`min_area`, `max_area`] with one of `kinds`.

    The degradation named `base`, with `base_settings`, then acts on the occluded face, as a camera does.
    """

    def __init__(
        self,
        *,
        scale: int,
        image_size: Size,
        kinds: Annotated[tuple[OccluderKind, ...], Field(min_length=1)] = OCCLUDER_KINDS,
        probability: Fraction = 1.0,
        min_area: Area = 0.1,
        max_area: Area = 0.35,
        base: str = "bicubic",
        base_settings: dict[str, Any] | None = None,
    ) -> None:
        check_choice("degradation.base", base, [name for name in DEGRADATIONS.entries if name != "occlusion"])
        if min_area > max_area:
            raise InputError(f"degradation.min_area={min_area} exceeds max_area={max_area}. Swap them.")
        arguments = (base_settings or {}) | {"scale": scale, "image_size": image_size}
        base_degradation = create_validated(DEGRADATIONS.get_class(base), arguments, "degradation.base_settings.")
        super().__init__(scale=base_degradation.scale or 1, image_size=image_size)
        self.base, self.scale, self.input_size = base_degradation, base_degradation.scale, base_degradation.input_size
        self.kinds, self.probability, self.min_area, self.max_area = kinds, probability, min_area, max_area
        self.aspect_ratio = image_size[1] / image_size[0]

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        def sample_noise(size: int) -> Tensor:
            return sample_uniform((batch_size, 3, size, size), generator, -1, 1)

        is_occluded = sample_mask(batch_size, generator, self.probability)
        kind_index = torch.randint(len(self.kinds), (batch_size,), generator=generator, device=generator.device)
        return {
            "occluder_kind_index": torch.where(is_occluded, kind_index, -1),
            "occluder_area": sample_uniform(batch_size, generator, self.min_area, self.max_area) * self.aspect_ratio,
            "occluder_geometry": sample_uniform((batch_size, 3), generator, -1, 1),
            "occluder_color": sample_uniform((batch_size, 3), generator),
            "occluder_saturation": sample_uniform(batch_size, generator),
            "occluder_brightness": sample_uniform(batch_size, generator, -0.45, 0.35),
            "occluder_amplitudes": 0.45 * sample_uniform((batch_size, 4), generator) ** 3,
            "occluder_stripe_frequency": sample_uniform((batch_size, 2), generator, -12, 12),
            "occluder_coarse_noise": sample_noise(6),
            "occluder_medium_noise": sample_noise(24),
            "occluder_fine_noise": sample_noise(NOISE_TILE_SIZE),
            **self.base.sample_parameters(batch_size, generator),
        }

    def build_coordinates(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return x, (W,), from the vertical midline, and y, (H, 1), from the top edge, in image heights."""
        height, width = self.image_size
        x = (torch.arange(width, device=device) - (width - 1) / 2) / height
        return x, (torch.arange(height, device=device)[:, None] + 0.5) / height

    def build_block_masks(self, x: Tensor, y: Tensor, area: Tensor, geometry: Tensor) -> Tensor:
        elongation, shift_x, shift_y = geometry
        width = (area.sqrt() * (0.3 * elongation).exp()).clamp(max=self.aspect_ratio)
        height = area / width
        # 0.7 keeps the block away from the corners, where it would cover mostly background.
        center_x, center_y = 0.7 * shift_x * (self.aspect_ratio - width) / 2, 0.5 + 0.7 * shift_y * (1 - height) / 2
        return ((x - center_x).abs() <= width / 2) & ((y - center_y).abs() <= height / 2)

    def build_glasses_masks(self, x: Tensor, y: Tensor, area: Tensor, geometry: Tensor) -> Tensor:
        elongation, tilt, shift_y = geometry
        max_radius = self.aspect_ratio / 4 - BRIDGE_HALF_WIDTH / 2
        radius_x = (area / (2 * LENS_AREA) * (1.3 + 0.2 * elongation)).sqrt().clamp(max=max_radius)
        radius_y = area / (2 * LENS_AREA * radius_x)
        offset_y = y - EYE_Y - 0.02 * shift_y - 0.06 * tilt * x
        lenses = ((x.abs() - BRIDGE_HALF_WIDTH) / radius_x - 1).square().square()
        lenses = lenses + (offset_y / radius_y).square().square() <= 1
        return lenses | ((x.abs() <= radius_x) & ((offset_y + radius_y / 3).abs() <= radius_y / 6))

    def build_scarf_masks(self, x: Tensor, y: Tensor, area: Tensor, geometry: Tensor) -> Tensor:
        elongation, tilt, curvature = geometry
        width = (SCARF_WIDTH + 0.08 * elongation).clamp(max=self.aspect_ratio)
        position = 2 * x / width
        # Both terms have zero mean over the width, so they preserve the area.
        profile = 1 + 0.1 * tilt * position + (0.15 + 0.25 * curvature) * (1 / 3 - position.square())
        return (position.abs() <= 1) & (1 - y <= area / width * profile)

    def build_masks(self, parameters: Parameters) -> Tensor:
        """Return (B, 1, H, W) booleans, true where the occluder covers the face."""
        area, kind_index = (expand_to_images(parameters[f"occluder_{name}"]) for name in ("area", "kind_index"))
        geometry = parameters["occluder_geometry"].T[:, :, None, None, None]
        x, y = self.build_coordinates(area.device)
        masks = torch.zeros_like(kind_index, dtype=torch.bool)
        for index, kind in enumerate(self.kinds):
            masks = masks | ((kind_index == index) & getattr(self, f"build_{kind}_masks")(x, y, area, geometry))
        return masks

    def build_textures(self, parameters: Parameters) -> Tensor:
        """Return (B, 3, H, W) in [0, 1]: a colour, stripes and three octaves of noise, each of random amplitude."""
        height, width = self.image_size
        amplitudes = parameters["occluder_amplitudes"].T[:, :, None, None, None]
        color = expand_to_images(parameters["occluder_color"])
        x, y = self.build_coordinates(color.device)
        frequency_x, frequency_y = parameters["occluder_stripe_frequency"].T[:, :, None, None, None]
        stripes = (2 * math.pi * (frequency_x * x + frequency_y * y)).sin()
        coarse = F.interpolate(parameters["occluder_coarse_noise"], (24, 24), mode="bilinear")
        smooth = color + amplitudes[0] * coarse + amplitudes[1] * parameters["occluder_medium_noise"]
        tile_counts = (math.ceil(height / NOISE_TILE_SIZE), math.ceil(width / NOISE_TILE_SIZE))
        fine = (amplitudes[2] * parameters["occluder_fine_noise"]).tile(tile_counts)[:, :, :height, :width]
        textures = F.interpolate(smooth, self.image_size, mode="bilinear") + fine
        textures = torch.lerp(textures.mean(1, True), textures, expand_to_images(parameters["occluder_saturation"]))
        return (textures + (amplitudes[3] * stripes + expand_to_images(parameters["occluder_brightness"]))).clamp(0, 1)

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        textures = self.build_textures(parameters)
        # A grey camera records a grey occluder.
        is_grey = (hr.amax(1, keepdim=True) - hr.amin(1, keepdim=True)).amax((2, 3), keepdim=True) < 1 / 255
        textures = torch.where(is_grey, textures.mean(1, keepdim=True), textures)
        return self.base(torch.where(self.build_masks(parameters), textures, hr), parameters)
