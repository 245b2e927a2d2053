import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsr.errors import InputError
from fsr.ops.resize import Resize, compute_input_size, resize_bicubic

sizes = st.tuples(st.integers(2, 40), st.integers(2, 40))
PILLOW_FILTERS = {"bicubic": Image.BICUBIC, "bilinear": Image.BILINEAR, "lanczos": Image.LANCZOS}


def resize_with_pillow(image, size, resampling):
    return torch.from_numpy(np.array(Image.fromarray(image.numpy()).resize(size[::-1], resampling)))


@given(sizes, sizes, st.sampled_from(sorted(PILLOW_FILTERS)))
def test_resize_equals_pillow_borders_included(input_size, output_size, kernel):
    image = torch.rand(input_size)
    expected = resize_with_pillow(image, output_size, PILLOW_FILTERS[kernel])
    torch.testing.assert_close(Resize(input_size, output_size, kernel)(image), expected, atol=1e-5, rtol=0)


@given(sizes, sizes)
def test_resize_bicubic_equals_pillow(input_size, output_size):
    image = torch.rand(input_size)
    expected = resize_with_pillow(image, output_size, Image.BICUBIC)
    torch.testing.assert_close(resize_bicubic(image[None, None], output_size)[0, 0], expected, atol=1e-5, rtol=0)


def test_replicated_edges_equal_resizing_a_padded_image():
    image = torch.rand(24, 16)
    padded = torch.from_numpy(np.pad(image.numpy(), 12, "edge"))
    expected = resize_with_pillow(padded, (12, 10), Image.BICUBIC)[3:-3, 3:-3]
    torch.testing.assert_close(Resize((24, 16), (6, 4), replicate_edges=True)(image), expected)


def test_indivisible_size_is_refused():
    with pytest.raises(InputError, match="scale=8 does not divide image_size=120×100"):
        compute_input_size((120, 100), 8)
