import pytest
import torch

from fsr.degradation.fei import FeiDegradation
from fsr.errors import InputError
from fsr.models.base import ExampleBatch
from fsr.models.registry import build_restorer
from fsr.ops.resize import resize_bicubic


def test_steps_equal_the_textbook_iteration():
    lr = torch.rand(2, 3, 6, 5)
    expected = resize_bicubic(lr, (24, 20))
    for _ in range(4):
        expected = expected + resize_bicubic(lr - resize_bicubic(expected, (6, 5)), (24, 20))
    restorer = build_restorer({"name": "bicubic", "back_projection_steps": 4}, scale=4, image_size=(24, 20))
    torch.testing.assert_close(restorer(lr), expected)


def test_fit_learns_the_degradation(create_examples, fit_method):
    _, hr, subject_indices = create_examples(range(0, 390, 3))
    degradation = FeiDegradation(scale=4, image_size=(48, 40))
    lr = degradation(hr, {})
    restorer = fit_method("bicubic", ExampleBatch(lr[4:], hr[4:], subject_indices[4:]), back_projection_steps=30)
    assert (degradation.downsample(restorer(lr[:4])) - lr[:4]).abs().mean() < 0.3 / 255


def test_wrapper_loads_the_weights_of_the_bare_restorer(create_examples, fit_method):
    examples = create_examples(range(20))
    bare = fit_method("position_patch", examples)
    wrapped = build_restorer({"name": "position_patch", "back_projection_steps": 3}, scale=4, image_size=(48, 40))
    wrapped.load_state_dict(bare.state_dict())
    torch.testing.assert_close(wrapped.restorer(examples.lr), bare(examples.lr))
    assert wrapped.stores_training_faces
    assert wrapped.get_diagnostics(examples.lr).keys() == bare.get_diagnostics(examples.lr).keys()


def test_variable_input_size_is_refused():
    with pytest.raises(InputError, match="back_projection_steps=5 needs a fixed input size"):
        build_restorer({"name": "face_unet", "back_projection_steps": 5}, scale=None, image_size=(32, 32))
