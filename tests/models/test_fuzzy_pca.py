import copy

import pytest
import torch

from fsr.degradation.base import BicubicDegradation
from fsr.degradation.occlusion import OCCLUDER_KINDS, OcclusionDegradation
from fsr.devices import CPU
from fsr.errors import InputError
from fsr.evaluation.fitting import fit_restorer
from fsr.metrics.fidelity import compute_psnr
from fsr.models.base import ExampleBatch
from fsr.models.fuzzy_pca import FuzzyPca

SIZE = (128, 128)


@pytest.fixture(scope="module")
def model(orl_dataset):
    model = FuzzyPca(scale=1, image_size=SIZE)
    fit_restorer(
        model, orl_dataset.get_split("train"), BicubicDegradation(scale=1, image_size=SIZE), seed=0, device=CPU
    )
    return model


@pytest.fixture(scope="module")
def unseen_faces(orl_dataset):
    faces = orl_dataset.get_split("test")
    return faces.read_faces(range(0, len(faces), 4), CPU)


def occlude_faces(hr, kind="block"):
    occlusion = OcclusionDegradation(scale=1, image_size=SIZE, kinds=(kind,), min_area=0.25, max_area=0.25)
    parameters = occlusion.sample_fixed_parameters(range(len(hr)), 0, hr.device)
    return occlusion.to(hr.device)(hr, parameters), occlusion.build_masks(parameters)


@pytest.mark.parametrize("kind", OCCLUDER_KINDS)
def test_occluder_is_found_and_filled(model, unseen_faces, kind, device):
    model, hr = copy.deepcopy(model).to(device), unseen_faces.to(device)
    lr, expected = occlude_faces(hr, kind)
    actual = model.estimate_mask(lr) > 0.5
    iou = ((actual & expected).sum((1, 2, 3)) / (actual | expected).sum((1, 2, 3))).mean()
    gain = (compute_psnr(model(lr), hr) - compute_psnr(lr, hr)).mean()
    assert iou > 0.4  # Grey faces have no colour cue.
    assert gain > 3


def test_visible_pixels_are_unchanged(model, unseen_faces):
    masks = model.estimate_mask(unseen_faces)
    assert masks.mean() < 0.06
    assert not ((model(unseen_faces) - unseen_faces) * (masks == 0)).any()


def test_conjugate_gradients_converge_to_the_direct_solution(model, unseen_faces):
    centered = model.describe_cells(unseen_faces[:1])[0].flatten(1) - model.mean
    visibility = torch.rand(1, 1, 32, 32)
    weighted = model.basis * visibility.expand(1, 3, -1, -1).flatten()
    system = weighted @ model.basis.T + model.noise_variance * torch.eye(len(weighted))
    coefficients = torch.zeros(1, len(weighted))
    for _ in range(4):
        coefficients = model.refine_coefficients(coefficients, centered, visibility)
    torch.testing.assert_close(coefficients[0], torch.linalg.solve(system, weighted @ centered[0]), atol=2e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_reloaded_scripted_model_gives_the_same_faces_and_masks(model, unseen_faces):
    reloaded, lr = FuzzyPca(scale=1, image_size=SIZE), occlude_faces(unseen_faces[:2])[0]
    reloaded.load_state_dict(model.state_dict())
    scripted = torch.jit.script(reloaded)
    torch.testing.assert_close(scripted(lr), model(lr))
    torch.testing.assert_close(scripted.estimate_mask(lr), model.estimate_mask(lr))


def test_autocast_and_batch_do_not_change_the_output(model, unseen_faces):
    lr = occlude_faces(unseen_faces[:3])[0]
    with torch.autocast("cpu", torch.bfloat16):
        single = model(lr[:1])
    torch.testing.assert_close(single, model(lr)[:1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("hr", [torch.zeros(5, 3, 40, 24), torch.rand(5, 3, 40, 24)])
def test_few_faces_of_one_subject_fit_at_another_scale(hr, device):
    model, hr = FuzzyPca(scale=2, image_size=(40, 24)).to(device), hr.to(device)
    model.fit([ExampleBatch(hr[:, :, ::2, ::2], hr, torch.zeros(5, dtype=torch.int64))])
    sr = model(torch.rand(2, 3, 20, 12, device=device))
    assert sr.shape == (2, 3, 40, 24)
    assert sr.isfinite().all()


def test_too_few_faces_are_refused():
    with pytest.raises(InputError, match="needs 4 training faces; got 0"):
        FuzzyPca(scale=1, image_size=SIZE).fit([])


def test_colored_occluder_is_segmented_closely(model, unseen_faces):
    lr, expected = unseen_faces.clone(), torch.zeros(1, 1, *SIZE, dtype=torch.bool)
    lr[:, :, 40:104, 30:94], expected[:, :, 40:104, 30:94] = torch.rand(3, 64, 64), True
    actual = model.estimate_mask(lr) > 0.5
    assert actual[:, :, 40:104, 30:94].all()
    assert (actual & expected).sum() / (actual | expected).sum() > 0.6
