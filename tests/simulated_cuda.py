"""A CUDA device simulated on the CPU, for code whose shapes depend on its data and so cannot run on fake tensors.

Tensors keep their values on the CPU, and their storage records their device. Mixing devices raises, as on a GPU.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function
from torch.utils._pytree import tree_leaves, tree_map

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
DEVICE_PROPERTIES = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
}
HOST_ONLY_FUNCTIONS = ("numpy", "__array__", "pin_memory")
CROSS_DEVICE_FUNCTIONS = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as")
PASSED_FUNCTIONS = ("_parse_to", "untyped_storage", "device")


def is_on_cuda(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "is_on_cuda", False)


def list_tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def names_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cpu", "cuda")))


def check_devices(name, arguments, options):
    tensors = list_tensors((arguments, options))
    if name in ("__getitem__", "__setitem__"):  # A CUDA tensor takes CPU indices, and a slice of it takes CPU values.
        indices = list_tensors(arguments[1])
        values = list_tensors(arguments[2:]) if indices else []
        tensors = [arguments[0], *filter(is_on_cuda, indices), *values]
    if name in HOST_ONLY_FUNCTIONS and is_on_cuda(tensors[0]):
        raise TypeError(f"{name} needs a CPU tensor")
    has_host_tensor = any(tensor.dim() and not is_on_cuda(tensor) for tensor in tensors)
    if has_host_tensor and any(map(is_on_cuda, tensors)) and name not in CROSS_DEVICE_FUNCTIONS:
        raise RuntimeError(f"{name} got tensors on both the CPU and CUDA")
    if options.get("generator") is not None and any(map(is_on_cuda, tensors)):
        raise RuntimeError(f"{name} got a CPU generator for a CUDA tensor")


class SimulatedCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in PASSED_FUNCTIONS:
            return function(*args, **kwargs)
        if name == "__get__" and function in DEVICE_PROPERTIES and is_on_cuda(args[0]):
            return DEVICE_PROPERTIES[function]
        devices = [torch.device(value) for value in (*args, *kwargs.values()) if names_device(value)]
        if name in ("cpu", "cuda"):
            devices, function, args = [torch.device(name)], Tensor.to, (args[0], CPU)
        elif name in ("to", "type_as") and list_tensors(args[1:]):
            devices = [CUDA if is_on_cuda(args[1]) else CPU]
        if not devices:
            check_devices(name, args, kwargs)
        tensors = list_tensors((args, kwargs))
        is_cuda_result = devices[0].type == "cuda" if devices else any(map(is_on_cuda, tensors))
        if name in CROSS_DEVICE_FUNCTIONS or name == "__setitem__":
            is_cuda_result = is_on_cuda(args[0])
        if devices:
            args, kwargs = tree_map(lambda value: CPU if names_device(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if devices and isinstance(result, Tensor) and is_on_cuda(result) != is_cuda_result:
            result = result.clone()  # It may share its storage with the source.
        for tensor in list_tensors(result) if is_cuda_result else ():
            tensor.untyped_storage().is_on_cuda = True
        return result


def simulate_cuda(monkeypatch):
    """Return the context in which `cuda:0` exists. It has no bfloat16, and autocast has no effect on it."""

    def call_script_module(module, *arguments):  # TorchScript's interpreter bypasses the mode.
        return handle_torch_function(lambda *inputs: module.forward(*inputs), arguments, *arguments)

    monkeypatch.setattr(torch.jit.ScriptModule, "__call__", call_script_module)
    for name, value in (("device_count", 1), ("get_device_capability", (7, 5)), ("is_bf16_supported", True)):
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, value=value: value)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device=None: None)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    return SimulatedCuda()
