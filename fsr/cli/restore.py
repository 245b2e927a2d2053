"""`fsr restore`."""

import argparse
import logging
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsr.cli.options import (
    add_detection_options,
    add_device_option,
    add_plugin_option,
    check_detection_options,
    import_plugins,
)
from fsr.errors import InputError
from fsr.paths import ASSET_DIRECTORY

if TYPE_CHECKING:
    from fsr.inference.pipeline import FacePipeline
    from fsr.inference.record import RunRecord

logger = logging.getLogger(__name__)

EXAMPLE_PATH = ASSET_DIRECTORY / "example.png"


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsr restore", description="Restore the small faces in images and videos.")
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="an image, a video or a directory of them")
    add("-o", "--output", required=True, type=Path, help="a directory, or a file for a single input")
    add("--example", action="store_true", help="also take the bundled example photo as an input")
    add("--model", default="face_unet_blind", help="a pretrained model, model file or training output directory")
    add("--upscale-factor", type=int, metavar="N", help="upsample the whole image N times (default: 2)")
    detection = parser.add_mutually_exclusive_group()
    detection.add_argument("--aligned", action="store_true", help="the images are aligned crops: skip detection")
    detection.add_argument("--landmarks-file", type=Path, metavar="FILE", help="a table of your own detections")
    add_detection_options(parser)
    add("--max-eye-distance", type=float, help="skip larger faces, in pixels (default: the model's limit)")
    add("--save-crops", action="store_true", help="also write the aligned faces")
    add("--save-comparison", action="store_true", help="also write a before-and-after sheet")
    add("--overwrite", action="store_true", help="replace earlier outputs")
    add_device_option(parser)
    add_plugin_option(parser)
    return parser


def check_options(options: argparse.Namespace) -> None:
    if not (options.inputs or options.example):
        raise InputError("There is no INPUT. Give an image, a video or a directory, or try --example.")
    if options.aligned and options.upscale_factor is not None:
        raise InputError("--aligned writes faces at the model's own size. Remove --upscale-factor.")
    check_detection_options(options)
    if options.max_eye_distance is not None and not options.max_eye_distance > 0:
        raise InputError(f"--max-eye-distance is {options.max_eye_distance}. Use a positive number of pixels.")


def describe_run(options: argparse.Namespace, pipeline: "FacePipeline", upscale_factor: int) -> dict[str, Any]:
    from fsr.io.hashes import compute_sha256
    from fsr.models.loading import resolve_model_path

    metadata = pipeline.model.metadata
    return {
        "model": {
            "name": options.model,
            "architecture": metadata.model["name"],
            "scale": metadata.scale,
            "sha256": compute_sha256(resolve_model_path(options.model)),
        },
        "upscale_factor": None if options.aligned else upscale_factor,
        "min_confidence": pipeline.min_confidence,
        "max_eye_distance": round(pipeline.max_eye_distance, 2) if pipeline.max_eye_distance < math.inf else None,
    }


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def log_summary(record: "RunRecord", pipeline: "FacePipeline", output: Path, record_path: Path) -> None:
    from fsr.inference.pipeline import SkipReason

    limits = {
        SkipReason.TOO_LARGE: f" (over --max-eye-distance {pipeline.max_eye_distance:.3g})",
        SkipReason.LOW_CONFIDENCE: f" (under --min-confidence {pipeline.min_confidence:g})",
    }
    counts = record.face_counts
    reasons = ", ".join(f"{counts[key]:,} {key}{limits.get(key, '')}" for key in SkipReason if counts[key])
    skipped = f"{counts.total() - counts[None]:,}{': ' if reasons else ''}{reasons}"
    logger.info("Restored %s and skipped %s.", format_count(counts[None], "face"), skipped)
    if record.faceless_count:
        logger.info("No face was found in %s.", format_count(record.faceless_count, "file"))
    logger.info(
        "Wrote %s to %s, and the record to %s.", format_count(record.written_count, "file"), output, record_path
    )


def run_command(arguments: list[str]) -> int:
    options = create_parser().parse_intermixed_args(arguments)
    check_options(options)
    # These import torch, which --help and a mistyped option need not wait for.
    from tqdm import tqdm

    from fsr.devices import resolve_device
    from fsr.inference.images import ImageRestorer
    from fsr.inference.outputs import Job, plan_jobs
    from fsr.inference.pipeline import FacePipeline
    from fsr.inference.record import record_run
    from fsr.inference.rendering import check_upscale_factor
    from fsr.inference.user_landmarks import read_user_detections
    from fsr.inference.video import restore_video
    from fsr.models.loading import load_model

    upscale_factor = 2 if options.upscale_factor is None else options.upscale_factor
    check_upscale_factor(upscale_factor)
    jobs, record_path = plan_jobs(
        [*options.inputs, *([EXAMPLE_PATH] if options.example else [])],
        options.output.expanduser(),
        upscale_factor=1 if options.aligned else upscale_factor,
        save_crops=options.save_crops,
        save_comparison=options.save_comparison,
        overwrite=options.overwrite,
    )
    detections = options.landmarks_file and read_user_detections(options.landmarks_file, [job.source for job in jobs])
    import_plugins(options.plugin)
    device = resolve_device(options.device)
    pipeline = FacePipeline(
        load_model(options.model, device),
        device,
        min_eye_distance=options.min_eye_distance,
        max_eye_distance=options.max_eye_distance,
        min_confidence=options.min_confidence,
    )
    with (
        record_run(record_path, describe_run(options, pipeline, upscale_factor)) as record,
        tqdm(total=len(jobs), unit="file", disable=None if len(jobs) > 1 else True, leave=False) as progress,
    ):

        def report_failure(job: Job, error: Exception) -> None:
            message = str(error)
            if isinstance(error, OSError):
                message = f"{job.output_path} cannot be written: {error.strerror or error}."
            record.fail_file(job, message)
            tqdm.write(f"fsr restore: error: {message}", sys.stderr)

        factor = None if options.aligned else upscale_factor
        restorer = ImageRestorer(pipeline, record, report_failure, factor, detections)
        for finished_count in restorer.restore_files([job for job in jobs if not job.source.is_video]):
            progress.update(finished_count)
        for job in (job for job in jobs if job.source.is_video):
            try:
                if options.aligned or options.landmarks_file:
                    raise InputError(f"{job.source.path} is a video. Restore it without --aligned or --landmarks-file.")
                restore_video(job, pipeline, record, upscale_factor)
            except (InputError, OSError) as error:
                report_failure(job, error)
            progress.update()
    if record.written_count:
        log_summary(record, pipeline, options.output, record_path)
    if record.failed_count and len(jobs) > 1:
        raise InputError(f"{record.failed_count:,} of {len(jobs):,} files failed; each is named above.")
    return 1 if record.failed_count else 0
