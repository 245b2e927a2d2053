import csv
import shutil
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from fsr.cli.config import compose_config
from fsr.evaluation.groups import Groups
from fsr.export.exporter import export_model
from fsr.io.hashes import compute_content_hash, compute_sha256
from fsr.io.torchscript import serialize_torchscript
from fsr.metrics import compute_verification_metrics
from fsr.models.base import Restorer
from fsr.models.registry import MODELS
from fsr.paths import ASSET_DIRECTORY
from fsr.recognition.lbp import LbpRecognizer
from fsr.serialization import RecognizerIdentity

pytestmark = pytest.mark.usefixtures("skip_plots")
HEADLINE = ("psnr_y", "ssim_y", "psnr_rgb", "identity_similarity", "rank1", "eer")


def select_headline(result):
    return {name: result[name] for name in HEADLINE}


def read_probe_rows(model, name="out"):
    with Path(name, "per_image.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["model"] == model]


def list_test_subjects(orl_dataset):
    return sorted({record.subject for record in orl_dataset.get_split("test").records})


def test_the_default_run_scores_the_pretrained_models_and_labels_the_loss_recognizer(run_fsr):
    result = run_fsr("evaluate", "data.max_probes_per_subject=1")
    assert result.status == 0
    assert all(text in result.output for text in ("high_resolution", "bicubic", "face_unet_x8", "compact*"))
    (directory,) = Path("outputs").iterdir()
    expected = {"metrics.json", "per_image.csv", "results.md", "results.tex", "report.html"}
    assert {path.name for path in directory.iterdir()} == expected


def test_saved_arrays_and_rows_reproduce_the_metrics(evaluate, create_model, device):
    create_model("a", loss_recognizers=[RecognizerIdentity(name="edgeface", family="edgeface")])
    overrides = ("extra_recognizers=[compact]", "save_scores=true", "save_embeddings=true", f"device={device}")
    metrics = evaluate("models=[a.safetensors]", "data.max_probes_per_subject=3", *overrides)
    results, rows = metrics["results"], read_probe_rows("a")
    assert list(results) == ["high_resolution", "bicubic", "a"]
    assert results["high_resolution"]["psnr_y"] is None
    assert results["a"]["tar_at_far_1e-3"] is None
    assert results["a"]["psnr_y"] == pytest.approx(np.mean([float(row["psnr_y"]) for row in rows]))
    assert results["a"]["rank1"] == pytest.approx(100 * np.mean([row["rank"] == "1" for row in rows]))
    assert [one["is_in_loss"] for one in results["a"]["recognizers"].values()] == [False, True]
    assert metrics["protocol"]["models"]["a"]["weights_sha256"] == compute_sha256(Path("a.safetensors"))

    scores, is_mated = np.load("out/scores/compact/a.npy"), np.eye(8, dtype=bool).repeat(3, 0)
    expected_eer = compute_verification_metrics(scores[is_mated], scores[~is_mated])["eer"]
    assert results["a"]["recognizers"]["compact"]["eer"] == pytest.approx(expected_eer)
    probes, gallery = (Path("out/embeddings/compact", name) for name in ("a/probes.npy", "high_resolution/gallery.npy"))
    np.testing.assert_allclose(np.load(probes) @ np.load(gallery).T, scores, atol=1e-3)
    assert probes.stat().st_mode & 0o077 == 0

    low, high = results["a"]["intervals"]["psnr_y"]
    difference = results["a"]["difference_from_bicubic"]["psnr_y"]
    assert low < results["a"]["psnr_y"] < high
    assert difference["value"] == pytest.approx(results["a"]["psnr_y"] - results["bicubic"]["psnr_y"])
    assert np.ptp(difference["interval"]) < high - low


def test_no_metric_depends_on_the_batch_size(evaluate):
    overrides = ("degradation=realistic", "data.max_probes_per_subject=2")
    results = [
        evaluate(*overrides, f"batch_size={size}", name=f"out{size}")["results"]["bicubic"] for size in (1, 2, 7)
    ]
    assert select_headline(results[0]) == pytest.approx(select_headline(results[1]), abs=1e-4)
    assert select_headline(results[0]) == pytest.approx(select_headline(results[2]), abs=1e-4)


@pytest.mark.parametrize(("restores_gallery", "gallery_pass_count"), [(False, 1), (True, 4)])
def test_each_face_is_embedded_once(evaluate, create_model, monkeypatch, restores_gallery, gallery_pass_count):
    create_model("a")
    counts, forward = [], LbpRecognizer.forward
    monkeypatch.setattr(
        LbpRecognizer, "forward", lambda self, faces: (counts.append(len(faces)), forward(self, faces))[1]
    )
    overrides = ("data.max_probes_per_subject=2", f"restore_gallery={restores_gallery}")
    results = evaluate("models=[a.safetensors,a.safetensors]", *overrides)["results"]
    assert sum(counts) == 8 * gallery_pass_count + 16 * 4
    assert select_headline(results["a"]) == select_headline(results["a_2"])


def test_a_model_scores_the_same_as_a_file_a_run_and_torchscript(evaluate, create_model, orl_dataset, device):
    seen = orl_dataset.get_split("test").records[5]
    model = create_model("a", training_image_hashes={seen.content_hash})
    Path("run").mkdir()
    shutil.copy("a.safetensors", "run/model.safetensors")
    export_model(model, Path("run/model.pt"))
    overrides = ("data.max_probes_per_subject=2", f"device={device}")
    script = evaluate("models=[run/model.pt]", *overrides, name="script")
    metrics = evaluate("models=[a.safetensors,run]", *overrides)
    for protocol in (script["protocol"], metrics["protocol"]):
        assert (protocol["seen_subject_count"], protocol["gallery_subject_count"]) == (1, 7)
    assert seen.subject not in {row["subject"] for row in read_probe_rows("bicubic")}
    assert select_headline(metrics["results"]["a"]) == select_headline(metrics["results"]["run"])
    assert script["results"]["run.pt"]["psnr_y"] == pytest.approx(metrics["results"]["a"]["psnr_y"], abs=1e-2)


def test_torchscript_from_another_tool_has_its_known_complexity(evaluate, run_fsr):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 48, 1), torch.nn.PixelShuffle(4))
    Path("other.pt").write_bytes(serialize_torchscript(network))
    complexity = evaluate("models=[other.pt]", "data.max_probes_per_subject=1")["results"]["other.pt"]["complexity"]
    assert (complexity["parameter_count"], complexity["multiply_add_count"]) == (4 * 48, 3 * 48 * 8 * 8)
    assert "maps (2, 3, 16, 16) to (2, 3, 64, 64)" in run_fsr("evaluate", "models=[other.pt]").error_output


def test_a_method_is_fitted_on_training_subjects_only(evaluate, monkeypatch, orl_dataset):
    fitted_counts = []

    class MeanFace(Restorer):
        def fit(self, batches):
            assert all(torch.equal(first.hr, second.hr) for first, second in zip(batches, batches, strict=True))
            faces = torch.cat([batch.hr for batch in batches])
            fitted_counts.append(len(faces))
            self.face = faces.mean(0)

        def forward(self, lr):
            return self.face.expand(len(lr), -1, -1, -1)

    monkeypatch.setitem(MODELS.entries, "mean_face", MeanFace)
    metrics = evaluate("models=[mean_face]", "split=all", "data.max_probes_per_subject=1")
    assert fitted_counts == [len(orl_dataset.get_split("train"))]
    assert (metrics["protocol"]["seen_subject_count"], metrics["protocol"]["gallery_subject_count"]) == (28, 12)
    assert metrics["results"]["mean_face"]["rank1"] == pytest.approx(100 / 12)


def test_another_tools_outputs_are_matched_by_name(evaluate, run_fsr):
    overrides = ("data.max_probes_per_subject=2", "restore_gallery=true")
    evaluate("save_degraded_probes=true", *overrides, name="first")
    paths = sorted(Path("first/degraded_probes").rglob("*.png"))
    outputs = [Path("tool é", path.parent.name, f"{path.stem}.bmp") for path in paths]
    for path, output in zip(paths, outputs, strict=True):
        output.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((32, 32), Image.Resampling.BICUBIC).save(output)
    results = evaluate("models=[tool é]", *overrides)["results"]
    assert len(paths) == 24
    assert results["tool é"]["psnr_y"] == pytest.approx(results["bicubic"]["psnr_y"], abs=0.02)

    command = ("evaluate", "image_size=32", "scale=4", "models=[tool é]", *overrides)
    Image.new("RGB", (32, 31)).save(outputs[4])
    assert f"{outputs[4]} is 31×32" in run_fsr(*command).error_output
    outputs[4].unlink()
    assert f"lacks 1 of 24 outputs: {paths[4].parent.name}/{paths[4].name}" in run_fsr(*command).error_output


def test_a_sweep_has_each_model_at_the_scales_that_it_supports(evaluate, create_model):
    create_model("x2", scale=2)
    create_model("blind", scale=None)
    overrides = ("sweep.scales=[2,4]", "sweep.degradations=[bicubic,realistic]", "sweep.shifts=[1]")
    metrics = evaluate("models=[x2.safetensors,blind.safetensors]", "data.max_probes_per_subject=1", *overrides)
    points = {(point["degradation"], point["scale"], point["shift"]): point for point in metrics["sweep"]}
    psnr = {key: point["results"]["bicubic"]["psnr_y"] for key, point in points.items()}
    assert len(points) == 8
    assert all(
        ("x2" in point["results"]) == (point["scale"] == 2) and "blind" in point["results"] for point in points.values()
    )
    assert psnr["bicubic", 2, 0] > psnr["bicubic", 4, 0] > psnr["realistic", 4, 0]
    assert psnr["bicubic", 4, 1] != psnr["bicubic", 4, 0] == metrics["results"]["bicubic"]["psnr_y"]
    assert points["bicubic", 2, 0]["eye_distance"] == pytest.approx(35.24 / 8, abs=0.01)


def test_groups_have_rows_with_counts(evaluate, orl_dataset):
    subjects = list_test_subjects(orl_dataset)
    lines = [f"{'é' if index < 3 else 'b'};{subject};" for index, subject in enumerate(subjects[:7])]
    Path("groups.csv").write_text("\r\n".join(["My study;;", "Group;Subject ID;Note", *lines, ";;"]), "utf-8-sig")
    metrics = evaluate("groups_file=groups.csv", "data.max_probes_per_subject=2")
    counts = {name: (group["probe_subject_count"], group["probe_count"]) for name, group in metrics["groups"].items()}
    assert counts == {"é": (3, 6), "b": (4, 8), "(unlisted)": (1, 2)}
    for name, group in metrics["groups"].items():
        rows, result = [row for row in read_probe_rows("bicubic") if row["group"] == name], group["results"]["bicubic"]
        assert result["rank1"] == pytest.approx(100 * np.mean([row["rank"] == "1" for row in rows]))
        assert result["psnr_y"] == pytest.approx(np.mean([float(row["psnr_y"]) for row in rows]))


def test_pairs_leave_out_seen_subjects_and_degrade_the_second_face(evaluate, create_model):
    content_hash = compute_content_hash((ASSET_DIRECTORY / "orl/s01/09.png").read_bytes())
    create_model("a", training_image_hashes={content_hash})
    lines = [f"s{n:02}\t1\t1\ns{n:02}\t1\ts{n + 1:02}\t1" for n in range(1, 13)]
    Path("pairs.txt").write_text("\n".join(["10\t1", *lines]))
    metrics = evaluate("pairs_file=pairs.txt", "models=[a.safetensors]", "data.max_probes_per_subject=1")
    assert metrics["protocol"]["pairs"] == {"pair_count": 22, "seen_pair_count": 2, "failed_pair_count": 0}
    assert metrics["results"]["high_resolution"]["pair_accuracy"] == 100
    assert 50 < metrics["results"]["bicubic"]["pair_accuracy"] < 100


def test_false_matches_are_counted_at_the_threshold_of_the_originals(evaluate):
    metrics = evaluate("split=all", "data.max_probes_per_subject=1", "save_scores=true")
    original, restored = (np.load(f"out/scores/lbp/{name}.npy")[~np.eye(40, dtype=bool)] for name in metrics["results"])
    assert metrics["results"]["high_resolution"]["false_match_rate"] == pytest.approx(100 / 1560, rel=1e-4)
    expected = 100 * np.mean(restored > np.sort(original)[-2])
    assert metrics["results"]["bicubic"]["false_match_rate"] == pytest.approx(expected, rel=1e-4)


def test_a_real_probe_with_no_detected_face_is_a_miss(evaluate, face_directory):
    for path in sorted(face_directory.glob("s0[1-3]/01.png")):
        for directory, size in (("gallery", (92, 112)), ("probes", (46, 56))):
            Path(directory, path.parent.name).mkdir(parents=True)
            Image.open(path).resize(size).save(Path(directory, path.parent.name, path.name))
    Image.new("L", (46, 56)).save("probes/s01/blank.png")
    shutil.copytree("probes/s02", "probes/stranger")
    metrics = evaluate("data=image_directory", "data.gallery_directory=gallery", "data.probe_directory=probes")
    counts = [metrics["protocol"][f"{name}_count"] for name in ("probe", "failed_probe", "unenrolled_probe")]
    assert counts == [4, 1, 1]
    assert (metrics["results"]["bicubic"]["rank1"], metrics["results"]["bicubic"]["psnr_y"]) == (75, None)
    assert metrics["results"]["high_resolution"]["rank1"] is None
    assert read_probe_rows("bicubic")[-1]["file"] == "s01/blank.png"


def test_a_selected_method_is_named_as_typed(evaluate):
    assert list(evaluate("model=lanczos")["results"]) == ["high_resolution", "bicubic", "lanczos"]


def test_tiny_real_probes_are_scored(evaluate, face_directory):
    for path in shutil.copytree(face_directory, Path("tiny")).rglob("*.png"):
        Image.open(path).resize((7, 7)).save(path)
    directories = (f"data.gallery_directory={face_directory}", "data.probe_directory=tiny")
    protocol = evaluate("data=image_directory", "data.alignment=none", *directories)["protocol"]
    assert (protocol["probe_count"], protocol["failed_probe_count"]) == (24, 0)


def test_the_papers_experiment_scores_every_image_of_each_test_set(evaluate, face_directory):
    assert compose_config("train", ["experiment=celeba_x8"])["data"]["alignment"] == "none"
    Path("helen").mkdir()
    crop = Image.open(face_directory / "s01/01.png").convert("L").resize((32, 32))
    crop.save("helen/1.png")
    roots = (
        f"data.root={face_directory / 's02'}",
        f"data.test_roots.celeba={face_directory}",
        "data.test_roots.helen=helen",
    )
    test_sets = evaluate("experiment=celeba_x8", *roots)["test_sets"]
    assert [one["protocol"]["probe_count"] for one in test_sets.values()] == [24, 1]
    upsampled = crop.resize((8, 8), Image.Resampling.BICUBIC).resize((32, 32), Image.Resampling.BICUBIC)
    result = test_sets["helen"]["results"]["bicubic"]
    assert result["psnr_y"] == pytest.approx(peak_signal_noise_ratio(np.array(crop), np.array(upsampled)), abs=0.02)
    assert result["rank1"] is None
    assert 0 < result["identity_similarity"] < 1
    assert "no identities" in Path("out/results.md").read_text()


def test_lpips_is_wired_to_the_library(evaluate, run_fsr, monkeypatch):
    """AlexNet's own weights are a download, so random ones stand in for them."""
    import torchvision

    with torch.device("meta"):
        alexnet = torchvision.models.alexnet()
    for parameter in alexnet.features.to_empty(device="cpu").parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    monkeypatch.setattr(torchvision.models, "alexnet", lambda **_: alexnet)
    results = evaluate("metrics.lpips=true", "data.max_probes_per_subject=1")["results"]
    assert results["bicubic"]["lpips"] > results["high_resolution"]["lpips"] == 0

    def fail_download(**_):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr(torchvision.models, "alexnet", fail_download)
    assert "alexnet-owt" in run_fsr("evaluate", "metrics.lpips=true", "models=[]").error_output


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("models=[a.safetensors] scale=2 sweep.scales=[8]", "a supports none of the requested scales"),
        ("models=[a.safetensors] image_size=64", "needs image_size=[32,32]"),
        ("models=[shifted.safetensors]", "another framing"),
        ("models=[absent]", "absent is not a model"),
        ("models=[face_unet]", "Run fsr train model=face_unet"),
        ("metrics.crop_border=11", "metrics.crop_border=11"),
        ("sweep.shifts=[5]", "Use up to 1"),
        ("sweep.degradations=[fog]", "degradation=fog does not exist"),
        ("split=train", "split=train is invalid"),
        ("data.probe_directory=.", "Set both"),
        ("groups_file=table.csv", "names none of the tested subjects"),
        ("pairs_file=table.csv", "table.csv, line 2"),
        ("output_directory=.", "is occupied"),
    ],
)
def test_bad_input_is_refused_before_any_scoring(run_fsr, create_model, monkeypatch, overrides, message):
    create_model("a")
    create_model("shifted", reference_landmarks=[(1, 1)] * 5)
    Path("table.csv").write_text("subject,group\nnobody,a\n")
    monkeypatch.setattr(LbpRecognizer, "forward", lambda *_: pytest.fail("a face was embedded"))
    result = run_fsr("evaluate", "image_size=32", "scale=4", "models=[]", *overrides.split())
    assert result.status == 1
    assert message in result.error_output
    assert not list(Path().glob("outputs/*"))


def test_a_model_that_returns_nan_is_named(run_fsr, create_model):
    model = create_model("broken")
    torch.nn.init.constant_(model.restorer.head.weight, torch.nan)
    model.save_file(Path("broken.safetensors"))
    result = run_fsr(
        "evaluate", "image_size=32", "scale=4", "models=[broken.safetensors]", "data.max_probes_per_subject=1"
    )
    assert "broken returns values that are not finite" in result.error_output


def test_group_subjects_match_as_a_spreadsheet_saves_them(tmp_path):
    (path := tmp_path / "groups.csv").write_text("subject,group\n7,a\n0,a\nJosé\xa0Ruiz,b\n", "utf-8")
    assert Groups(path).assign_groups(["007", "000", "José Ruiz", "70"]) == ["a", "a", "b", "(unlisted)"]
