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


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_deeper_face_unet_starts_with_the_same_output_and_its_added_blocks_learn(depth):
    arguments = {"scale": 4, "image_size": (32, 32), "widths": (8, 8, 32)}
    depths = dict.fromkeys(("encoder_depth", "decoder_depth", "transformer_depth"), depth)
    shallow = FaceUNet(**arguments, **depths)
    for parameter in shallow.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    deep, lr = FaceUNet(**arguments, encoder_depth=2, decoder_depth=3, transformer_depth=11), torch.rand(2, 3, 8, 8)
    deep.load_initial_weights(shallow.state_dict())
    torch.testing.assert_close(deep(lr), shallow(lr))
    for _ in range(2):  # The first step reaches only the last layer of an added block.
        deep(lr).square().sum().backward()
        torch.optim.Adam(deep.parameters()).step()
    assert all(parameter.grad.abs().sum() > 0 for parameter in deep.parameters())


@pytest.mark.parametrize("settings", [{"transformer_depth": 4}, {"decoder_depth": 0}, {"widths": (32, 64, 96)}])
def test_face_unet_refuses_deeper_or_wider_initial_weights(settings):
    weights = FaceUNet(scale=4, image_size=(32, 32)).state_dict()
    with pytest.raises(RuntimeError, match="state_dict"):
        FaceUNet(scale=4, image_size=(32, 32), **settings).load_initial_weights(weights)


def test_bichannel_has_the_published_parameter_count():
    with torch.device("meta"):
        assert count_parameters(Bichannel(scale=2, image_size=(100, 100))) == 64_427_785


def test_bichannel_fusion_weight_selects_the_bicubic_channel():
    model, lr = Bichannel(scale=4, image_size=(16, 16), hidden_width=8), torch.rand(2, 3, 4, 4)
    assert model.get_diagnostics(lr)["fusion_weight"].item() == pytest.approx(0.9)
    torch.nn.init.constant_(model.fusion[-1].bias, 20)
    torch.testing.assert_close(model(lr), resize_bicubic(lr, (16, 16)))
