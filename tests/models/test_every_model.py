"""The contract, swept over conf/model/."""

import pytest
import torch

from fsr.errors import InputError
from fsr.export.exporter import export_model
from fsr.faces.alignment import get_reference_landmarks
from fsr.metrics.fidelity import compute_psnr
from fsr.models.base import ExampleBatch
from fsr.models.loading import load_model
from fsr.models.registry import build_restorer, list_methods, read_method_config
from fsr.models.restoration_model import RestorationModel
from fsr.ops.resize import resize_bicubic
from fsr.serialization import ModelMetadata

METHODS = list_methods()
TRAINABLE_METHODS = ["srcnn", "bichannel", "position_patch", "sparse_coding", "face_unet"]
INTERPOLATION_METHODS = ["bicubic", "nearest", "bilinear", "lanczos"]
GLOBAL_METHODS = ["eigentransformation", "global_local"]  # They need faces as uniform as FEI's to beat bicubic.
FITTED_METHODS = [name for name in METHODS if name not in (*INTERPOLATION_METHODS, "srcnn", "face_unet", "fuzzy_pca")]


def choose_scale(method):
    return 1 if method == "fuzzy_pca" else 4


@pytest.mark.parametrize("method", METHODS)
def test_fitted_model_survives_saving_loading_and_torchscript(
    method, create_examples, fit_method, read_small_config, device, tmp_path
):
    scale = choose_scale(method)
    restorer = fit_method(method, create_examples(range(0, 200, 5), scale, device=device))
    lr, hr, _ = create_examples([390, 380, 370], scale, device=device)
    landmarks = get_reference_landmarks((48, 40)).tolist()
    metadata = ModelMetadata(
        model=read_small_config(method), scale=scale, image_size=(48, 40), reference_landmarks=landmarks
    )
    model = RestorationModel(restorer, metadata).eval().requires_grad_(False)
    model.save_file(tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors", device)
    sr = model(lr)
    assert sr.shape == hr.shape
    torch.testing.assert_close(loaded(lr), sr, atol=1e-3, rtol=0)
    assert compute_psnr(loaded(lr[1:2]), sr[1:2]) > 50  # A result does not depend on its batch.
    export_model(loaded, tmp_path / "model.pt")
    assert (tmp_path / "model.pt").is_file()


@pytest.mark.parametrize("method", ["eigen_patches", "wavelet"])
def test_linear_methods_export_to_onnx(method, create_examples, fit_method, tmp_path):
    landmarks = get_reference_landmarks((48, 40)).tolist()
    metadata = ModelMetadata(model={"name": method}, scale=4, image_size=(48, 40), reference_landmarks=landmarks)
    restorer = fit_method(method, create_examples(range(20)), back_projection_steps=2)
    export_model(RestorationModel(restorer, metadata), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").is_file()


@pytest.mark.parametrize("method", [name for name in FITTED_METHODS if name not in GLOBAL_METHODS])
def test_fitted_model_beats_bicubic_on_unseen_subjects(method, create_examples, fit_method):
    restorer = fit_method(method, create_examples(range(340)))
    lr, hr, _ = create_examples(range(350, 398, 10))
    with torch.no_grad():
        assert compute_psnr(restorer(lr), hr).mean() > compute_psnr(resize_bicubic(lr, (48, 40)), hr).mean() + 0.1


@pytest.mark.parametrize("method", FITTED_METHODS)
@pytest.mark.parametrize("training_faces", ["black", "duplicates", "single", "real"])
def test_degenerate_patches_give_finite_output_that_autocast_does_not_change(
    method, training_faces, create_examples, fit_method
):
    indices = {"black": [0, 1, 2], "duplicates": [0] * 6 + [10] * 6, "single": [0], "real": range(0, 120, 10)}
    examples = create_examples(indices[training_faces], image_size=(24, 24))
    if training_faces == "black":
        examples = ExampleBatch(0 * examples.lr, 0 * examples.hr, examples.subject_indices)
    restorer = fit_method(method, examples)
    lr = torch.cat([examples.lr[:1], *(torch.full((1, 3, 6, 6), value) for value in (0.0, 0.5, 1.0))])
    with torch.no_grad():
        sr = restorer(lr)
        assert sr.isfinite().all()
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.equal(restorer(lr), sr)


@pytest.mark.parametrize("method", TRAINABLE_METHODS)
@pytest.mark.parametrize("scale", [2, 4, 8, 16])
def test_gradient_step_lowers_the_loss_at_every_scale(method, scale, create_examples, fit_method, device):
    image_size = (64, 48) if scale > 4 else (32, 24)
    restorer = fit_method(method, create_examples(range(0, 200, 10), scale, image_size, device))
    lr, hr, subject_indices = create_examples([390, 380], scale, image_size, device)

    def compute_loss():
        return (restorer.restore_for_training(lr, subject_indices[:, None].expand(-1, 2)) - hr).square().mean()

    (loss := compute_loss()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in restorer.parameters())
    step_size = 0.01 * loss.item() / sum(parameter.grad.square().sum().item() for parameter in restorer.parameters())
    torch.optim.SGD(restorer.parameters(), min(step_size, 1.0)).step()
    assert compute_loss() < loss
    names = [name for name, _ in restorer.named_parameters()]
    assert all(any(name.startswith(prefix) for name in names) for prefix in restorer.learning_rate_factors)


@pytest.mark.not_simulated
@pytest.mark.parametrize("method", TRAINABLE_METHODS[:4])
def test_training_forward_is_one_graph_under_autocast(method, create_examples, fit_method, device):
    lr, _, subject_indices = examples = create_examples(range(0, 60, 10), image_size=(16, 16), device=device)
    restorer, subject_indices = fit_method(method, examples), subject_indices[:, None].expand(-1, 2)
    torch.compiler.reset()
    compiled = torch.compile(restorer.restore_for_training, fullgraph=True, backend="eager")
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(compiled(lr, subject_indices), restorer.restore_for_training(lr, subject_indices))


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("lcr", {"patch_size": 9}, "model.patch_size=9 exceeds the 8×8 input"),
        ("lcr", {"overlap": 3}, "model.overlap=3 must be less"),
        ("lcr", {"ridge": 0}, "model.ridge=0 is invalid"),
        ("position_patch", {"atom_count": 0}, "model.atom_count=0 is invalid"),
        ("scsr", {"learner": "svd"}, "model.learner=svd is invalid"),
        ("lanczos", {"kernel": "sinc"}, "kernel=sinc is not supported"),
        ("srcnn", {"back_projection_steps": -1}, "model.back_projection_steps=-1 is invalid"),
    ],
)
def test_invalid_setting_is_named(method, settings, message):
    with pytest.raises(InputError, match=message):
        build_restorer(read_method_config(method) | settings, scale=4, image_size=(32, 32))


def test_fit_reads_only_the_batches_that_it_needs(create_examples):
    restorer = build_restorer(read_method_config("lcr") | {"atom_count": 6}, scale=4, image_size=(48, 40))
    batches = iter([create_examples(range(4))] * 5)
    restorer.fit(batches)
    assert restorer.lr_atoms.shape[1] == 6
    assert len(list(batches)) == 3
    with pytest.raises(InputError, match="0 faces"):
        restorer.fit([])
