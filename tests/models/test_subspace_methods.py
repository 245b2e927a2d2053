import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import dctn

from fsr.errors import InputError
from fsr.models.registry import build_restorer, read_method_config
from fsr.ops.resize import resize_bicubic


def flatten_luma(faces):
    return faces[:, 0].flatten(1).double().numpy()


def test_eigentransformation_equals_the_formula(create_examples, fit_method):
    examples, lr = create_examples(range(0, 300, 6)), create_examples([390]).lr
    small, large = flatten_luma(examples.lr), flatten_luma(examples.hr)
    left, singular, right = np.linalg.svd(small - small.mean(0), full_matrices=False)
    count = np.searchsorted(np.cumsum(singular**2) / np.sum(singular**2), 0.99) + 1
    mix = (flatten_luma(lr) - small.mean(0)) @ right[:count].T / singular[:count] @ left[:, :count].T
    expected = mix @ (large - large.mean(0)) + large.mean(0)
    np.testing.assert_allclose(flatten_luma(fit_method("eigentransformation", examples)(lr)), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["eigentransformation", "eigen_patches", "wavelet"])
def test_full_subspace_reproduces_a_training_face(method, create_examples, fit_method):
    examples = create_examples(range(0, 100, 10))
    restorer = fit_method(method, examples, variance_fraction=1.0, back_projection_steps=0)
    torch.testing.assert_close(restorer(examples.lr), examples.hr, atol=1e-3, rtol=0)


def test_global_local_reproduces_a_training_face_from_its_residuals(create_examples, fit_method):
    examples = create_examples(range(0, 200, 10))
    restorer = fit_method("global_local", examples, component_count=12, back_projection_steps=0)
    assert (restorer.estimate_global_faces(examples.lr[:, :1]) - examples.hr).abs().mean() > 0.01
    assert (restorer(examples.lr) - examples.hr).abs().mean() < 0.001


def test_dct_changes_only_the_lowest_ac_terms(create_examples, fit_method):
    restorer, lr = fit_method("dct", create_examples(range(100)), overlap=0), create_examples([390]).lr
    terms = dctn((restorer(lr) - resize_bicubic(lr, (48, 40)))[0, 0, 8:16, 8:16].numpy(), norm="ortho")
    assert abs(terms[0, 0]) < 1e-5
    assert (abs(terms) > 1e-5).sum() == 15
    assert abs(terms[np.add.outer(range(8), range(8)) > 5]).max() < 1e-5


def test_wavelet_names_an_indivisible_size():
    with pytest.raises(InputError, match="level_count=2 needs an image_size divisible by 4"):
        build_restorer(read_method_config("wavelet"), scale=2, image_size=(18, 16))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "lanczos"])
def test_interpolation_equals_pillow(method):
    lr = torch.rand(1, 3, 6, 5)
    expected = Image.fromarray(lr[0, 0].numpy()).resize((20, 24), Image.Resampling[method.upper()])
    sr = build_restorer(read_method_config(method), scale=4, image_size=(24, 20))(lr)
    np.testing.assert_allclose(sr[0, 0], np.asarray(expected), atol=1e-5)
