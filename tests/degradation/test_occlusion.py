import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsr.degradation.occlusion import OCCLUDER_KINDS
from fsr.degradation.registry import DEGRADATIONS
from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.ops.color import quantize_images


def create_occlusion(scale=1, image_size=(128, 128), **settings):
    return DEGRADATIONS.create_instance({"name": "occlusion", **settings}, scale=scale, image_size=image_size)


def sample_masks(occlusion, seed=0):
    return occlusion.build_masks(occlusion.sample_parameters(8, torch.Generator().manual_seed(seed)))


@given(
    kind=st.sampled_from(OCCLUDER_KINDS),
    area=st.floats(0.05, 0.5),
    image_size=st.sampled_from([(128, 128), (120, 100), (96, 128)]),
    seed=st.integers(0, 1000),
)
def test_mask_covers_the_requested_area(kind, area, image_size, seed):
    masks = sample_masks(create_occlusion(1, image_size, kinds=[kind], min_area=area, max_area=area), seed)
    assert masks.float().mean((1, 2, 3)).tolist() == pytest.approx([area] * 8, abs=0.02)


@pytest.mark.parametrize(("kind", "covered", "visible"), [("glasses", [0, 1], [3, 4]), ("scarf", [3, 4], [0, 1])])
def test_occluder_covers_its_landmarks(kind, covered, visible):
    x, y = torch.from_numpy(get_reference_landmarks()).round().long().T
    is_covered = sample_masks(create_occlusion(kinds=[kind], min_area=0.25, max_area=0.25))[:, 0, y, x]
    assert is_covered[:, covered].all()
    assert not is_covered[:, visible].any()


def test_only_masked_pixels_change(device):
    occlusion, hr = create_occlusion().to(device), quantize_images(torch.rand(6, 3, 128, 128, device=device))
    parameters = occlusion.sample_fixed_parameters(range(6), 0, device)
    is_changed = (occlusion(hr, parameters) - hr).abs().amax(1, keepdim=True) > 1e-4
    masks = occlusion.build_masks(parameters)
    assert not is_changed[~masks].any()
    assert is_changed[masks].float().mean() > 0.99


def test_zero_probability_occludes_nothing():
    assert not sample_masks(create_occlusion(probability=0)).any()


def test_grey_faces_stay_grey(orl_faces):
    lr = create_occlusion().degrade_fixed(orl_faces[:4], range(4), seed=0)
    assert torch.equal(lr[:, 0], lr[:, 2])
    assert not torch.equal(lr, orl_faces[:4])


@pytest.mark.parametrize(("base", "scale", "size"), [("blur", 4, 8), ("realistic", 4, 8), ("blind", None, 32)])
def test_base_degradation_follows_the_occlusion(base, scale, size):
    occlusion, hr = create_occlusion(4, (32, 32), base=base), torch.rand(2, 3, 32, 32)
    parameters = occlusion.sample_parameters(2, torch.Generator().manual_seed(0))
    occluded = torch.where(occlusion.build_masks(parameters), occlusion.build_textures(parameters), hr)
    expected = DEGRADATIONS.create_instance({"name": base}, scale=4, image_size=(32, 32))(occluded, parameters)
    assert (occlusion.scale, expected.shape[2]) == (scale, size)
    assert torch.equal(occlusion(hr, parameters), expected)


def test_forward_compiles_to_one_graph():
    occlusion, hr = create_occlusion(4, (32, 32)), torch.rand(2, 3, 32, 32)
    parameters = occlusion.sample_parameters(2, torch.Generator().manual_seed(0))
    compiled = torch.compile(occlusion, fullgraph=True, backend="eager")
    assert torch.equal(compiled(hr, parameters), occlusion(hr, parameters))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": ["hat"]}, "degradation.kinds"),
        ({"kinds": []}, "degradation.kinds"),
        ({"max_area": 0.9}, "degradation.max_area=0.9"),
        ({"min_area": 0.4}, "exceeds max_area"),
        ({"base": "occlusion"}, "degradation.base=occlusion"),
        ({"base": "blur", "base_settings": {"max_noise": 1}}, "degradation.base_settings.max_noise"),
    ],
)
def test_invalid_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        create_occlusion(**settings)
