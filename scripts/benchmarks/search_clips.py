"""Composing H.264 clips in which aligned faces move, at known sizes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fsr.faces.alignment import compute_eye_distance, get_reference_landmarks

FRAME_RATE = 25
CELL_SIZE = 160
NOISE_SIGMA = 2


class Appearance(NamedTuple):
    face: Image.Image  # 128×128, aligned.
    eye_distance: float


def get_cell_index(x: float, y: float, width: int) -> int:
    return int(y // CELL_SIZE) * (width // CELL_SIZE) + int(x // CELL_SIZE)


def create_sprite(appearance: Appearance) -> Image.Image:
    """Return the face at twice its size in the clip, with a feathered edge."""
    mask = Image.new("L", appearance.face.size)
    ImageDraw.Draw(mask).rounded_rectangle((3, 3, 124, 124), 24, 255)
    sprite = appearance.face.copy()
    sprite.putalpha(mask.filter(ImageFilter.GaussianBlur(1.5)))
    length = round(2 * 128 * appearance.eye_distance / compute_eye_distance(get_reference_landmarks()))
    return sprite.resize((length, length), Image.Resampling.BICUBIC)


def draw_sprite(frame: Image.Image, sprite: Image.Image, center: np.ndarray, angle: float) -> None:
    """Rotate and move at twice the resolution, then average 2×2 pixels, as a sensor does."""
    length = int(0.6 * sprite.width) + 2
    corner = np.floor(center - length / 2).astype(int)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = np.column_stack([rotation, sprite.width / 2 + rotation @ (2 * (corner - center))])
    warped = sprite.transform(
        (2 * length,) * 2, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR
    )
    patch = warped.reduce(2)
    frame.paste(patch, tuple(corner.tolist()), patch)


def write_clip(
    path: Path, scenes: Sequence[Sequence[Appearance]], size: tuple[int, int], scene_seconds: float, seed: int
) -> None:
    """Write `scenes` one after another, in frames of `size` (width, height). Each face moves within its own cell."""
    rng, (width, height) = np.random.default_rng(seed), size
    texture = Image.fromarray(rng.integers(60, 190, (height // 40, width // 40, 3), np.uint8))
    background = texture.resize(size, Image.Resampling.BICUBIC)
    noise = rng.normal(0, NOISE_SIGMA, (height + 64, width, 1)).round().astype(np.int16)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", FRAME_RATE, options={"crf": "23", "preset": "veryfast", "threads": "1"}
        )
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = size
        for appearances in scenes:
            sprites = [create_sprite(appearance) for appearance in appearances]
            phases, speeds = rng.uniform(0, 7, (len(sprites), 3)), rng.uniform(0.7, 1.6, (len(sprites), 3))
            for frame_index in range(round(scene_seconds * FRAME_RATE)):
                frame, waves = background.copy(), np.sin(phases + speeds * frame_index / FRAME_RATE)
                for index, (sprite, wave) in enumerate(zip(sprites, waves, strict=True)):
                    cell = np.array(divmod(index, width // CELL_SIZE)[::-1])
                    draw_sprite(frame, sprite, CELL_SIZE * (cell + 0.5) + 22 * wave[:2], 0.12 * wave[2])
                pixels = (np.asarray(frame) + noise[rng.integers(64) :][:height]).clip(0, 255).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
