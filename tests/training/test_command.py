import functools
import json
import shutil
import warnings

import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fsr
from fsr.io.torchscript import load_torchscript
from fsr.models.face_unet import FaceUNet

PLUGIN = """
import fsr, torch

@fsr.register_model("gain")
class Gain(fsr.Restorer):
    def __init__(self, *, scale, image_size, initial_gain: float = 0.5):
        super().__init__(scale=scale, image_size=image_size)
        self.gain = torch.nn.Parameter(torch.tensor(initial_gain))

    def forward(self, lr):
        return self.gain * torch.nn.functional.interpolate(lr, self.image_size)

@fsr.register_loss("brightness")
class Brightness(fsr.Loss):
    def forward(self, sr, batch):
        return {"brightness": (sr.mean() - batch.hr.mean()).abs()}

@fsr.register_recognizer("thumbnail")
class Thumbnail(fsr.Recognizer):
    def __init__(self, *, reference_landmarks):
        identity = fsr.RecognizerIdentity(name="thumbnail", family="thumbnail")
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)

    def extract_features(self, crops):
        return [torch.nn.functional.avg_pool2d(crops, 16).flatten(1)]
"""


def read_events(directory):
    return EventAccumulator(str(directory)).Reload()


def test_run_writes_everything_without_a_warning(run_fsr, tiny_overrides, face_directory, tmp_path):
    (face_directory / "s01/broken.jpg").write_text("text")
    overrides = ("trainer.max_steps=4", "ema_decay=0.9", "loss.ssim_weight=0.02", "output_directory=run")
    with warnings.catch_warnings(record=True) as caught:
        result = run_fsr("train", *tiny_overrides, *overrides)
    assert (result.status, [str(warning.message) for warning in caught]) == (0, [])
    assert "broken.jpg cannot be read" in result.output
    directory = tmp_path / "run"
    results = json.loads((directory / "metrics.json").read_text(), parse_constant=pytest.fail)["results"]
    assert list(results) == ["high_resolution", "bicubic", "model"]
    assert {"psnr_y", "ssim_y", "identity_similarity", "rank1", "eer"} <= results["model"].keys()
    tags = read_events(directory).Tags()
    assert {f"train/{name}" for name in ("pixel", "ssim", "embedding", "total")} <= set(tags["scalars"])
    assert {f"validation/{name}" for name in ("total", "psnr_y", "ssim_y", "rank1", "eer")} <= set(tags["scalars"])
    assert {"speed/images_per_second", "speed/data_wait_share"} <= set(tags["scalars"])
    assert tags["images"]
    lr, model = torch.rand(3, 3, 8, 8), fsr.load_model(directory)
    torch.testing.assert_close(load_torchscript(directory / "model.pt")[0](lr), model(lr))
    assert len(model.metadata.training_image_hashes) == 12
    for text in (b"s01", bytes(tmp_path)):
        assert text not in (directory / "model.safetensors").read_bytes()
    assert torch.load(directory / "last.ckpt", weights_only=True)["schedule"]["step"] == 4
    assert (directory / "last.ckpt").stat().st_size < 1e6  # The recognizer alone has 14 MB.


def test_training_beats_bicubic_on_held_out_subjects(run_fsr, tiny_overrides, tmp_path):
    overrides = ("image_size=[48,40]", "loss=pixel", "batch_size=8", "trainer.max_steps=100", "model.widths=[16,16,32]")
    assert run_fsr("train", *tiny_overrides, *overrides, "output_directory=run").status == 0
    results = json.loads((tmp_path / "run/metrics.json").read_text())["results"]
    assert results["model"]["psnr_y"] > results["bicubic"]["psnr_y"] + 0.3


def test_time_limit_ends_the_run_before_the_step_limit(run_fsr, tiny_overrides, tmp_path):
    limits = ("trainer.max_time=00:00:00:01", "trainer.max_steps=1000000")
    assert run_fsr("train", *tiny_overrides, *limits, "loss=pixel", "output_directory=run").status == 0
    training = json.loads((tmp_path / "run/metrics.json").read_text())["training"]
    assert training["seconds"] >= 1
    assert training["step_count"] < 1000000


def test_best_validation_loss_selects_the_weights(run_fsr, tiny_overrides, tmp_path):
    overrides = ("optimizer.learning_rate=0.1", "trainer.validation_count=6", "trainer.max_steps=6", "loss=pixel")
    assert run_fsr("train", *tiny_overrides, *overrides, "output_directory=run").status == 0
    best = min(read_events(tmp_path / "run").Scalars("validation/total"), key=lambda event: event.value)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["training"]["selected_step"] == best.step


def test_fine_tuning_inherits_the_network_and_its_training_images(run_fsr, tiny_overrides, tmp_path):
    overrides = (*tiny_overrides, "model.mirror_ensemble=true", "trainer.max_steps=2")
    assert run_fsr("train", *overrides, "output_directory=first").status == 0
    overrides = ("image_size=32", "scale=2", "loss=pixel", "trainer.max_steps=0", "data.test_fraction=0.05")
    assert run_fsr("train", *overrides, "initial_weights=first", "output_directory=second").status == 0
    first, second = (fsr.load_model(tmp_path / name) for name in ("first", "second"))
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    assert (first.restorer.mirror_ensemble, second.restorer.mirror_ensemble) == (True, False)
    assert first.metadata.training_image_hashes < second.metadata.training_image_hashes
    assert [identity.name for identity in second.metadata.loss_recognizers] == ["compact"]


@pytest.mark.parametrize(("key", "value"), [("mirror_ensemble", True), ("transformer_depth", 5)])  # 5 is the default.
def test_fine_tuning_changes_only_the_given_model_setting(run_fsr, key, value):
    output = run_fsr("train", "initial_weights=face_unet_x8", f"model.{key}={value}", "--cfg", "job").output
    assert yaml.safe_load(output)["model"] == fsr.load_model("face_unet_x8").metadata.model | {key: value}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("loss.embedding_weight=0.01", 0.02),
        ("loss.feature_weight=0", 0),
        ("loss=pixel", 0),
        ("loss_recognizer=onnx", 0),
        ("loss.extra_recognizers=[own.onnx]", 0),
        ("experiment=face_unet_x8 initial_weights=null", 0),
    ],
)
def test_the_feature_term_is_a_default_of_compact_alone(run_fsr, overrides, expected):
    output = run_fsr("train", *overrides.split(), "--cfg", "job").output
    assert yaml.safe_load(output)["loss"]["feature_weight"] == expected


def test_own_loss_group_may_omit_the_settings_with_computed_defaults(run_fsr, tmp_path):
    (tmp_path / "conf/loss").mkdir(parents=True)
    (tmp_path / "conf/loss/mine.yaml").write_text("embedding_weight: 0.01")
    output = run_fsr("train", "loss=mine", "--config-dir", tmp_path / "conf", "--cfg", "job").output
    assert yaml.safe_load(output)["loss"] == {"embedding_weight": 0.01}


def test_real_pairs_train(run_fsr, tiny_overrides, face_directory, tmp_path):
    shutil.copytree(face_directory, tmp_path / "pairs/hr")
    for path in shutil.copytree(face_directory, tmp_path / "pairs/lr").rglob("*.png"):
        Image.open(path).resize((12, 14)).save(path)
    overrides = (*tiny_overrides[2:], "data=paired", "data.root=pairs", "trainer.max_steps=2", "loss=pixel")
    assert run_fsr("train", *overrides, "output_directory=run").status == 0
    assert fsr.load_model(tmp_path / "run").metadata.degradation == {"name": "paired"}


@pytest.mark.usefixtures("isolate_registries")
def test_plugins_train_and_a_resume_must_name_them(run_fsr, tiny_overrides, tmp_path):
    (tmp_path / "own_classes.py").write_text(PLUGIN)
    overrides = [item for item in tiny_overrides if not item.startswith("model.")]
    own = ("model=gain", "model.initial_gain=0.7", "loss.extra_weights.brightness=1", "loss_recognizer=thumbnail")
    result = run_fsr("train", *overrides, *own, "plugins=[own_classes]", "trainer.max_steps=8", "output_directory=run")
    assert result.status == 0, result.error_output
    assert 0.7 < fsr.load_model(tmp_path / "run").restorer.gain < 0.75
    assert read_events(tmp_path / "run").Scalars("train/brightness")
    assert "'plugins=[own_classes]'" in run_fsr("train", "resume_from=run").error_output
    assert run_fsr("train", "resume_from=run", "plugins=[own_classes]").status == 0


@pytest.mark.parametrize("name", ["José 人脸", "epoch=0-a,b", "faces (1) [2] #3 a&b o'b", "1e3", "${x}y"])
def test_any_path_needs_no_quoting_for_hydra(run_fsr, tmp_path, name):
    output = run_fsr("train", "data=image_directory", f"data.root=./{name}", "--cfg", "job").output
    assert yaml.safe_load(output)["data"]["root"] == str(tmp_path / name)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batchsize=4", "batchsize is not a setting. Did you mean batch_size?"),
        ("~loss", "loss is required. Remove the override ~loss."),
        ("~loss_recognizer.name", "loss_recognizer.name is required"),
        ("loss.embedding_weight=null", "loss.embedding_weight"),
        ("model=unet", "model=unet does not exist"),
        ("batch_size=0", "batch_size=0 is invalid"),
        ("model.widths=wide", "model.widths=wide is invalid"),
        ("optimizer.learning_rate=nan", "optimizer.learning_rate=nan is invalid"),
        ("trainer.max_time=10", "trainer.max_time=10 is not DD:HH:MM:SS"),
        ("data.root=absent", "absent is not a directory"),
        ("data.root=blank", "has no usable faces"),
        ("scale=3", "scale=3 does not divide image_size=32×32"),
        ("device=cuda:99", "device=cuda:99 is not available"),
        ("loss_recognizer.path=absent", "absent do not exist"),
        ("initial_weights=absent", "absent is not a model"),
        ("output_directory=faces", "faces is occupied"),
        ("plugins=[absent]", "plugin absent cannot be imported"),
        ("resume_from=faces", "has no config.yaml"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(run_fsr, tiny_overrides, tmp_path, override, message):
    (tmp_path / "blank").mkdir()
    (tmp_path / "blank/empty.png").touch()
    files = sorted(tmp_path.rglob("*"))
    result = run_fsr("train", *tiny_overrides, "output_directory=run", override)
    assert result.status == 1
    assert message in result.error_output.splitlines()[-1]
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize(
    ("failure", "message"), [(torch.nan, "pixel loss is nan at step 3"), (torch.OutOfMemoryError(), "batch_size=2")]
)
def test_failed_step_is_named_and_the_last_good_checkpoint_is_kept(
    run_fsr, tiny_overrides, tmp_path, monkeypatch, failure, message
):
    factors = iter([1, 1])

    def fail_at_third_step(self, lr, subject_indices):
        if isinstance(factor := next(factors, failure), Exception):
            raise factor
        return factor * self(lr)

    monkeypatch.setattr(FaceUNet, "restore_for_training", fail_at_third_step)
    result = run_fsr("train", *tiny_overrides, "trainer.max_steps=20", "output_directory=run")
    assert result.status == 1
    assert message in result.error_output
    weights = torch.load(tmp_path / "run/last.ckpt", weights_only=True)["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())
    assert not (tmp_path / "run/model.pt").exists()


def test_without_a_compiler_training_is_eager_and_says_so_once(run_fsr, tiny_overrides, monkeypatch):
    def fail_to_compile(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=fail_to_compile))
    result = run_fsr("train", *tiny_overrides, "trainer.compile=true", "trainer.max_steps=2", "augmentation=none")
    assert (result.status, result.output.count("Training eagerly")) == (0, 1)
