import json
import runpy
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import correlate

from fsr.data.settings import DataSettings
from fsr.data.sources import list_fei
from fsr.degradation.fei import FeiDegradation
from fsr.errors import InputError
from fsr.ops.color import convert_to_uint8
from fsr.paths import CONFIG_DIRECTORY


@pytest.fixture
def fei_directory(tmp_path, create_examples):
    """Grey 120×100 faces in the layout of the FEI release, two for each subject."""
    for directory, suffix, subjects in (("trainingFaces", "h", range(10)), ("testFaces", "test", range(10, 13))):
        (tmp_path / "fei" / directory).mkdir(parents=True)
        faces = create_examples([10 * subject + index for subject in subjects for index in (2, 3)], 4, (120, 100)).hr
        for number, face in enumerate(convert_to_uint8(faces), 1):
            Image.fromarray(face[0].numpy()).save(tmp_path / "fei" / directory / f"{number}_{suffix}.jpg")
    return tmp_path / "fei"


def test_degradation_is_a_zero_padded_mean_filter_then_edge_replicating_bicubic():
    hr = torch.rand(1, 3, 24, 20)
    blurred = correlate(hr[0, 0].numpy(), np.full((4, 4), 1 / 16), mode="constant", origin=-1)
    expected = np.asarray(Image.fromarray(np.pad(blurred, 8, "edge")).resize((9, 10), Image.Resampling.BICUBIC))
    lr = FeiDegradation(scale=4, image_size=(24, 20))(hr, {})
    np.testing.assert_allclose(lr[0, 0], expected[2:-2, 2:-2], atol=0.501 / 255)


def test_consecutive_files_share_a_subject(fei_directory):
    images = {image.name: image for image in list_fei(DataSettings(name="fei", root=fei_directory)).images}
    assert images["trainingFaces/9_h.jpg"].subject == images["trainingFaces/10_h.jpg"].subject
    assert len({image.subject for image in images.values()}) == 10 + 6  # Every test face is scored.
    assert sum(image.split == "test" for image in images.values()) == 6


def test_wrong_layout_is_named(fei_directory):
    with pytest.raises(InputError, match="no images in trainingFaces/"):
        list_fei(DataSettings(name="fei", root=fei_directory.parent))
    (fei_directory / "testFaces" / "1_test.jpg").rename(fei_directory / "testFaces" / "copy.jpg")
    with pytest.raises(InputError, match=r"copy\.jpg is not named"):
        list_fei(DataSettings(name="fei", root=fei_directory))


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_experiment_runs_under_both_commands(command, fei_directory, run_fsr, tmp_path):
    result = run_fsr(command, "experiment=fei", f"data.root={fei_directory}", "model=lcr", "output_directory=out")
    assert result.status == 0, result.error_output
    results = json.loads((tmp_path / "out" / "metrics.json").read_text())["results"]
    assert results["model" if command == "train" else "lcr"]["psnr_y"] > 20


def test_reproduction_script_prints_the_published_score(fei_directory, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["reproduce_fei.py", str(fei_directory), "--methods", "bicubic", "lcr"])
    runpy.run_path(str(CONFIG_DIRECTORY.parent / "scripts" / "reproduce_fei.py"), run_name="__main__")
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["| `bicubic`", "| `lcr`"]
    assert rows[1][2].startswith("32.76")
