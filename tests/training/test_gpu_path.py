import json

import pytest
import torch
from safetensors.torch import load_file
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fsr.evaluation.fitting import fit_restorer
from fsr.training import batches
from fsr.training.batches import BatchStream

ALL_TERMS = (
    "loss.feature_weight=0.01",
    "loss.contrastive_weight=0.01",
    "loss.pattern_weight=1",
    "loss.gradient_sigma=2",
)
TINY_NETWORK = ("model.widths=[8,8,32]", "model.transformer_depth=1")
CASES = [
    (*TINY_NETWORK, *ALL_TERMS),
    *((*TINY_NETWORK, "loss=pixel", f"degradation={name}") for name in ("blur", "realistic", "blind", "occlusion")),
    *(
        ("loss=pixel", "image_size=32", f"model={name}")
        for name in ("srcnn", "bichannel", "position_patch", "sparse_coding")
    ),
]


class RejectHostTensors(TorchDispatchMode):
    """Fails on any operation that involves a CPU tensor, which a CUDA graph could not hold."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_cuda for tensor in tensors), function
        return result


def create_fake_cuda_tensor(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


def prepare_step(create_training_components, overrides):
    components = create_training_components(*overrides)
    faces, cpu = components.dataset.get_split("validation"), torch.device("cpu")
    fit_restorer(components.step.restorer, faces, components.degradation, seed=0, device=cpu)
    batch = next(iter(BatchStream(faces, cpu, batch_size=2, seed=0)))
    return components.step, batch | components.step.synthesis.sample_parameters(2, torch.Generator())


@pytest.mark.parametrize("overrides", CASES, ids=lambda case: case[-1])
def test_step_has_no_graph_break(create_training_components, overrides):
    step, inputs = prepare_step(create_training_components, overrides)
    expected = step(inputs, True)["total"]
    torch.compiler.reset()
    step.set_compiler(lambda stage: torch.compile(stage, fullgraph=True, backend="eager", dynamic=False))
    torch.testing.assert_close(step(inputs, True)["total"], expected)


@pytest.mark.parametrize("overrides", CASES, ids=lambda case: case[-1])
def test_step_uses_no_host_tensor_on_a_fake_device(create_training_components, overrides):
    step, inputs = prepare_step(create_training_components, overrides)
    tensors = dict(step.named_parameters()) | dict(step.named_buffers())
    with FakeTensorMode(), torch.no_grad():
        state, inputs = (
            {name: create_fake_cuda_tensor(one) for name, one in part.items()} for part in (tensors, inputs)
        )
        with RejectHostTensors():
            assert torch.func.functional_call(step, state, (inputs, True))["total"].is_cuda


@pytest.mark.gpu
@pytest.mark.parametrize("overrides", CASES, ids=lambda case: case[-1])
def test_cuda_graph_gives_the_weights_of_eager_training(run_fsr, tmp_path, overrides):
    common = ("trainer.max_steps=24", "batch_size=4", "monitor=last", "ema_decay=0.9", "trainer.precision=float32")
    scores = []
    for name in ("true", "false"):
        result = run_fsr("train", *overrides, *common, f"trainer.cuda_graphs={name}", f"output_directory={name}")
        assert result.status == 0, result.error_output
        scores.append(json.loads((tmp_path / name / "metrics.json").read_text())["results"]["model"]["psnr_y"])
        assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / name / "model.safetensors").values())
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


@pytest.mark.gpu
def test_prefetched_batches_equal_resident_batches(orl_dataset, monkeypatch):
    faces, device = orl_dataset.get_split("train"), torch.device("cuda:0")
    resident = BatchStream(faces, device, batch_size=64, seed=0)
    monkeypatch.setattr(batches, "MAX_RESIDENT_SHARE", 0)
    prefetched = BatchStream(faces, device, batch_size=64, seed=0)
    assert resident.resident_rows is not None
    assert prefetched.resident_rows is None
    for _, actual, expected in zip(range(10), prefetched, resident, strict=False):
        torch.testing.assert_close(actual, expected)
