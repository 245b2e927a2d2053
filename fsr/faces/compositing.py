"""Blending a restored face into the upsampled image."""

from functools import lru_cache

import numpy as np
from PIL import Image

from fsr.faces.alignment import compute_scale, transform_points

FEATHER_WIDTH = 0.25  # As a fraction of the crop's half side.


@lru_cache(maxsize=256)
def create_feathered_mask(size: tuple[int, int]) -> np.ndarray:
    """Return a rounded square of (width, height) `size`, which falls smoothly from 1 to 0 at the crop's edge."""
    x, y = (np.linspace(-1, 1, length, dtype=np.float32) for length in size)
    ramp = ((1 - (x**4 + y[:, None] ** 4) ** 0.25) / FEATHER_WIDTH).clip(0, 1)
    return ramp**2 * (3 - 2 * ramp)


def paste_face(
    canvas: Image.Image, face: Image.Image, matrix: np.ndarray, upscale_factor: int, opacity: float = 1
) -> None:
    """Blend `face` into the L or RGB `canvas`, which is the image upsampled by `upscale_factor`.

    `matrix`, (2, 3), maps the pixel centres of `face` to those of the original image.
    """
    to_canvas = upscale_factor * matrix  # From here on, coordinates are Pillow's, with pixel centres at +0.5.
    to_canvas[:, 2] = upscale_factor * (transform_points(matrix, np.array([-0.5, -0.5])) + 0.5)
    corners = transform_points(to_canvas, np.array([[0, 0], [face.width, 0], [0, face.height], face.size]))
    start = np.floor(corners.min(0)).clip(0, canvas.size).astype(int)
    width, height = (np.ceil(corners.max(0)).clip(0, canvas.size).astype(int) - start).tolist()
    if width == 0 or height == 0:
        return
    if (step := compute_scale(to_canvas)) < 1:  # An affine warp does not antialias.
        reduced = face.resize([max(2, round(step * length)) for length in face.size], Image.Resampling.LANCZOS)
        to_canvas[:, :2] *= np.divide(face.size, reduced.size)
        face = reduced
    to_canvas[:, 2] -= start
    coefficients = np.linalg.inv(np.vstack([to_canvas, (0, 0, 1)]))[:2].ravel().tolist()
    mask = Image.fromarray((255 * opacity * create_feathered_mask(face.size)).round().astype(np.uint8))
    canvas.paste(
        face.transform((width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC),
        tuple(start.tolist()),
        mask.transform((width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR),
    )
