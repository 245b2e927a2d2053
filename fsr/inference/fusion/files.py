"""Fusing the frames in image files or a video, and writing the faces."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.inference.fusion.reconstruction import FrameStack, FusionResult, fuse_frames
from fsr.inference.fusion.stacks import (
    FacePatch,
    PatchCollector,
    choose_reference_crop,
    sort_by_quality,
    stack_crops,
    stack_patches,
)
from fsr.inference.pipeline import FacePipeline
from fsr.inference.rendering import convert_crop
from fsr.io.image_writing import LayeredImage, split_layers, write_image
from fsr.io.images import convert_to_pillow, open_image
from fsr.io.video import VideoReader
from fsr.ops.color import convert_to_float, convert_to_uint8
from fsr.ops.resize import resize_bicubic
from fsr.ops.warp import invert_affine, warp_affine

logger = logging.getLogger(__name__)

FACE_SIZE = (128, 128)
MAX_CROP_SIDE = 128  # A larger image is a photo, in which the face is detected.
DEFAULT_UPSCALE_FACTOR = 4
MAX_RESULT_SIDE = 1024


def get_track_path(output: Path, number: int) -> Path:
    return output if number == 1 else output.with_stem(f"{output.stem}_track{number}")


def list_existing_track_paths(output: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(output.stem)}_track\d+{re.escape(output.suffix)}")
    return sorted(path for path in output.parent.glob("*") if pattern.fullmatch(path.name))


@dataclass
class FrameFuser:
    method: str
    blur_sigma: float
    max_frame_count: int  # For detected faces. Every ready crop is used.
    pipeline: FacePipeline | None  # Its model's output is the starting point.
    device: torch.device

    def create_collector(self) -> PatchCollector:
        if self.pipeline:
            return PatchCollector(self.pipeline.reference_landmarks, self.pipeline.image_size, self.device)
        return PatchCollector(get_reference_landmarks(FACE_SIZE), FACE_SIZE, self.device)

    def fuse_stack(self, stack: FrameStack) -> FusionResult:
        initial = None
        if self.pipeline:
            crop = warp_affine(stack.frames[:1], invert_affine(stack.matrices[:1]), stack.size, padding_mode="border")
            crop = resize_bicubic(crop, self.pipeline.image_size)
            (restored,) = self.pipeline.run_model([convert_to_uint8(crop)[0]])
            initial = resize_bicubic(convert_to_float(restored[None].to(self.device)), stack.size)[0]
        return fuse_frames(stack, self.method, self.blur_sigma, initial)

    def fuse_crops(self, paths: Sequence[Path], upscale_factor: int, output: Path) -> None:
        crops: list[Tensor] = []
        for path in paths:
            layers = split_layers(open_image(path))
            if max(layers.color.size) * upscale_factor > MAX_RESULT_SIDE:
                raise InputError(
                    f"{path} would give a result over {MAX_RESULT_SIDE} pixels a side. "
                    "Crop the frames to the face, or lower --upscale-factor."
                )
            crops.append(layers.convert_to_tensor())
            if crops[-1].shape != crops[0].shape:
                raise InputError(f"{path} differs in size from {paths[0]}. Crop every frame to one size.")
        reference_index = choose_reference_crop(crops)
        order = [reference_index, *(index for index in range(len(paths)) if index != reference_index)]
        result = self.fuse_stack(stack_crops([crops[index] for index in order], upscale_factor, self.device))
        self.write_result(result, [paths[index] for index in order], output)

    def fuse_photos(self, paths: Sequence[Path], output: Path) -> None:
        collector = self.create_collector()
        patches: list[FacePatch] = []
        for index, path in enumerate(paths):
            if patch := collector.find_central_patch(split_layers(open_image(path)).convert_to_tensor(), index):
                patches.append(patch)
            else:
                logger.info("Left out %s: no face was found.", path)
        if len(patches) < 2:
            raise InputError(f"A face was found in {len(patches)} of {len(paths)} images. For crops, add --aligned.")
        patches = sort_by_quality(patches)[: self.max_frame_count]
        result = self.fuse_stack(stack_patches(patches, collector.size, self.device))
        self.write_result(result, [paths[patch.frame_index] for patch in patches], output)

    def write_result(self, result: FusionResult, paths: Sequence[Path], output: Path) -> None:
        for index in result.rejected_indices:
            logger.info("Left out %s: it does not match the other frames.", paths[index])
        write_image(output, convert_crop(convert_to_uint8(result.image), split_layers(open_image(paths[0]))))
        frame_count = len(paths) - len(result.rejected_indices)
        logger.info("Fused %d frames in the pose of %s, and wrote %s.", frame_count, paths[0], output)

    def fuse_video(self, path: Path, output: Path) -> None:
        """Write the longest track's face to `output`, and the others beside it."""
        collector = self.create_collector()
        faces = []
        with VideoReader(path) as reader:
            for track in collector.select_tracks(reader, self.max_frame_count):
                if track.length > 1:
                    image, rejected_indices = self.fuse_stack(stack_patches(track.best, collector.size, self.device))
                    frame_count = len(track.best) - len(rejected_indices)
                    faces.append((track.length, frame_count, track.best[0].frame_index, convert_to_uint8(image).cpu()))
        if not faces:
            raise InputError(f"No face appears in two frames of {path}, so nothing was written.")
        for number, (length, frame_count, index, face) in enumerate(sorted(faces, key=lambda face: -face[0]), 1):
            write_image(track_path := get_track_path(output, number), LayeredImage(convert_to_pillow(face)))
            logger.info(
                "Fused %d of %d frames in the pose of frame %d, and wrote %s.", frame_count, length, index, track_path
            )
