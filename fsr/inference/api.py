"""`fsr.align_face` and `fsr.restore_image`. Each returns the kind of image that it was given; a path gives Pillow's."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from fsr.devices import CPU, resolve_device
from fsr.errors import InputError
from fsr.faces.alignment import compute_eye_distance, get_reference_landmarks, warp_face
from fsr.faces.detections import Detections, create_detections
from fsr.inference.pipeline import DEFAULT_MODEL, FacePipeline, get_detector
from fsr.inference.rendering import check_upscale_factor, composite_faces
from fsr.io.image_writing import LayeredImage, split_layers
from fsr.io.images import apply_orientation, open_image
from fsr.models.loading import PRETRAINED_MODELS, load_model
from fsr.models.restoration_model import RestorationModel
from fsr.ops.resize import Size, convert_to_size

AnyImage = str | os.PathLike | Image.Image | np.ndarray | Tensor
MAX_FLOAT_OVERSHOOT = 0.5  # Resampling overshoots [0, 1] a little; the range [0, 255] or [-1, 1] is a mistake.
MIN_THUMBNAIL_EYE_DISTANCE = 12  # The quick search of thumbnails places a smaller face's landmarks poorly.

load_pretrained_model = cache(load_model)


def is_channels_first(image: np.ndarray | Tensor) -> bool:
    """Where both the first and the last axis could be channels, a tensor has them first and an array last."""
    return image.ndim > 2 and image.shape[-3] <= 4 and (isinstance(image, Tensor) or image.shape[-1] > 4)


def convert_array(image: np.ndarray | Tensor) -> Image.Image:
    pixels = image
    if isinstance(pixels, Tensor):
        pixels = (pixels.float() if pixels.is_floating_point() else pixels).detach().cpu().numpy()
    pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else np.atleast_3d(pixels)
    pixels = np.moveaxis(pixels, 0, -1) if is_channels_first(image) else pixels
    if image.ndim < 2 or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise InputError(f"Expected one image of shape (H, W), (H, W, C) or (C, H, W); got {tuple(image.shape)}.")
    if pixels.dtype != np.uint8:
        if pixels.dtype == np.uint16:
            pixels = pixels / np.float32(65535)
        elif pixels.dtype.kind != "f" or not np.abs(pixels - 0.5).max() <= 0.5 + MAX_FLOAT_OVERSHOOT:
            raise InputError(
                f"Expected uint8, uint16 or floats in [0, 1]; got {pixels.dtype} from {pixels.min()} to {pixels.max()}."
            )
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def read_layers(image: AnyImage) -> LayeredImage:
    if isinstance(image, str | os.PathLike):
        return split_layers(open_image(Path(image).expanduser()))
    if isinstance(image, Image.Image):
        apply_orientation(upright := image.copy())
        return split_layers(upright)
    if isinstance(image, np.ndarray | Tensor):
        return split_layers(convert_array(image))
    raise InputError(f"Expected a path, a Pillow image, an array or a tensor; got {type(image).__name__}.")


def convert_like(result: LayeredImage, original: AnyImage) -> Image.Image | np.ndarray | Tensor:
    """Give `result` the type, layout, dtype and device of `original`."""
    if not isinstance(original, np.ndarray | Tensor):
        return result.merge_layers()
    pixels = np.array(result.merge_layers())
    if original.ndim > 2:
        pixels = np.moveaxis(np.atleast_3d(pixels), -1, 0) if is_channels_first(original) else np.atleast_3d(pixels)
        pixels = np.ascontiguousarray(pixels[None] if original.ndim == 4 else pixels)
    if original.dtype in (np.uint16, torch.uint16):
        pixels = pixels * np.uint16(257)
    elif original.dtype not in (np.uint8, torch.uint8):
        pixels = pixels / np.float32(255)
    return torch.from_numpy(pixels).to(original) if isinstance(original, Tensor) else pixels.astype(original.dtype)


def convert_landmarks(landmarks: ArrayLike | Tensor) -> Detections:
    points = np.asarray(landmarks.detach().cpu() if isinstance(landmarks, Tensor) else landmarks, float)
    if (points.size and points.shape[-2:] != (5, 2)) or not np.isfinite(points).all():
        raise InputError(f"Expected finite landmarks of shape (5, 2) or (N, 5, 2); got shape {points.shape}.")
    return create_detections(points)


def detect_central_face(layers: LayeredImage, device: torch.device) -> Detections:
    """Search as data preparation does, and then for a face that is too small for that."""
    from fsr.faces.central_face import find_central_faces  # Importing torchvision takes seconds.

    detector = get_detector(device)
    (face,) = find_central_faces(detector.mtcnn, [layers.color.convert("RGB")])
    if face is None or compute_eye_distance(face.landmarks[0]) < MIN_THUMBNAIL_EYE_DISTANCE:
        face = detector.detect_central_face(layers.convert_to_tensor()) or face
    if face is None:
        raise InputError(f"No face was found in the {layers.color.width}×{layers.color.height} image. Give landmarks=.")
    return face


def align_face(
    image: AnyImage,
    landmarks: ArrayLike | Tensor | None = None,
    *,
    image_size: int | Size = 128,
    device: str | torch.device = "auto",
) -> Image.Image | np.ndarray | Tensor:
    """Return the face nearest the centre of `image`, or the one at the (5, 2) `landmarks`, aligned as in training.

    What lies outside the image is black. Raises InputError, a ValueError, if there is no face.
    """
    layers, size = read_layers(image), convert_to_size(image_size)
    faces = detect_central_face(layers, resolve_device(device)) if landmarks is None else convert_landmarks(landmarks)
    if len(faces) != 1:
        raise InputError(f"Expected the (5, 2) landmarks of one face; got those of {len(faces)}.")
    points, reference_landmarks = faces.landmarks[0], get_reference_landmarks(size)
    alpha = warp_face(layers.alpha, points, reference_landmarks, size) if layers.alpha else None
    color = warp_face(layers.color, points, reference_landmarks, size)
    return convert_like(LayeredImage(color, alpha, layers.icc_profile), image)


def restore_image(
    image: AnyImage,
    model: str | Path | RestorationModel = DEFAULT_MODEL,
    *,
    upscale_factor: int = 2,
    landmarks: ArrayLike | Tensor | None = None,
    max_eye_distance: float | None = None,
    device: str | torch.device = "auto",
) -> Image.Image | np.ndarray | Tensor:
    """Return `image` upsampled by `upscale_factor` with its small faces restored, as `fsr restore` does.

    (N, 5, 2) `landmarks` replace detection. A loaded `model` runs on its own device, whatever `device` says.
    """
    layers = read_layers(image)
    check_upscale_factor(upscale_factor, layers.color.size)
    if not isinstance(model, RestorationModel):
        model = (load_pretrained_model if model in PRETRAINED_MODELS else load_model)(model, resolve_device(device))
    model_device = next((tensor.device for tensor in (*model.parameters(), *model.buffers())), CPU)
    pipeline = FacePipeline(model, model_device, max_eye_distance=max_eye_distance)
    images = [layers.convert_to_tensor()]
    if landmarks is None:
        (faces,) = pipeline.process_images(images)
    else:
        (faces,) = pipeline.restore_faces(images, [convert_landmarks(landmarks)])
    return convert_like(composite_faces(layers, faces, upscale_factor), image)
