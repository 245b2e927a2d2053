from dataclasses import replace

import pytest
import torch

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.degradation.base import BicubicDegradation
from fsr.evaluation.training_scores import create_validator, score_trained_model
from fsr.recognition.lbp import LbpRecognizer

SETTINGS = DataSettings(name="orl", test_fraction=0.2, max_probes_per_subject=2)


def create_components(device, settings=SETTINGS, recognizer_class=LbpRecognizer):
    dataset = FaceDataset(settings, image_size=(32, 32), scale=4, device=device)
    recognizer = recognizer_class(reference_landmarks=dataset.reference_landmarks)
    return dataset, BicubicDegradation(scale=4, image_size=(32, 32)).to(device), recognizer.to(device)


@pytest.mark.usefixtures("skip_plots")
def test_validation_training_and_the_command_agree(evaluate, create_model, device):
    model, (dataset, degradation, recognizer) = create_model("a").to(device), create_components(device)
    overrides = ("split=validation", "data.max_probes_per_subject=2", f"device={device}")
    expected = evaluate("models=[a.safetensors]", *overrides)["results"]["a"]
    validate = create_validator(
        dataset, degradation, recognizer, seed=0, device=device, training_image_hashes=frozenset()
    )
    with torch.autocast(device.type, torch.bfloat16):
        scores = validate(model)
    metrics = score_trained_model(model, dataset, degradation, [recognizer], seed=0, device=device, split="validation")
    assert scores == pytest.approx({name: expected[name] for name in scores}, abs=1e-3)
    assert scores == pytest.approx({name: metrics["results"]["model"][name] for name in scores}, abs=1e-3)


def test_validation_takes_its_rates_from_real_probes(create_model, face_directory, device):
    settings = replace(SETTINGS, gallery_directory=face_directory, probe_directory=face_directory)
    options = {"seed": 0, "device": device, "training_image_hashes": frozenset(), "max_subject_count": 3}
    validate = create_validator(*create_components(device, settings), **options)
    probe_counts = []

    def restore_faces(lr):
        probe_counts.append(len(lr))
        return torch.nn.functional.interpolate(lr, scale_factor=4, mode="bilinear")

    scores = validate(restore_faces)
    assert sum(probe_counts) == 3 * 2 + 24
    assert scores["psnr_y"] > 15
    assert scores["rank1"] > 50


def test_a_recognizer_is_fitted_on_training_subjects(create_model, device):
    class FittedRecognizer(LbpRecognizer):
        def fit(self, batches):
            self.subject_count = len(torch.cat([subject_indices for _, subject_indices in batches]).unique())

    dataset, degradation, recognizer = create_components(device, recognizer_class=FittedRecognizer)
    score_trained_model(create_model("a").to(device), dataset, degradation, [recognizer], seed=0, device=device)
    assert recognizer.subject_count == 28
