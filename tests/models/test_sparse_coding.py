import numpy as np
import pytest
import torch
from torch.func import functional_call

from fsr.ops.resize import resize_bicubic


@pytest.mark.parametrize("learner", ["ksvd", "lasso"])
def test_untrained_layer_equals_numpy_ista(learner, create_examples, fit_method):
    layer = fit_method("sparse_coding", create_examples(range(0, 200, 10), image_size=(24, 20)), learner=learner)
    lr = create_examples([390], image_size=(24, 20)).lr
    atoms = torch.nn.functional.normalize(layer.encoder.weight.detach().double(), dim=1).numpy()
    step_size = 1 / np.linalg.norm(atoms, 2) ** 2
    padded, total, count = np.pad(lr[0, 0].numpy(), 1, "edge"), np.zeros((24, 20)), np.zeros((24, 20))
    for row, column in np.ndindex(4, 3):
        window = padded[row : row + 5, column : column + 5].ravel()
        feature = (window - window.mean()) @ layer.whitening.numpy()
        length, code = np.sqrt(feature @ feature + 1e-5), np.zeros(len(atoms))
        for _ in range(5):
            code += step_size * atoms @ (feature / length - code @ atoms)
            code = np.sign(code) * np.maximum(np.abs(code) - 0.15 * step_size, 0)
        region = np.s_[4 * row : 4 * row + 12, 4 * column : 4 * column + 12]
        total[region] += (layer.decoder.weight.detach().numpy() @ code * length).reshape(12, 12)
        count[region] += 1
    residual = (layer(lr) - resize_bicubic(lr, (24, 20)))[0, 0].detach()
    assert residual.abs().max() > 0.01
    np.testing.assert_allclose(residual, total / count, atol=1e-5)
    assert 0.1 < layer.get_diagnostics(lr)["zero_code_share"] < 1


def test_layer_passes_gradcheck_for_input_and_parameters(create_examples, fit_method):
    layer = fit_method("sparse_coding", create_examples(range(0, 200, 10), 2, (8, 8)), atom_count=8).double()
    names, parameters = zip(*layer.named_parameters(), strict=True)
    lr = create_examples([390], 2, (8, 8)).lr.double().requires_grad_()

    def restore_faces(lr, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), (lr,))

    assert torch.autograd.gradcheck(restore_faces, (lr, *parameters), fast_mode=True)
