"""Augmentation of high-resolution faces, before they are degraded."""

import math

import torch
from kornia.color import rgb_to_grayscale
from pydantic import NonNegativeFloat
from torch import Generator, Tensor, nn

from fsr.degradation.sampling import Parameters, expand_to_images, sample_mask, sample_uniform
from fsr.ops.resize import Size
from fsr.ops.warp import build_similarity, warp_affine
from fsr.registry import Fraction


def sample_similarity(batch_size: int, generator: Generator, strength: Tensor | float, image_size: Size) -> Tensor:
    """Return (B, 4): step, angle, x and y. Strength 1 gives up to 4% zoom, 3° and a shift of 1/64 of the size."""
    zoom, angle, x, y = strength * sample_uniform((4, batch_size), generator, -1, 1)
    max_shift = max(image_size) / 64
    return torch.stack([1 + 0.04 * zoom, math.radians(3) * angle, max_shift * x, max_shift * y], 1)


class Augmentation(nn.Module):
    """Mirrors, blends two faces of the batch, warps, and changes saturation, gamma and gain."""

    def __init__(
        self,
        *,
        image_size: Size,
        mirror_probability: Fraction = 0.5,
        blend_probability: Fraction = 0.5,
        geometry_strength: NonNegativeFloat = 1.0,
        color_strength: Fraction = 1.0,
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.mirror_probability, self.blend_probability = mirror_probability, blend_probability
        self.geometry_strength, self.color_strength = geometry_strength, color_strength

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        is_blended = sample_mask(batch_size, generator, self.blend_probability)
        strength = sample_uniform(batch_size, generator, 0, self.geometry_strength)
        saturation = sample_uniform(batch_size, generator, 0.75, 1.15) * sample_mask(batch_size, generator, 0.97)
        gain = sample_uniform((batch_size, 1), generator, 0.8, 1.1) * sample_uniform(
            (batch_size, 3), generator, 0.96, 1.04
        )
        return {
            "is_mirrored": sample_mask(batch_size, generator, self.mirror_probability),
            "blend_weight": is_blended * sample_uniform(batch_size, generator, 0, 0.5),
            "similarity": sample_similarity(batch_size, generator, strength, self.image_size),
            "saturation": saturation**self.color_strength,
            "gamma": (self.color_strength * sample_uniform(batch_size, generator, -0.2, 0.2)).exp(),
            "gain": gain**self.color_strength,
        }

    def get_blended_subjects(self, subject_indices: Tensor, parameters: Parameters) -> Tensor:
        """Return (B, 2): each face's subject, and the subject blended into it, which is the same where none is."""
        partners = torch.where(parameters["blend_weight"] > 0, subject_indices.roll(1), subject_indices)
        return torch.stack([subject_indices, partners], 1)

    def mix_faces(self, faces: Tensor, parameters: Parameters) -> Tensor:
        """Apply every step but the warp, to faces of any size. Both images of a real pair can take it."""
        faces = torch.where(expand_to_images(parameters["is_mirrored"]), faces.flip(3), faces)
        faces = torch.lerp(faces, faces.roll(1, 0), expand_to_images(parameters["blend_weight"]))
        if not self.color_strength:
            return faces
        faces = torch.lerp(rgb_to_grayscale(faces), faces, expand_to_images(parameters["saturation"]))
        faces = (faces.clamp(1e-6, 1).log() * expand_to_images(parameters["gamma"])).exp()
        return (faces * expand_to_images(parameters["gain"])).clamp(max=1)

    def forward(self, canvases: Tensor, parameters: Parameters) -> Tensor:
        """Map faces in [0, 1] that have a margin around `image_size` to (B, 3, *image_size)."""
        similarity, canvas_size = parameters["similarity"], (canvases.shape[2], canvases.shape[3])
        matrices = build_similarity(similarity[:, 0], similarity[:, 1], similarity[:, 2:], canvas_size, self.image_size)
        return warp_affine(self.mix_faces(canvases, parameters), matrices, self.image_size).clamp(0, 1)
