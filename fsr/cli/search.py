"""`fsr search`."""

import argparse
import math
import sys
from pathlib import Path

from fsr.cli.options import (
    add_detection_options,
    add_device_option,
    add_plugin_option,
    check_detection_options,
    import_plugins,
)
from fsr.errors import InputError


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsr search", description="Find a person in your videos and images.")
    add = parser.add_argument
    add("queries", nargs="+", type=Path, metavar="QUERY_IMAGE", help="a photo of the person")
    add("--input", nargs="+", action="extend", required=True, type=Path, metavar="PATH", help="files or directories")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="for the results and the index")
    add("--match-threshold", type=float, metavar="SCORE", help="default: the score with a false match rate of 0.1%%")
    add("--start-time", metavar="TIME", help="seconds or HH:MM:SS into each clip, or an ISO 8601 recording time")
    add("--end-time", metavar="TIME", help="as --start-time")
    add("--recognizer", default="compact", help="NAME, NAME:FILE, FILE.onnx or FILE.pt (default: compact)")
    add("--model", default="face_unet_blind", help="the restorer: a pretrained model, model file or output directory")
    add_detection_options(parser, has_confidence=False)
    add("--max-eye-distance", type=float, metavar="PIXELS", help="largest face to restore; 0 restores none")
    add_device_option(parser)
    add_plugin_option(parser)
    return parser


def check_options(options: argparse.Namespace) -> None:
    if options.match_threshold is not None and math.isnan(options.match_threshold):
        raise InputError("--match-threshold is nan. Give a score, such as 0.4.")
    check_detection_options(options)
    if options.max_eye_distance is not None and not options.max_eye_distance >= 0:
        raise InputError(f"--max-eye-distance is {options.max_eye_distance}. Use 0 or more pixels.")


def run_command(arguments: list[str]) -> int:
    options = create_parser().parse_args(arguments)
    check_options(options)
    # These import torch, which --help and a mistyped option need not wait for.
    from fsr.devices import resolve_device
    from fsr.inference.search.index import SearchModels
    from fsr.inference.search.results import THUMBNAILS_NAME
    from fsr.inference.search.run import search_files
    from fsr.inference.search.time_window import TimeWindow, parse_time
    from fsr.io.input_files import expand_inputs

    window = TimeWindow(parse_time(options.start_time, "--start-time"), parse_time(options.end_time, "--end-time"))
    directory, queries = options.output.expanduser(), [path.expanduser() for path in options.queries]
    files = expand_inputs(options.input, output_directory=directory / THUMBNAILS_NAME)
    import_plugins(options.plugin)
    models = SearchModels(
        options.recognizer,
        options.model,
        resolve_device(options.device),
        min_eye_distance=options.min_eye_distance,
        max_eye_distance=options.max_eye_distance,
    )
    problems = search_files(queries, files, directory, models, window, options.match_threshold).problems
    for problem in problems:
        print(f"fsr search: error: {problem}", file=sys.stderr)
    return 1 if problems else 0
