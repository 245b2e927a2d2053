import kornia
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsr.ops.warp import build_similarity, compose_affine, invert_affine, warp_affine

similarities = st.tuples(st.floats(0.5, 2), st.floats(-3, 3), st.floats(-4, 4), st.floats(-4, 4))


def build_matrix(similarity):
    values = torch.tensor([similarity])
    return build_similarity(values[:, 0], values[:, 1], values[:, 2:], (20, 30), (12, 14))


@given(similarities)
def test_warp_equals_kornia_with_the_inverse_matrix(similarity):
    images, matrix = torch.rand(1, 3, 20, 30), build_matrix(similarity)
    expected = kornia.geometry.warp_affine(images, kornia.geometry.invert_affine_transform(matrix), (12, 14))
    torch.testing.assert_close(warp_affine(images, matrix, (12, 14), "bilinear", "zeros"), expected, atol=1e-4, rtol=0)


@given(similarities)
def test_matrix_composed_with_its_inverse_is_the_identity(similarity):
    matrix = build_matrix(similarity)
    torch.testing.assert_close(compose_affine(matrix, invert_affine(matrix))[0], torch.eye(2, 3), atol=1e-4, rtol=0)


def test_unit_similarity_is_a_centred_crop():
    images = torch.rand(1, 3, 20, 30)
    warped = warp_affine(images, build_matrix((1.0, 0.0, 0.0, 0.0)), (12, 14))
    torch.testing.assert_close(warped, images[:, :, 4:16, 8:22], atol=1e-5, rtol=0)
