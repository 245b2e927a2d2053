"""Five-point alignment. Landmarks are (5, 2) arrays of (x, y): both eyes, the nose and both mouth corners."""

import numpy as np
from PIL import Image, ImageOps

from fsr.ops.resize import Size

# The landmarks of the 112×112 crop that ArcFace recognizers take.
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def get_reference_landmarks(image_size: Size = (128, 128)) -> np.ndarray:
    """Return the ArcFace points moved by (8, 2) in a 128×128 face, scaled to the height and centred in the width."""
    height, width = image_size
    return (ARCFACE_LANDMARKS + np.array([8.5, 2.5])) * height / 128 + ((width - height) / 2 - 0.5, -0.5)


def estimate_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the (2, 3) least-squares similarity transform that maps the points `source` onto `target`."""
    source, target = source @ (1, 1j), target @ (1, 1j)
    centered = source - source.mean()
    linear = np.vdot(centered, target) / np.vdot(centered, centered)
    offset = target.mean() - linear * source.mean()
    return np.array([[linear.real, -linear.imag, offset.real], [linear.imag, linear.real, offset.imag]])


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def compute_scale(matrix: np.ndarray) -> float:
    """Return the factor by which the (2, 3) similarity `matrix` multiplies lengths."""
    return float(np.hypot(*matrix[:, 0]))


def compute_eye_distance(landmarks: np.ndarray) -> float:
    return float(np.linalg.norm(landmarks[0] - landmarks[1]))


def compute_alignment_error(landmarks: np.ndarray) -> float:
    """Return the RMS distance from the template after alignment, in eye distances. A frontal face has about 0.05."""
    aligned = transform_points(estimate_similarity(landmarks, ARCFACE_LANDMARKS), landmarks)
    return float(np.linalg.norm(aligned - ARCFACE_LANDMARKS)) / 5**0.5 / compute_eye_distance(ARCFACE_LANDMARKS)


def warp_face(image: Image.Image, landmarks: np.ndarray, reference_landmarks: np.ndarray, size: Size) -> Image.Image:
    """Warp `image` so that `landmarks` fall on `reference_landmarks`. What lies outside the image is black."""
    matrix = estimate_similarity(reference_landmarks + 0.5, landmarks + 0.5)  # Pillow's pixel centres are at +0.5.
    if (factor := int(compute_scale(matrix))) > 1:  # An affine warp does not antialias.
        corners = transform_points(matrix, np.array([[0, 0], [size[1], 0], [0, size[0]], size[::-1]])) // factor
        start = np.clip((corners.min(0) - 2) * factor, 0, np.array(image.size) - 1)
        end = np.clip((corners.max(0) + 3) * factor, start + 1, image.size)
        image = image.reduce(factor, (int(start[0]), int(start[1]), int(end[0]), int(end[1])))
        matrix[:, 2] -= start
        matrix /= factor
    return image.transform(size[::-1], Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BICUBIC)


def crop_center(image: Image.Image, size: Size) -> Image.Image:
    """Resize the largest centred crop that has the aspect ratio of `size`."""
    return ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
