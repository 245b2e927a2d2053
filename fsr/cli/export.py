"""`fsr export`."""

import argparse
import logging
from pathlib import Path

from fsr.cli.options import add_plugin_option, import_plugins
from fsr.errors import InputError

logger = logging.getLogger(__name__)


def run_command(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="fsr export", description="Write a model as a file that runs without fsr.")
    parser.add_argument("model", metavar="MODEL", help="a pretrained model, model file or training output directory")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help=".pt (TorchScript), .pt2 (torch.export), .onnx"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    add_plugin_option(parser)
    options = parser.parse_args(arguments)
    # These import torch, which --help and a mistyped option need not wait for.
    from fsr.export.exporter import check_export_format, export_model
    from fsr.models.loading import load_model, resolve_model_path

    import_plugins(options.plugin)
    model, path = load_model(options.model), options.output.expanduser()
    check_export_format(model, path)
    if path.exists() and path.samefile(resolve_model_path(options.model)):
        raise InputError(f"{path} is the model itself, which is never overwritten. Use another output path.")
    if path.exists() and not options.overwrite:
        raise InputError(f"{path} exists. Add --overwrite, or use another output path.")
    export_model(model, path)
    size = "h, w" if model.takes_any_size else f"{model.input_height}, {model.input_width}"
    logger.info(
        "Wrote %s. It maps RGB in [0, 1], (B, 3, %s), to (B, 3, %d, %d).", path, size, *model.metadata.image_size
    )
    return 0
