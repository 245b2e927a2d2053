import json

import pytest
import torch

from fsr.faces.alignment import get_reference_landmarks
from fsr.models.restoration_model import RestorationModel, create_restorer
from fsr.serialization import ModelMetadata


def refuse_constant(name):
    raise ValueError(f"{name} is not strict JSON")


@pytest.fixture
def evaluate(run_fsr, tmp_path):
    """Run `fsr evaluate` on 32×32 faces at scale 4, and return metrics.json."""

    def run_evaluation(*overrides, name="out"):
        settings = ("image_size=32", "scale=4", "models=[]", "device=cpu", "metrics.resample_count=50")
        result = run_fsr("evaluate", *settings, "evaluation_recognizer=lbp", f"output_directory={name}", *overrides)
        assert result.status == 0, result.error_output
        return json.loads((tmp_path / name / "metrics.json").read_text(), parse_constant=refuse_constant)

    return run_evaluation


@pytest.fixture
def skip_plots(monkeypatch):
    monkeypatch.setattr("fsr.reporting.plots.encode_plot", lambda *_: "")


@pytest.fixture
def create_model(tmp_path):
    """Save a small face_unet for 32×32 faces as NAME.safetensors, with a random residual."""

    def save_model(name, **fields):
        defaults = {
            "model": {"name": "face_unet", "widths": [8, 8, 32], "transformer_depth": 1},
            "scale": 4,
            "image_size": (32, 32),
            "reference_landmarks": get_reference_landmarks((32, 32)).tolist(),
        }
        metadata = ModelMetadata(**defaults | fields)
        model = RestorationModel(create_restorer(metadata), metadata).eval()
        torch.nn.init.normal_(model.restorer.head.weight, std=0.3)
        model.save_file(tmp_path / f"{name}.safetensors")
        return model

    return save_model
