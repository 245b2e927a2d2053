import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from fsr.degradation.distortions import DISTORTIONS
from fsr.evaluation.quality_analysis import QualitySamples, analyze_samples
from fsr.evaluation.quality_study import assign_conditions
from fsr.quality.assessor import MEASURE_SIGNS


@given(probe_count=st.integers(1, 2000), seed=st.integers(0, 100))
def test_no_probe_has_a_condition_twice(probe_count, seed):
    conditions = assign_conditions(probe_count, seed)
    assert np.unique(conditions, axis=1).shape == conditions.shape
    assert (np.bincount(conditions[0]) >= (40 if probe_count <= 75 else 5)).all()
    assert (set(conditions[1]), set(conditions[2])) == (set(range(8)), {1, 2, 3, 4, 5})


def test_analysis_respects_each_measures_direction():
    labels, levels = np.arange(200) % 2, np.linspace(1, 5, 200)
    scores = np.where(labels[:, None] == np.arange(2), 1 - 0.2 * levels[:, None], 0.21)
    measures = {"noise": levels, "sharpness": levels}
    gallery = {"noise": np.zeros(2), "sharpness": np.full(2, 9.0)}
    samples = QualitySamples([""] * 200, labels, np.full(200, "jpeg"), levels, measures, gallery, {"toy": scores})
    results, _ = analyze_samples(samples)
    noise, sharpness = (results[name]["recognizers"]["toy"] for name in measures)
    assert (noise["starting_fnmr"], noise["fnmr_after_discard"], sharpness["fnmr_after_discard"]) == (5, 0, 6.25)
    assert noise["kept"]["60"]["eer"] == 0 < noise["kept"]["100"]["eer"] < sharpness["kept"]["60"]["eer"]
    assert noise["genuine_correlation"] == pytest.approx(-1)
    assert results["noise"]["level_correlations"]["motion_blur"] is None


def test_study_writes_results_that_its_samples_reproduce(run_fsr, face_directory, tmp_path, device):
    data = ["data=image_directory", f"data.root={face_directory}", "data.max_probes_per_subject=1", f"device={device}"]
    result = run_fsr("evaluate", "experiment=quality", *data, "evaluation_recognizer=compact", "output_directory=study")
    assert result.status == 0
    results = json.loads((tmp_path / "study/metrics.json").read_text())["results"]
    rows = list(csv.DictReader((tmp_path / "study/per_sample.csv").read_text().splitlines()))
    assert list(results) == list(MEASURE_SIGNS)
    assert len(rows) == 2 * 5 * len(DISTORTIONS)
    noisy = [(float(row["level"]), float(row["noise"])) for row in rows if row["distortion"] == "poisson_noise"]
    assert results["noise"]["level_correlations"]["poisson_noise"] == pytest.approx(spearmanr(noisy).statistic)
    assert results["noise"]["level_correlations"]["poisson_noise"] > 0.9
    correlation = spearmanr([(float(row["quality_score"]), float(row["genuine_compact"])) for row in rows]).statistic
    assert results["quality_score"]["recognizers"]["compact"]["genuine_correlation"] == pytest.approx(correlation)
    assert correlation > 0.4
    page = (tmp_path / "study/report.html").read_text("utf-8")
    assert all(f'alt="DET curves, kept by {name}"' in page for name in MEASURE_SIGNS)
    assert "quality_score" in result.output


def test_study_refuses_data_without_mated_faces(run_fsr, face_directory):
    for path in face_directory.glob("*/0[23].png"):
        path.unlink()
    result = run_fsr("evaluate", "experiment=quality", "data=image_directory", f"data.root={face_directory}")
    assert result.status == 1
    assert "2 or more images each; got 0" in result.error_output
