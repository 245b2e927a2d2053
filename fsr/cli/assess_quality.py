"""`fsr assess-quality`."""

import argparse
import logging
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fsr.cli.options import add_detection_options, add_device_option, check_detection_options
from fsr.errors import InputError

if TYPE_CHECKING:
    from fsr.quality.image_files import FaceReader
    from fsr.quality.reference_statistics import ReferenceStatistics

logger = logging.getLogger(__name__)

MAX_REFERENCE_COUNT = 2000


def create_parser() -> argparse.ArgumentParser:
    description = "Score each face for recognition, without a reference image. quality_score is on 0..100."
    parser = argparse.ArgumentParser(prog="fsr assess-quality", description=description)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="an image or a directory of them")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="default: standard output")
    add("--reference-directory", type=Path, metavar="DIR", help="refit BRISQUE, NIQE and IL-NIQE on these clean faces")
    add("--brisque-features", action="store_true", help="add BRISQUE's 36 features as columns")
    detection = parser.add_mutually_exclusive_group()
    detection.add_argument("--aligned", action="store_true", help="the images are aligned crops: skip detection")
    detection.add_argument("--landmarks-file", type=Path, metavar="FILE", help="a table of your own detections")
    add_detection_options(parser)
    add("--overwrite", action="store_true", help="replace an earlier output")
    add_device_option(parser)
    return parser


def check_options(options: argparse.Namespace) -> None:
    if options.output and (options.output.suffix.lower() != ".csv" or options.output.is_dir()):
        raise InputError(f"The output {options.output} is not a CSV file. Give a file name that ends in .csv.")
    check_detection_options(options)


def fit_statistics(directory: Path, reader: "FaceReader") -> "ReferenceStatistics":
    """Use the largest face of each image, and an even sample of a large directory."""
    from tqdm import tqdm

    from fsr.io.images import list_files
    from fsr.quality.reference_statistics import ReferenceStatistics

    names = list_files(directory)
    paths = [directory / name for name in names[:: max(1, math.ceil(len(names) / MAX_REFERENCE_COUNT))]]
    progress = tqdm(paths, "reference", unit="file", disable=None, leave=False, delay=2)
    try:
        return ReferenceStatistics.fit_crops(reader.iterate_largest_crops(progress))
    except InputError as error:
        raise InputError(f"--reference-directory {directory}: {error}") from error


def run_command(arguments: list[str]) -> int:
    options = create_parser().parse_intermixed_args(arguments)
    options.output = options.output and options.output.expanduser()
    check_options(options)
    # These import torch, which --help and a mistyped option need not wait for.
    from tqdm import tqdm

    from fsr.devices import resolve_device
    from fsr.inference.outputs import check_outputs
    from fsr.inference.user_landmarks import read_user_detections
    from fsr.io.input_files import expand_inputs
    from fsr.io.tables import format_table, write_table
    from fsr.quality.assessor import QualityAssessor
    from fsr.quality.image_files import BRISQUE_COLUMN_NAMES, COLUMN_NAMES, FaceReader, assess_files

    errors: list[InputError] = []

    def report_failure(error: InputError) -> None:
        errors.append(error)
        tqdm.write(f"fsr assess-quality: error: {error}", sys.stderr)

    sources = expand_inputs(options.inputs, include_videos=False)
    paths = [source.path for source in sources]
    if options.output:
        check_outputs(
            [(options.output, "the table")], [*paths, *filter(None, [options.landmarks_file])], options.overwrite
        )
    detections = read_user_detections(options.landmarks_file, sources) if options.landmarks_file else {}
    device = resolve_device(options.device)
    reader = FaceReader(device, report_failure, options.aligned, options.min_eye_distance, options.min_confidence)
    statistics = options.reference_directory and fit_statistics(options.reference_directory.expanduser(), reader)
    progress = tqdm(paths, unit="file", disable=None, leave=False, delay=2)
    reader, assessor = replace(reader, user_detections=detections), QualityAssessor(device, statistics)
    rows = list(assess_files(progress, reader, assessor, options.brisque_features))
    header = COLUMN_NAMES + BRISQUE_COLUMN_NAMES * options.brisque_features
    if rows and options.output:
        write_table(options.output, header, rows)
        faceless_count = sum(row[1] is None for row in rows)
        summary = f"Faces scored: {len(rows) - faceless_count:,}. Images with no face: {faceless_count:,}."
        logger.info("%s Wrote %s.", summary, options.output)
    elif rows:
        sys.stdout.write(format_table(header, rows).encode(errors="backslashreplace").decode().replace("\r\n", "\n"))
    return 1 if errors else 0
