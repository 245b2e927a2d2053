import pytest
import torch

from fsr.models.bichannel import Bichannel
from fsr.models.face_unet import FaceUNet
from fsr.models.srcnn import Srcnn
from fsr.ops.resize import resize_bicubic


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(("kernel_sizes", "published_count"), [((9, 1, 5), 8129), ((9, 5, 5), 57281)])
def test_srcnn_has_the_published_layers_without_the_last_bias(kernel_sizes, published_count):
    assert count_parameters(Srcnn(scale=4, image_size=(32, 32), kernel_sizes=kernel_sizes)) == published_count - 1


def test_untrained_srcnn_is_bicubic():
    lr = torch.rand(2, 3, 4, 5)
    torch.testing.assert_close(Srcnn(scale=8, image_size=(32, 40))(lr), resize_bicubic(lr, (32, 40)))


def test_mirror_ensemble_is_the_mean_of_two_passes_and_is_off_in_training():
    model, lr = FaceUNet(scale=8, image_size=(32, 40), mirror_ensemble=True), torch.rand(3, 3, 4, 5)
    torch.nn.init.normal_(model.head.weight)
    direct, mirrored = model(lr), model(lr.flip(3)).flip(3)
    assert (direct - mirrored).abs().mean() > 0.01
    torch.testing.assert_close(model.eval()(lr), (direct + mirrored) / 2)


def test_bichannel_has_the_published_parameter_count():
    with torch.device("meta"):
        assert count_parameters(Bichannel(scale=2, image_size=(100, 100))) == 64_427_785


def test_bichannel_fusion_weight_selects_the_bicubic_channel():
    model, lr = Bichannel(scale=4, image_size=(16, 16), hidden_width=8), torch.rand(2, 3, 4, 4)
    assert model.get_diagnostics(lr)["fusion_weight"].item() == pytest.approx(0.9)
    torch.nn.init.constant_(model.fusion[-1].bias, 20)
    torch.testing.assert_close(model(lr), resize_bicubic(lr, (16, 16)))
