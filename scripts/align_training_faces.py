"""Align the usable faces of one photo collection for the pretrained models.

    python scripts/align_training_faces.py PHOTO_DIRECTORY OUTPUT_DIRECTORY

Each face becomes a 136×136 WebP file, named by the content hash of its photo: 100,000 of them take 300 MB.
Small, doubtful and profile faces are dropped. `assemble_training_set.py` is the next step.
"""

import argparse
import io
from functools import partial
from pathlib import Path

import torch
from tqdm.contrib.concurrent import process_map

from fsr.errors import InputError
from fsr.faces.alignment import compute_alignment_error, compute_eye_distance, get_reference_landmarks, warp_face
from fsr.faces.central_face import THUMBNAIL_SIZES, find_central_faces
from fsr.faces.mtcnn import Mtcnn
from fsr.io.hashes import compute_content_hash
from fsr.io.images import list_files, read_rgb_image

CANVAS_SIZE = (136, 136)
CANVAS_LANDMARKS = get_reference_landmarks() + 4
MIN_EYE_DISTANCE = 25
MIN_CONFIDENCE = 0.97
MAX_ALIGNMENT_ERROR = 0.19
CHUNK_SIZE = 64


def align_photos(paths: list[Path], output_directory: Path) -> int:
    """Write the usable faces in `paths`, and return their count."""
    photos = {}
    for path in paths:
        try:
            photos[compute_content_hash(path.read_bytes())] = read_rgb_image(path)
        except InputError:
            continue
    face_count = 0
    faces = find_central_faces(Mtcnn(), list(photos.values()), THUMBNAIL_SIZES[:1])
    for (content_hash, photo), face in zip(photos.items(), faces, strict=True):
        if face is None or face.confidences[0] < MIN_CONFIDENCE:
            continue
        landmarks = face.landmarks[0]
        if (
            compute_eye_distance(landmarks) < MIN_EYE_DISTANCE
            or compute_alignment_error(landmarks) > MAX_ALIGNMENT_ERROR
        ):
            continue
        buffer = io.BytesIO()
        warp_face(photo, landmarks, CANVAS_LANDMARKS, CANVAS_SIZE).save(buffer, "WEBP", quality=78)
        (output_directory / f"{content_hash}.webp").write_bytes(buffer.getvalue())
        face_count += 1
    return face_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--suffix", default="", help="take only the files whose names end with this")
    parser.add_argument("--max-count", type=int, help="take only this many photos")
    arguments = parser.parse_args()
    names = [name for name in list_files(arguments.photo_directory) if name.endswith(arguments.suffix)]
    paths = [arguments.photo_directory / name for name in names[: arguments.max_count]]
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    chunks = [paths[start : start + CHUNK_SIZE] for start in range(0, len(paths), CHUNK_SIZE)]
    align_chunk = partial(align_photos, output_directory=arguments.output_directory)
    face_counts = process_map(align_chunk, chunks, max_workers=None, chunksize=1)
    print(f"Kept {sum(face_counts)} of {len(paths)} photos.")


if __name__ == "__main__":
    main()
