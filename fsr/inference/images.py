"""Restoring image files in batches: the networks see many images at once, and encoding uses every core."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from fsr.errors import InputError
from fsr.faces.detections import Detections
from fsr.inference.outputs import Job
from fsr.inference.pipeline import Face, FacePipeline
from fsr.inference.record import RunRecord
from fsr.inference.rendering import (
    check_upscale_factor,
    composite_faces,
    convert_crop,
    stage_directory,
    write_comparison,
    write_crop,
)
from fsr.io.image_writing import LayeredImage, split_layers, write_image
from fsr.io.images import open_image

MAX_BATCH_IMAGE_COUNT = 128
MAX_BATCH_PIXEL_COUNT = 7_000_000


class LoadedImage(NamedTuple):
    job: Job
    layers: LayeredImage


@dataclass
class ImageRestorer:
    pipeline: FacePipeline
    record: RunRecord
    report_failure: Callable[[Job, Exception], None]
    upscale_factor: int | None  # None: the images are aligned crops.
    user_detections: Mapping[Path, Detections] | None = None

    def restore_files(self, jobs: Sequence[Job]) -> Iterator[int]:
        """Write the outputs of `jobs`, and yield the number finished after each batch. A bad file fails alone."""
        finished_count, batch, pixel_count = 0, [], 0
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            for job_count, job in enumerate(jobs, 1):
                try:
                    batch.append(LoadedImage(job, self.read_layers(job.source.path)))
                    pixel_count += batch[-1].layers.color.width * batch[-1].layers.color.height
                except InputError as error:
                    self.report_failure(job, error)
                if len(batch) == MAX_BATCH_IMAGE_COUNT or pixel_count >= MAX_BATCH_PIXEL_COUNT or job is jobs[-1]:
                    if batch:
                        self.restore_batch(batch, executor)
                    yield job_count - finished_count
                    finished_count, batch, pixel_count = job_count, [], 0

    def read_layers(self, path: Path) -> LayeredImage:
        image = open_image(path)
        model = self.pipeline.model
        if self.upscale_factor is not None:
            check_upscale_factor(self.upscale_factor, image.size, path)
        elif not model.takes_any_size and image.size != (model.input_width, model.input_height):
            raise InputError(
                f"{path} is {image.width}×{image.height}, but this model takes "
                f"{model.input_width}×{model.input_height} crops at their true low resolution. "
                "Resize it, or use --model face_unet_blind."
            )
        try:
            return split_layers(image)
        except ValueError as error:
            raise InputError(f"{path} cannot be read: {error}") from error

    def find_and_restore_faces(self, batch: Sequence[LoadedImage]) -> list[list[Face]]:
        images = [image.layers.convert_to_tensor() for image in batch]
        if self.upscale_factor is None:
            return [[face] for face in self.pipeline.restore_aligned(images)]
        if self.user_detections is None:
            return self.pipeline.process_images(images)
        return self.pipeline.restore_faces(images, [self.user_detections[image.job.source.path] for image in batch])

    def restore_batch(self, batch: Sequence[LoadedImage], executor: ThreadPoolExecutor) -> None:
        faces = self.find_and_restore_faces(batch)
        futures = [executor.submit(self.write_outputs, *pair) for pair in zip(batch, faces, strict=True)]
        for image, image_faces, future in zip(batch, faces, futures, strict=True):
            try:
                future.result()
            except (InputError, OSError) as error:
                self.report_failure(image.job, error)
                continue
            self.record.start_file(image.job)
            for face in image_faces:
                self.record.add_face(face)
            self.record.finish_file()

    def render_image(self, layers: LayeredImage, faces: Sequence[Face]) -> LayeredImage:
        if self.upscale_factor is not None:
            return composite_faces(layers, faces, self.upscale_factor)
        height, width = self.pipeline.image_size
        if faces[0].restored is None:
            return layers.resize_layers((width, height))
        alpha = layers.resize_layers((width, height)).alpha if layers.alpha else None
        return replace(convert_crop(faces[0].restored, layers), alpha=alpha)

    def write_outputs(self, image: LoadedImage, faces: Sequence[Face]) -> None:
        job, layers = image
        with stage_directory(job.crop_directory) as crop_directory:
            for number, face in enumerate(faces, 1):
                write_crop(crop_directory, f"face_{number}", face, layers)
            write_image(job.output_path, self.render_image(layers, faces))
        if job.comparison_path:
            write_comparison(job.comparison_path, faces, layers)
