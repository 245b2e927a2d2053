"""Exporting a model to a file that is checked against it before the file appears."""

import copy
from pathlib import Path

import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.export.formats import FORMATS, silence_exporter
from fsr.io.atomic_write import write_atomically
from fsr.models.restoration_model import RestorationModel
from fsr.ops.resize import resize_bicubic

MAX_DIFFERENCE = 0.5 / 255


def check_export_format(model: RestorationModel, path: Path) -> None:
    if path.suffix.lower() not in (suffixes := model.restorer.export_formats):
        formats = ", ".join(f"{suffix} ({FORMATS[suffix].name})" for suffix in suffixes)
        remedy = f"Its formats are: {formats}." if suffixes else "It has no export format: use fsr.load_model."
        raise InputError(f"{model.metadata.model['name']} cannot be exported as {path.name}. {remedy}")


def create_check_inputs(model: RestorationModel) -> list[Tensor]:
    """Return smooth random batches of 1 and 3 images, in two sizes where the model takes any size."""
    generator = torch.Generator().manual_seed(0)
    size = (model.input_height, model.input_width)
    return [
        resize_bicubic(torch.rand(batch_size, 3, 6, 6, generator=generator), input_size).clamp(0, 1)
        for batch_size, input_size in ((1, size), (3, (19, 17) if model.takes_any_size else size))
    ]


def export_model(model: RestorationModel, path: Path) -> None:
    """Write `model`, from any device, in the format that the suffix of `path` selects. `model` is not modified."""
    check_export_format(model, path)
    export_format, name = FORMATS[path.suffix.lower()], model.metadata.model["name"]
    model = copy.deepcopy(model).cpu().float().eval().requires_grad_(False)
    inputs = create_check_inputs(model)
    expected_outputs = [model(lr) for lr in inputs]
    if not all(output.isfinite().all() for output in expected_outputs):
        raise InputError(f"{name} returns NaN, so {path} was not written. Train it again with a lower learning rate.")
    with write_atomically(path) as temporary_path, silence_exporter():
        try:
            export_format.write_model(model, temporary_path)
            restore_faces = export_format.load_model(temporary_path)
            outputs = [restore_faces(lr) for lr in inputs]
        except OSError:
            raise
        except Exception as error:  # The exporters share no narrower base class.
            reason = " ".join(str(error).split())[:300]
            raise InputError(f"{export_format.name} cannot express {name}: {reason} Use another format.") from error
        for output, expected in zip(outputs, expected_outputs, strict=True):
            difference = float((output - expected).abs().max()) if output.shape == expected.shape else torch.inf
            if not difference <= MAX_DIFFERENCE:
                raise InputError(
                    f"The {export_format.name} export of {name} differs from the model by {255 * difference:.3g} "
                    f"grey levels, so {path} was not written. Use another format."
                )
