"""The face in a query image."""

import logging
from pathlib import Path

from fsr.errors import InputError
from fsr.faces.detections import MIN_EYE_DISTANCE
from fsr.inference.search.segments import Observation, SegmentFinder
from fsr.io.images import convert_to_tensor, read_rgb_image

logger = logging.getLogger(__name__)

MIN_RELATIVE_EYE_DISTANCE = 1 / 100  # Of the image's longer side. Smaller faces are not looked for.
MIN_FOREGROUND_RATIO = 2


def find_query_face(path: Path, finder: SegmentFinder) -> Observation:
    """Return the image's one face, or the face that is at least twice the size of every other."""
    image = convert_to_tensor(read_rgb_image(path))
    min_eye_distance = max(MIN_EYE_DISTANCE, MIN_RELATIVE_EYE_DISTANCE * max(image.shape))
    finder = SegmentFinder(finder.device, min_eye_distance, finder.image_size, finder.reference_landmarks)
    faces = sorted((segment.best for segment in finder.find_image_segments(image)), key=lambda face: -face.eye_distance)
    if not faces:
        raise InputError(f"No face was found in the query image {path}. Use a larger, more frontal photo.")
    if len(faces) > 1:
        if faces[0].eye_distance < MIN_FOREGROUND_RATIO * faces[1].eye_distance:
            raise InputError(f"The query image {path} has several faces ({len(faces)}). Crop it to the person to find.")
        logger.info("The query image %s has several faces (%d). Searching for the largest.", path, len(faces))
    return faces[0]
