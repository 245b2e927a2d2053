"""A writer and a loader for each export format. No file keeps a source path, which would name the user."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fsr.export.deployed_model import DeployedModel
from fsr.io.torchscript import METADATA_FILE_NAME, load_torchscript, serialize_torchscript
from fsr.models.restoration_model import RestorationModel
from fsr.serialization import METADATA_KEY

RestoreFunction = Callable[[Tensor], Tensor]


class ExportFormat(NamedTuple):
    name: str
    write_model: Callable[[RestorationModel, Path], None]
    load_model: Callable[[Path], RestoreFunction]


@contextmanager
def silence_exporter() -> Iterator[None]:
    """Hide the notices that torch's exporters print about their own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def trace_program(model: RestorationModel) -> "torch.export.ExportedProgram":
    """Trace with a dynamic batch, and a dynamic height and width where the model takes any size."""
    axes = {0: torch.export.Dim("batch")}
    example = torch.zeros(2, 3, model.input_height, model.input_width)  # A length of 1 would become static.
    if model.takes_any_size:
        axes |= {2: torch.export.Dim("height"), 3: torch.export.Dim("width")}
        example = torch.zeros(2, 3, 13, 11)
    program = torch.export.export(model, (example,), dynamic_shapes=(axes,))
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    return program


def write_torchscript(model: RestorationModel, path: Path) -> None:
    """`fsr evaluate` takes this format too, and needs the hashes to leave out the subjects seen in training."""
    metadata = model.metadata.model_dump(mode="json") | {
        "training_image_hashes": sorted(model.metadata.training_image_hashes)
    }
    path.write_bytes(serialize_torchscript(DeployedModel(model).eval(), json.dumps(metadata)))


def write_program(model: RestorationModel, path: Path) -> None:
    with path.open("wb") as file:
        extra_files = {METADATA_FILE_NAME: model.metadata.model_dump_json()}
        torch.export.save(trace_program(model), file, extra_files=extra_files)


def load_program(path: Path) -> RestoreFunction:
    with path.open("rb") as file:
        return torch.export.load(file).module()


def write_onnx(model: RestorationModel, path: Path) -> None:
    axis_names = {0: "batch"} | ({2: "height", 3: "width"} if model.takes_any_size else {})
    program = torch.onnx.export(
        trace_program(model), input_names=["lr"], output_names=["sr"], dynamic_shapes=(axis_names,), verbose=False
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props[METADATA_KEY] = model.metadata.model_dump_json()
    path.write_bytes(program.model_proto.SerializeToString())


def load_onnx(path: Path) -> RestoreFunction:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda lr: torch.from_numpy(session.run(None, {"lr": lr.numpy()})[0])


FORMATS = {
    ".pt": ExportFormat("TorchScript", write_torchscript, lambda path: load_torchscript(path)[0]),
    ".pt2": ExportFormat("torch.export", write_program, load_program),
    ".onnx": ExportFormat("ONNX", write_onnx, load_onnx),
}
