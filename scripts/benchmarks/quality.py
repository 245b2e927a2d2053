"""Quality measures, `fsr assess-quality`, the quality study, occlusion and the classical recognizers."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.harness import Context, Measurement, MissingInputError, run_fsr, time_call
from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.data.settings import DataSettings
from fsr.degradation.occlusion import OcclusionDegradation
from fsr.faces.alignment import get_reference_landmarks
from fsr.models.base import ExampleBatch
from fsr.models.fuzzy_pca import FuzzyPca
from fsr.ops.color import convert_to_uint8
from fsr.ops.resize import resize_bicubic
from fsr.paths import ASSET_DIRECTORY
from fsr.quality.il_niqe import compute_il_niqe_features
from fsr.quality.scene_statistics import compute_brisque_features, compute_niqe_features
from fsr.quality.score import QualityModel
from fsr.recognition.registry import create_recognizer

IMAGE_SIZE = (128, 128)


def open_faces(context: Context) -> FaceSet:
    return FaceDataset(DataSettings(name="orl"), image_size=IMAGE_SIZE, scale=1, device=context.device).all_faces


def time_batches(name: str, function: Callable[[Tensor], object], faces: Tensor) -> Iterator[Measurement]:
    for batch_size in (1, 64):
        rate = batch_size / time_call(partial(function, faces[:batch_size]))
        yield Measurement(f"{name}, batch {batch_size}", rate, "faces/s")


def measure_brisque(context: Context) -> Iterator[Measurement]:
    try:
        import cv2
        from piq.brisque import _natural_scene_statistics

        compute_opencv_features = cv2.quality.QualityBRISQUE_computeFeatures  # type: ignore[attr-defined]
    except (ImportError, AttributeError) as error:
        raise MissingInputError("needs opencv-contrib-python-headless and piq") from error

    def run_opencv(images: Tensor) -> None:
        for image in images.numpy():
            compute_opencv_features(image)

    def run_piq(luma: Tensor) -> None:  # piq.brisque without its regressor, which it would download.
        _natural_scene_statistics(luma)
        _natural_scene_statistics(torch.nn.functional.interpolate(luma, scale_factor=0.5))

    faces = open_faces(context).read_faces(range(256), context.device)
    cases = {"256 faces": faces, "1 face": faces[:1], "one 720p photo": resize_bicubic(faces[:1], (720, 1280))}
    for name, images in cases.items():
        grey = convert_to_uint8(images[:, :1])
        peer_seconds = {
            "OpenCV": time_call(partial(run_opencv, grey[:, 0].cpu()), 5),
            "piq": time_call(partial(run_piq, grey.float())),
        }
        peer = min(peer_seconds, key=peer_seconds.__getitem__)
        rate = len(images) / time_call(partial(compute_brisque_features, images), 5)
        target = "3×" if len(images) > 1 else ""
        yield Measurement(f"BRISQUE features, {name}", rate, "images/s", peer, len(images) / peer_seconds[peer], target)


def measure_quality_measures(context: Context) -> Iterator[Measurement]:
    faces = open_faces(context).read_faces(range(64), context.device)
    model = QualityModel(get_reference_landmarks()).to(context.device)
    yield from time_batches("quality_score", model, faces)
    yield from time_batches("NIQE features", compute_niqe_features, model.cropper.crop_faces(faces))
    yield from time_batches("IL-NIQE features", compute_il_niqe_features, model.cropper.crop_faces(faces))


def measure_quality_commands(context: Context) -> Iterator[Measurement]:
    for name, path in {"1 photo": ASSET_DIRECTORY / "example.png", "398 photos": ASSET_DIRECTORY / "orl"}.items():
        usage = run_fsr("assess-quality", path, "--device", context.device)
        yield Measurement(f"fsr assess-quality, {name}", usage.seconds, "s")
    settings = ["data.max_probes_per_subject=3", f"device={context.device}", "evaluation_recognizer=gabor_kfa"]
    usage = run_fsr("evaluate", "experiment=quality", *settings, f"output_directory={context.work_directory / 'study'}")
    yield Measurement("Quality study, 960 distorted probes", usage.seconds, "s")


@torch.no_grad()
def measure_occlusion(context: Context) -> Iterator[Measurement]:
    face_set, device = open_faces(context), context.device
    faces, subject_indices = face_set.read_faces(range(len(face_set)), device), face_set.subject_indices
    occlusion, generator = OcclusionDegradation(scale=1, image_size=IMAGE_SIZE).to(device), torch.Generator(device)
    yield from time_batches(
        "Occlusion", lambda hr: occlusion(hr, occlusion.sample_parameters(len(hr), generator)), faces
    )
    model = FuzzyPca(scale=1, image_size=IMAGE_SIZE).to(device)
    seconds = time_call(partial(model.fit, [ExampleBatch(faces, faces, subject_indices)]), 1)
    yield Measurement(f"fuzzy_pca, fitting {len(faces)} faces", seconds, "s")
    yield from time_batches("fuzzy_pca", model, faces)
    for name in ("gabor_kfa", "elastic_graph_matching"):
        recognizer = create_recognizer(name, get_reference_landmarks()).to(device)
        recognizer.fit([(faces, subject_indices)])
        yield from time_batches(f"{name} embeddings", recognizer, faces)
    embeddings = recognizer(faces)
    seconds = time_call(partial(recognizer.compute_scores, embeddings, embeddings))
    yield Measurement("elastic_graph_matching scores", len(faces) ** 2 / seconds, "pairs/s")
