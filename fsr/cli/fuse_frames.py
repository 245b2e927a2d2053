"""`fsr fuse-frames`."""

import argparse
from pathlib import Path

from fsr.cli.options import add_device_option, add_plugin_option, import_plugins
from fsr.errors import InputError

MAX_BLUR_SIGMA = 3


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsr fuse-frames", description="Fuse several frames of one face.")
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="images or directories of them, or one video")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="a video's other tracks get _track2 and so on")
    add("--method", choices=("btv", "ibp"), default="btv", help="robust L1 with BTV (default), or back-projection")
    add("--model", help="start from this model's output, such as face_unet_blind")
    add("--aligned", action="store_true", help="the images are crops, although they exceed 128 pixels a side")
    add("--upscale-factor", type=int, metavar="N", help="for crops: upsample N times (default: 4)")
    add("--blur-sigma", type=float, default=0, metavar="PIXELS", help="the camera's Gaussian blur (default: 0)")
    add("--max-frames", type=int, default=16, metavar="N", help="use a detected face's N best frames (default: 16)")
    add("--overwrite", action="store_true", help="replace earlier outputs")
    add_device_option(parser)
    add_plugin_option(parser)
    return parser


def run_command(arguments: list[str]) -> int:
    options = create_parser().parse_intermixed_args(arguments)
    if not 0 <= options.blur_sigma <= MAX_BLUR_SIGMA:
        raise InputError(f"--blur-sigma is {options.blur_sigma}. Use 0 to {MAX_BLUR_SIGMA} input pixels.")
    if options.max_frames < 2:
        raise InputError(f"--max-frames is {options.max_frames}. Use at least 2.")
    # These import torch, which --help and a mistyped option need not wait for.
    from fsr.devices import CPU, resolve_device
    from fsr.inference.fusion.files import DEFAULT_UPSCALE_FACTOR, MAX_CROP_SIDE, FrameFuser, list_existing_track_paths
    from fsr.inference.outputs import check_outputs, check_suffix
    from fsr.inference.pipeline import FacePipeline
    from fsr.inference.rendering import check_upscale_factor
    from fsr.io.image_writing import WRITABLE_IMAGE_SUFFIXES
    from fsr.io.images import open_image
    from fsr.io.input_files import expand_inputs
    from fsr.models.loading import load_model

    output, sources = options.output.expanduser(), expand_inputs(options.inputs)
    paths, is_video = [source.path for source in sources], any(source.is_video for source in sources)
    if is_video != (len(sources) == 1):
        raise InputError(f"Give two or more images, or one video; got {len(paths)}, starting with {paths[0]}.")
    check_suffix(output, WRITABLE_IMAGE_SUFFIXES, "A face")
    output_paths = [output, *(list_existing_track_paths(output) if is_video else [])]
    check_outputs([(path, paths[0]) for path in output_paths], paths, options.overwrite)
    has_crop_option = options.aligned or options.upscale_factor is not None
    if is_video and has_crop_option:
        raise InputError("A video gives aligned faces of a fixed size. Remove --aligned and --upscale-factor.")

    import_plugins(options.plugin)
    device = resolve_device(options.device)
    device = CPU if device.type == "mps" else device  # MPS has no gradient of a bicubic warp, which is the adjoint.
    pipeline = FacePipeline(load_model(options.model, device), device) if options.model else None
    fuser = FrameFuser(options.method, options.blur_sigma, options.max_frames, pipeline, device)
    if is_video:
        fuser.fuse_video(paths[0], output)
    elif has_crop_option or max(open_image(paths[0]).size) <= MAX_CROP_SIDE:
        upscale_factor = DEFAULT_UPSCALE_FACTOR if options.upscale_factor is None else options.upscale_factor
        check_upscale_factor(upscale_factor)
        fuser.fuse_crops(paths, upscale_factor, output)
    else:
        fuser.fuse_photos(paths, output)
    return 0
