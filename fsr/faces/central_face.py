"""Finding the one face that a data set image shows: the face nearest its centre."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from fsr.faces.mtcnn import Detections, Mtcnn, make_square
from fsr.io.images import convert_to_tensor

# The long sides of the thumbnails to search in turn. Each finds faces down to MIN_FACE_SIZE of its pixels.
THUMBNAIL_SIZES = (80, 256, 1024)
MIN_FACE_SIZE = 16
MIN_CONFIDENCE = 0.9
PIXELS_PER_BATCH = 2**20


def find_central_faces(
    detector: Mtcnn, images: Sequence[Image.Image], thumbnail_sizes: Sequence[int] = THUMBNAIL_SIZES
) -> list[Detections | None]:
    """Return one detection for each RGB image, or None where it has no face.

    The first search finds large faces cheaply. It settles an image only if a face covers the centre, since a smaller
    face might otherwise be nearer to it.
    """
    boxes: dict[int, np.ndarray] = {}
    pending = list(range(len(images)))
    for level, thumbnail_size in enumerate(thumbnail_sizes):
        batch_size = max(1, PIXELS_PER_BATCH // thumbnail_size**2)
        for start in range(0, len(pending), batch_size):
            indices = pending[start : start + batch_size]
            found = search_thumbnails(detector, [images[index] for index in indices], thumbnail_size)
            boxes |= {index: box for index, box in zip(indices, found, strict=True) if box is not None}
        pending = [
            index
            for index in pending
            if (index not in boxes or (level == 0 and not covers_center(boxes[index], images[index])))
            and (level == 0 or 2 * max(images[index].size) > thumbnail_size)
        ]
    faces = dict(zip(boxes, refine_boxes(detector, [images[i] for i in boxes], list(boxes.values())), strict=True))
    return [faces.get(index) for index in range(len(images))]


def covers_center(box: np.ndarray, image: Image.Image) -> bool:
    return bool(box[0] <= image.width / 2 <= box[2] and box[1] <= image.height / 2 <= box[3])


def search_thumbnails(detector: Mtcnn, images: list[Image.Image], thumbnail_size: int) -> list[np.ndarray | None]:
    """Return the box of the confident face nearest the centre of each image, in the image's own coordinates."""
    scales = [thumbnail_size / max(image.size) for image in images]
    thumbnails = torch.zeros(len(images), thumbnail_size, thumbnail_size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    for thumbnail, image, scale in zip(thumbnails, images, scales, strict=True):
        width, height = (max(1, round(length * scale)) for length in image.size)
        resized = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)
        thumbnail[:, :height, :width] = convert_to_tensor(resized)
    central_boxes = []
    for image, scale, faces in zip(images, scales, detector.detect_faces(thumbnails, MIN_FACE_SIZE), strict=True):
        boxes = faces.boxes[faces.confidences >= MIN_CONFIDENCE] / scale
        distances = np.linalg.norm(boxes[:, :2] + boxes[:, 2:] - image.size, axis=1)
        central_boxes.append(boxes[distances.argmin()] if len(boxes) else None)
    return central_boxes


def refine_boxes(detector: Mtcnn, images: Sequence[Image.Image], boxes: Sequence[np.ndarray]) -> list[Detections]:
    """Locate the landmarks in one box of each image, at the image's full resolution."""
    if not images:
        return []
    squares = make_square(torch.from_numpy(np.stack(boxes)).float())
    crops = [
        convert_to_tensor(image.crop(tuple(square)).resize((48, 48), Image.Resampling.BILINEAR, reducing_gap=2))
        for image, square in zip(images, squares.int().tolist(), strict=True)
    ]
    faces = detector.locate_landmarks(torch.stack(crops), squares)
    parts = (faces.boxes[:, None], faces.landmarks[:, None], faces.confidences[:, None])
    return [Detections(*face) for face in zip(*parts, strict=True)]
