"""Turning image files into rows of aligned faces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from fsr.data.layout import FaceLayout
from fsr.data.sources import SourceImage
from fsr.errors import InputError
from fsr.faces.alignment import compute_scale, crop_center, estimate_similarity, get_reference_landmarks, warp_face
from fsr.io.hashes import compute_content_hash
from fsr.io.images import read_rgb_image

if TYPE_CHECKING:
    from fsr.faces.mtcnn import Mtcnn

MAX_DECODED_PIXEL_COUNT = 30_000_000  # Of the images that wait for one detector batch.
MAX_ASPECT_RATIO_DIFFERENCE = 0.1
UNREADABLE = "unreadable"


@dataclass
class PreparedFace:
    content_hash: str = ""
    row: np.ndarray | None = None
    is_grey: bool = False
    magnification: float = 1  # Face pixels for each source pixel.
    skip_reason: str | None = None
    error_message: str | None = None


@cache
def load_detector(device: torch.device) -> "Mtcnn":
    from fsr.faces.mtcnn import Mtcnn  # Importing torchvision takes seconds, which a cached run need not pay.

    return Mtcnn(device)


def detect_landmarks(images: Sequence[Image.Image], device: torch.device) -> list[np.ndarray | None]:
    """Return the landmarks of the face nearest the centre of each image."""
    from fsr.faces.central_face import find_central_faces

    return [face and face.landmarks[0] for face in find_central_faces(load_detector(device), images)]  # type: ignore[misc]


@dataclass(frozen=True)
class Preprocessor:
    layout: FaceLayout
    is_aligning: bool
    device: torch.device

    def needs_detection(self, source: SourceImage) -> bool:
        return self.is_aligning and source.landmarks is None

    def prepare_faces(self, sources: Sequence[SourceImage]) -> list[PreparedFace]:
        faces = [PreparedFace() for _ in sources]
        undetected: dict[int, Image.Image] = {}
        for index, source in enumerate(sources):
            try:
                image = read_rgb_image(source.path)
                faces[index].content_hash = compute_content_hash(source.path.read_bytes())
            except InputError as error:
                faces[index].skip_reason, faces[index].error_message = UNREADABLE, str(error)
            else:
                if self.needs_detection(source):
                    undetected[index] = image
                else:
                    self.fill_row(faces[index], source, image, choose_central_landmarks(source, image))
            pixel_count = sum(image.width * image.height for image in undetected.values())
            if undetected and (pixel_count > MAX_DECODED_PIXEL_COUNT or index == len(sources) - 1):
                detections = detect_landmarks(list(undetected.values()), self.device)
                for (face_index, image), landmarks in zip(undetected.items(), detections, strict=True):
                    self.fill_row(faces[face_index], sources[face_index], image, landmarks)
                undetected.clear()
        return faces

    def fill_row(
        self, face: PreparedFace, source: SourceImage, image: Image.Image, landmarks: np.ndarray | None
    ) -> None:
        layout, margin = self.layout, self.layout.margin
        if not self.is_aligning:
            face.magnification = max(layout.image_size[0] / image.height, layout.image_size[1] / image.width)
            canvas = np.asarray(crop_center(image, layout.image_size))
            canvas = np.pad(canvas, ((margin, margin), (margin, margin), (0, 0)), "reflect")
        elif landmarks is None:
            face.skip_reason = "no face found"
            return
        else:
            reference = get_reference_landmarks(layout.image_size) + margin
            face.magnification = compute_scale(estimate_similarity(landmarks, reference))
            canvas = np.asarray(warp_face(image, landmarks, reference, layout.canvas_size))
        parts = [canvas.ravel()]
        if source.low_resolution_path:
            try:
                partner = read_rgb_image(source.low_resolution_path)
            except InputError as error:
                face.skip_reason, face.error_message = UNREADABLE, str(error)
                return
            if abs(np.log(partner.width * image.height / (partner.height * image.width))) > MAX_ASPECT_RATIO_DIFFERENCE:
                face.skip_reason = "low-resolution partner of another shape"
                return
            parts.append(np.asarray(self.frame_partner(partner, image, landmarks)).ravel())
        face.row, face.is_grey = np.concatenate(parts), bool((canvas == canvas[:, :, :1]).all())

    def frame_partner(self, partner: Image.Image, image: Image.Image, landmarks: np.ndarray | None) -> Image.Image:
        """Frame a real low-resolution image like its high-resolution `image`, which shows the same view."""
        size = self.layout.low_resolution_size
        assert size is not None
        if landmarks is None:
            return crop_center(partner, size)
        scaled_landmarks = (landmarks + 0.5) * np.divide(partner.size, image.size) - 0.5
        return warp_face(partner, scaled_landmarks, get_reference_landmarks(size), size)


def choose_central_landmarks(source: SourceImage, image: Image.Image) -> np.ndarray | None:
    center = np.array(image.size) / 2
    return min(source.landmarks or [], key=lambda points: float(np.linalg.norm(points.mean(0) - center)), default=None)
