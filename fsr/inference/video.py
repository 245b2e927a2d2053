"""Restoring a video as a stream, a few frames at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from fsr.errors import InputError
from fsr.faces.tracking import FaceTracker, TrackedFaces
from fsr.inference.outputs import Job
from fsr.inference.pipeline import Face, FacePipeline
from fsr.inference.record import RunRecord
from fsr.inference.rendering import composite_faces, stage_directory, write_comparison, write_crop
from fsr.io.image_writing import LayeredImage
from fsr.io.images import convert_to_pillow
from fsr.io.video import MAX_FRAME_PIXEL_COUNT, VideoFrame, VideoReader
from fsr.io.video_writing import write_video

MAX_BATCH_PIXEL_COUNT = 16_000_000
MAX_COMPARISON_FACE_COUNT = 200
FADE_FRACTION = 0.1  # A face fades out over this last part of the size limit, so that it never alternates.


class TrackedFrame(NamedTuple):
    frame: VideoFrame
    image: Tensor
    faces: TrackedFaces


def track_frames(reader: VideoReader, tracker: FaceTracker) -> Iterator[TrackedFrame]:
    """Decode and track every frame, with a progress bar."""
    with tqdm(desc=reader.path.name, total=reader.frame_count, unit="frame", disable=None, leave=False) as progress:
        for frame in reader.read_frames():
            image = frame.read_pixels()
            yield TrackedFrame(frame, image, tracker.track_faces(image, frame.time))
            progress.update()


def restore_frames(reader: VideoReader, pipeline: FacePipeline) -> Iterator[tuple[TrackedFrame, list[Face]]]:
    def restore_batch(batch: list[TrackedFrame]) -> Iterator[tuple[TrackedFrame, list[Face]]]:
        detections = [item.faces.detections for item in batch]
        faces = pipeline.restore_faces([item.image for item in batch], detections, is_tracked=True)
        return zip(batch, faces, strict=True)

    batch: list[TrackedFrame] = []
    for item in track_frames(reader, FaceTracker(pipeline.detector, min_confidence=pipeline.min_confidence)):
        batch.append(item)
        if len(batch) == pipeline.batch_size or len(batch) * item.image[0].numel() >= MAX_BATCH_PIXEL_COUNT:
            yield from restore_batch(batch)
            batch = []
    yield from restore_batch(batch)


def restore_video(job: Job, pipeline: FacePipeline, record: RunRecord, upscale_factor: int) -> None:
    """Write the outputs of `job`. The comparison sheet shows the first aligned frame of each track."""
    first_faces: dict[int, Face] = {}
    record.start_file(job)
    with (
        VideoReader(job.source.path) as reader,
        stage_directory(job.crop_directory) as crop_directory,
        write_video(job.output_path, reader) as writer,
    ):
        if reader.pixel_count * upscale_factor**2 > MAX_FRAME_PIXEL_COUNT:
            raise InputError(
                f"{job.source.path} would exceed the limit of {MAX_FRAME_PIXEL_COUNT:,} pixels a frame. "
                f"Use an upscale factor below {upscale_factor}."
            )
        for (frame, image, tracked), faces in restore_frames(reader, pipeline):
            layers = LayeredImage(convert_to_pillow(image))
            for track_index, face in zip(tracked.track_indices, faces, strict=True):
                face.opacity = min(1, (1 - face.eye_distance / pipeline.max_eye_distance) / FADE_FRACTION)
                record.add_face(face, frame=frame.index, time=round(frame.time, 4), track=track_index + 1)
                write_crop(crop_directory, f"track_{track_index + 1}_frame_{frame.index:06d}", face, layers)
                if job.comparison_path and face.crop is not None and len(first_faces) < MAX_COMPARISON_FACE_COUNT:
                    first_faces.setdefault(track_index, face)
            writer.write_frame(frame, np.asarray(composite_faces(layers, faces, upscale_factor).color))
    if job.comparison_path:
        write_comparison(job.comparison_path, list(first_faces.values()), LayeredImage(Image.new("RGB", (1, 1))))
    record.finish_file()
