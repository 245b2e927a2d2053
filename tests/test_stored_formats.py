"""What a release wrote must open in every later version. Never regenerate the fixtures; add one for a new format."""

import json
import shutil
from pathlib import Path

import pytest

import fsr
from fsr.devices import CPU

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format*"))


def read_results(directory):
    return json.loads((directory / "metrics.json").read_text())["results"]["model"]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_model_file_opens_with_its_metadata(fixture):
    model = fsr.load_model(fixture / "model.safetensors", CPU)
    assert (model.metadata.scale, len(model.metadata.training_image_hashes)) == (4, 280)
    assert model.restorer.head.weight.any()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_output_directory_gives_its_stored_results_and_trains_on(run_fsr, tmp_path, fixture):
    directory = shutil.copytree(fixture, tmp_path / "run")
    assert run_fsr("train", "resume_from=run").status == 0
    assert read_results(directory)["psnr_y"] == pytest.approx(read_results(fixture)["psnr_y"], abs=0.005)
    assert "from step 4" in run_fsr("train", "resume_from=run", "trainer.max_steps=5").output
