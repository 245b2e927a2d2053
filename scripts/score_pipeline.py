"""Score the whole pipeline of `fsr restore` on LFW: photos are downsampled whole, and restored with no landmarks given.

    python scripts/score_pipeline.py LFW_DIRECTORY --recognizer FILE.onnx [--factors 1 4 6] [--split validation]

The gallery is each subject's first photo, at full resolution, and the probes are the next three. A probe whose face is
not detected counts as an error.
"""

import argparse
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.data.preprocessing import detect_landmarks
from fsr.data.settings import DataSettings
from fsr.devices import resolve_device
from fsr.faces.alignment import compute_eye_distance, compute_scale, estimate_similarity, transform_points, warp_face
from fsr.faces.cropping import crop_face
from fsr.faces.landmarks_file import read_landmarks_file
from fsr.inference.pipeline import DEFAULT_MODEL, Face, FacePipeline
from fsr.inference.rendering import composite_faces
from fsr.io.image_writing import LayeredImage
from fsr.io.images import convert_to_tensor, read_rgb_image
from fsr.metrics.fidelity import compute_psnr, convert_to_scored_luma
from fsr.models.loading import load_model
from fsr.ops.color import convert_to_float, convert_to_uint8
from fsr.recognition.base import Recognizer
from fsr.recognition.registry import create_recognizer

BATCH_SIZE = 32
PHOTOS_PER_SUBJECT = 4
UPSCALE_FACTOR = 2
MAX_LANDMARK_ERROR = 0.5  # In eye distances. A detection farther off is another face.


class Photo(NamedTuple):
    image: Image.Image
    landmarks: np.ndarray  # Found at full resolution, and taken as true.
    subject_index: int

    def resize_photo(self, image: Image.Image) -> "Photo":
        return Photo(image, (self.landmarks + 0.5) * np.divide(image.size, self.image.size) - 0.5, self.subject_index)


def read_photos(arguments: argparse.Namespace, device: torch.device) -> tuple[list[Photo], list[Photo]]:
    """Return the gallery and the probes."""
    settings = DataSettings(name="lfw", root=arguments.lfw_directory, validation_fraction=0.15)
    dataset = FaceDataset(settings, image_size=(128, 128), scale=1, device=device)
    subjects = {record.subject for record in dataset.get_split(arguments.split).records}
    subjects = set(sorted(subjects)[: arguments.subject_count])
    listed_landmarks = read_landmarks_file(arguments.landmarks_file) if arguments.landmarks_file else {}
    gallery: list[Photo] = []
    probes: list[Photo] = []
    for subject, sources in groupby(dataset.listing.images, lambda source: source.subject):
        names = [source.name for source in sources][:PHOTOS_PER_SUBJECT] if subject in subjects else []
        photos = []
        for name in names:
            image = read_rgb_image(dataset.listing.root / name)
            if (landmarks := (listed_landmarks.get(name) or detect_landmarks([image], device))[0]) is not None:
                photos.append(Photo(image, landmarks, len(gallery)))
        gallery, probes = gallery + photos[:1], probes + photos[1:]
    return gallery, probes


class PipelineScorer:
    def __init__(self, pipeline: FacePipeline, recognizer: Recognizer, gallery: list[Photo]) -> None:
        self.pipeline, self.recognizer = pipeline, recognizer
        batches = (gallery[start : start + BATCH_SIZE] for start in range(0, len(gallery), BATCH_SIZE))
        self.gallery = torch.cat([self.embed_faces([self.align_photo(photo) for photo in batch]) for batch in batches])

    def align_photo(self, photo: Photo) -> Tensor:
        reference, size = self.pipeline.reference_landmarks, self.pipeline.image_size
        return convert_to_tensor(warp_face(photo.image, photo.landmarks, reference, size))

    def embed_faces(self, faces: list[Tensor]) -> Tensor:
        return self.recognizer(convert_to_float(torch.stack(faces).to(self.pipeline.device))).cpu()

    def compute_landmark_error(self, face: Face, photo: Photo) -> float:
        """Return how far the detected alignment is from the true one, in eye distances."""
        reference = self.pipeline.reference_landmarks
        expected = transform_points(estimate_similarity(reference, photo.landmarks), reference)
        distances = np.linalg.norm(transform_points(face.matrix, reference) - expected, axis=1)
        return float(distances.mean()) / compute_eye_distance(expected)

    def render_methods(self, photos: list[Photo]) -> tuple[dict[str, list[Tensor]], list[float]]:
        """Return each method's aligned faces, and each photo's landmark error, which is infinite for a missed face."""
        reference, size = self.pipeline.reference_landmarks, self.pipeline.image_size
        images = [convert_to_tensor(photo.image) for photo in photos]
        true_crops = [
            convert_to_uint8(crop_face(image, estimate_similarity(reference, photo.landmarks).tolist(), size))[0]
            for image, photo in zip(images, photos, strict=True)
        ]
        methods = {"bicubic, true landmarks": true_crops, "model, true landmarks": self.pipeline.run_model(true_crops)}
        methods |= {"fsr restore, saved crop": [], "fsr restore, output image": []}
        errors = []
        for photo, faces in zip(photos, self.pipeline.process_images(images), strict=True):
            matches = [(self.compute_landmark_error(face, photo), face.get_best_crop()) for face in faces]
            found = ((error, crop) for error, crop in matches if crop is not None and error < MAX_LANDMARK_ERROR)
            error, crop = next(found, (np.inf, torch.zeros_like(true_crops[0])))
            errors.append(error)
            methods["fsr restore, saved crop"].append(crop)
            output = composite_faces(LayeredImage(photo.image), faces, UPSCALE_FACTOR).color
            methods["fsr restore, output image"].append(self.align_photo(photo.resize_photo(output)))
        return methods, errors

    def print_rows(self, probes: list[Photo], factor: float) -> None:
        results: dict[str, list[Tensor]] = defaultdict(list)
        errors: list[float] = []
        reference = self.pipeline.reference_landmarks
        for start in range(0, len(probes), BATCH_SIZE):
            batch = probes[start : start + BATCH_SIZE]
            size = [round(length / factor) for length in batch[0].image.size]
            methods, batch_errors = self.render_methods(
                [photo.resize_photo(photo.image.resize(size, Image.Resampling.BICUBIC)) for photo in batch]
            )
            errors += batch_errors
            hr = convert_to_scored_luma(convert_to_float(torch.stack([self.align_photo(photo) for photo in batch])))
            labels = torch.tensor([photo.subject_index for photo in batch])
            for name, faces in methods.items():
                scores = self.embed_faces(faces) @ self.gallery.T
                psnr = compute_psnr(convert_to_scored_luma(convert_to_float(torch.stack(faces))), hr)
                genuine = scores[torch.arange(len(batch)), labels]
                results[name].append(torch.stack([100.0 * (scores.argmax(1) == labels), genuine, psnr], 1))
        steps = [compute_scale(estimate_similarity(reference, photo.landmarks)) for photo in probes]
        eye_distance = (
            self.pipeline.reference_eye_distance * np.median(steps) / factor
        )  # As the size limit measures it.
        print(f"\nDownsampled {factor:g}×: {eye_distance:.1f} px between the eyes, ", end="")
        print(f"{np.isfinite(errors).mean():.1%} detected, median landmark error {np.median(errors):.3f} eye distances")
        print("\n| Method | Rank-1 | Mean genuine score | PSNR |\n|---|---|---|---|")
        for name, rows in results.items():
            rank1, genuine_score, mean_psnr = torch.cat(rows).mean(0).tolist()
            psnr_cell = "" if "crop" in name else f"{mean_psnr:.2f}"  # A crop's alignment differs from the original's.
            print(f"| {name} | {rank1:.1f} | {genuine_score:.4f} | {psnr_cell} |", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("--recognizer", required=True)
    parser.add_argument("--landmarks-file", type=Path, help="the true landmarks (default: detected at full resolution)")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--factors", type=float, nargs="+", default=[1, 4, 6])
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--subject-count", type=int, help="use only the first subjects, for a quick run")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    pipeline = FacePipeline(load_model(arguments.model, device), device)
    gallery, probes = read_photos(arguments, device)
    print(f"{len(gallery):,} gallery subjects, {len(probes):,} probes")
    recognizer = create_recognizer(arguments.recognizer, pipeline.reference_landmarks).to(device)
    scorer = PipelineScorer(pipeline, recognizer, gallery)
    for factor in arguments.factors:
        scorer.print_rows(probes, factor)


if __name__ == "__main__":
    main()
