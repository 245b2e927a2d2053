"""`fsr restore`, `fsr fuse-frames`, `fsr export` and the Python functions."""

import io
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

import fsr
from benchmarks.harness import Context, Measurement, run_fsr, time_call
from fsr.cli.main import main
from fsr.cli.restore import EXAMPLE_PATH
from fsr.faces.alignment import estimate_similarity, get_reference_landmarks, warp_face
from fsr.faces.compositing import paste_face
from fsr.faces.detections import MIN_EYE_DISTANCE
from fsr.inference.pipeline import DEFAULT_MODEL
from fsr.io.images import convert_to_pillow, convert_to_tensor, list_files, read_rgb_image
from fsr.io.video import VideoReader
from fsr.ops.color import convert_to_float, convert_to_uint8
from fsr.paths import ASSET_DIRECTORY

_output_numbers = count()


def time_command(context: Context, command: str, *arguments: object, suffix: str = "") -> float:
    """Return the seconds that `fsr COMMAND` takes in this process, which leaves out the imports of its start-up."""
    output = context.work_directory / f"output{next(_output_numbers)}{suffix}"
    start_time = time.perf_counter()
    with Path(os.devnull).open("w") as sink, redirect_stdout(sink):
        status = main([command, *map(str, arguments), "-o", str(output), "--device", str(context.device)])
    logging.getLogger("fsr").handlers.clear()  # They hold the closed sink.
    if status:
        raise RuntimeError(f"fsr {command} failed with status {status}.")
    return time.perf_counter() - start_time


def save_images(images: Sequence[Image.Image], directory: Path, suffix: str) -> list[Path]:
    directory.mkdir()
    for index, image in enumerate(images):
        image.save(directory / f"{index:04d}{suffix}", quality=95)
    return sorted(directory.iterdir())


def read_lfw_photos(context: Context, photo_count: int, side: int) -> list[Image.Image]:
    root = context.get_input("lfw")
    return [read_rgb_image(root / name).resize((side, side)) for name in list_files(root)[::13][:photo_count]]


def measure_aligned_crops(context: Context) -> Iterator[Measurement]:
    paths = sorted((ASSET_DIRECTORY / "orl").glob("*/*.png"))
    crops = [read_rgb_image(paths[index % len(paths)]).resize((16, 16)) for index in range(1000)]
    save_images(crops, directory := context.work_directory / "crops", ".png")
    model = fsr.load_model(DEFAULT_MODEL, context.device)
    lr = convert_to_float(torch.stack([convert_to_tensor(crop) for crop in crops]))

    @torch.inference_mode()
    def run_bare_network(lr: torch.Tensor) -> None:
        for batch in lr.split(16):
            for face in convert_to_uint8(model(batch.to(context.device))).cpu():
                convert_to_pillow(face).save(io.BytesIO(), "PNG")

    run_bare_network(lr[:16])
    peer = ("the bare network and PNG encoding", 1000 / time_call(partial(run_bare_network, lr), 1, False))
    usage = run_fsr("restore", directory, "--aligned", "-o", context.work_directory / "out", "--device", context.device)
    yield Measurement("restore --aligned, 1,000 crops, with start-up", 1000 / usage.seconds, "faces/s", *peer, "≥ 0.7×")
    rate = 1000 / time_command(context, "restore", directory, "--aligned")
    yield Measurement("restore --aligned, 1,000 crops, start-up aside", rate, "faces/s", *peer, "≥ 0.7×")


@torch.inference_mode()
def run_stock_loop(paths: Sequence[Path], device: torch.device, output_directory: Path) -> None:
    """Do the job of `fsr restore`, down to the same face size, an image at a time."""
    from facenet_pytorch import MTCNN

    from fsr.faces.detector import BOX_SIDE_PER_EYE_DISTANCE

    detector = MTCNN(min_face_size=BOX_SIDE_PER_EYE_DISTANCE * MIN_EYE_DISTANCE, device=device)
    model, reference = fsr.load_model(DEFAULT_MODEL, device), get_reference_landmarks()
    for path in paths:
        image = Image.open(path).convert("RGB")
        landmarks = detector.detect(image, landmarks=True)[2]
        canvas = image.resize((2 * image.width, 2 * image.height), Image.Resampling.BICUBIC)
        if landmarks is not None:
            landmarks = landmarks.astype(float)
            crops = [convert_to_tensor(warp_face(image, points, reference, (128, 128))) for points in landmarks]
            faces = convert_to_uint8(model(convert_to_float(torch.stack(crops).to(device))))
            for face, points in zip(faces, landmarks, strict=True):
                paste_face(canvas, convert_to_pillow(face), estimate_similarity(reference, points), 2)
        canvas.save(output_directory / path.name, quality=95, subsampling="4:4:4")


def measure_image_directory(context: Context) -> Iterator[Measurement]:
    photos = read_lfw_photos(context, 200, 62)
    scenes = [Image.new("RGB", (1280, 720), "grey") for _ in range(12)]
    for index, scene in enumerate(scenes):
        for position in range(4):
            scene.paste(photos[4 * index + position], (100 + 300 * position, 300))
    inputs = {
        "200 photos of 62×62": photos,
        "100 photos of 125×125": read_lfw_photos(context, 100, 125),
        "12 stills of 1280×720 with 4 faces": scenes,
    }
    time_command(context, "restore", EXAMPLE_PATH)
    run_stock_loop([EXAMPLE_PATH], context.device, context.work_directory)
    for index, (name, images) in enumerate(inputs.items()):
        paths = save_images(images, directory := context.work_directory / f"input{index}", ".jpg")
        peer_seconds = time_call(partial(run_stock_loop, paths, context.device, context.work_directory), 1, False)
        # The loop restores faces of any size, so the command must too.
        rate = len(paths) / time_command(context, "restore", directory, "--max-eye-distance", "inf")
        peer = ("a loop of stock MTCNN and the model", len(paths) / peer_seconds)
        yield Measurement(f"restore, {name}, start-up aside", rate, "images/s", *peer, "≥ 2×")


def repeat_clip(source: Path, target: Path, repeat_count: int) -> Path:
    with av.open(str(target), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "preset": "ultrafast"})
        with VideoReader(source) as reader:
            frames = [frame.decoded.to_ndarray(format="yuv420p") for frame in reader.read_frames()]
            context = reader.stream.codec_context
            stream.codec_context.width, stream.codec_context.height = context.width, context.height
        for pixels in frames * repeat_count:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="yuv420p")))
        container.mux(stream.encode(None))
    return target


def measure_video(context: Context) -> Iterator[Measurement]:
    clip = context.get_input("clip")
    with VideoReader(clip) as reader:
        frame_count, frame_rate = sum(1 for _ in reader.read_frames()), float(reader.frame_rate)
    time_command(context, "restore", EXAMPLE_PATH)
    rate = frame_count / time_command(context, "restore", clip, "--max-eye-distance", "inf")
    yield Measurement(
        "restore, every frame of the clip, start-up aside", rate, "frames/s", "real time", frame_rate, "≥ 1×"
    )
    yield Measurement("fuse-frames, the clip", time_command(context, "fuse-frames", clip, suffix=".png"), "s")
    peaks = []
    for repeat_count in (1, 10):
        path = repeat_clip(clip, context.work_directory / f"repeated{repeat_count}.mp4", repeat_count)
        usage = run_fsr("restore", path, "-o", context.work_directory / "out", "--device", context.device)
        peaks.append(usage.peak_megabytes)
    yield Measurement(
        "restore, peak memory on the clip ten times over", peaks[1], "MB", "the clip once", peaks[0], "1×"
    )


def measure_large_image(context: Context) -> Iterator[Measurement]:
    image = Image.new("RGB", (8000, 6000))
    image.paste(example := read_rgb_image(EXAMPLE_PATH).resize((6000, 6000)))
    image.paste(example.resize((80, 80)), (7000, 3000))
    image.save(path := context.work_directory / "large.jpg")
    for name, source in (("the 80×80 example", EXAMPLE_PATH), ("a 48-megapixel image", path)):
        usage = run_fsr("restore", source, "-o", context.work_directory / "out", "--device", context.device)
        yield Measurement(f"restore, {name}, with start-up", usage.seconds, "s")
    yield Measurement("restore, peak memory on a 48-megapixel image", usage.peak_megabytes, "MB", target="< 3,000")


def measure_fusion(context: Context) -> Iterator[Measurement]:
    face, directory = fsr.align_face(EXAMPLE_PATH), context.work_directory / "frames"
    for frame_count, side in ((8, 32), (32, 64)):
        shifts = np.random.default_rng(0).uniform(0, 4, (frame_count, 2))
        frames = [face.resize((side, side), box=(x, y, x + 124, y + 124)) for x, y in shifts]
        shutil.rmtree(directory, ignore_errors=True)
        save_images(frames, directory, ".png")
        for method in ("ibp", "btv"):
            seconds = time_command(context, "fuse-frames", directory, "--method", method, suffix=".png")
            yield Measurement(f"fuse-frames --method {method}, {frame_count} frames of {side}×{side}", seconds, "s")


def measure_export(context: Context) -> Iterator[Measurement]:
    for suffix in (".pt", ".pt2", ".onnx"):
        usage = run_fsr("export", DEFAULT_MODEL, "-o", context.work_directory / f"model{suffix}")
        yield Measurement(f"export as {suffix}, with start-up", usage.seconds, "s")


def measure_python_functions(context: Context) -> Iterator[Measurement]:
    yield Measurement("fsr.load_model", 1000 * time_call(partial(fsr.load_model, DEFAULT_MODEL)), "ms")
    for side in (80, 1600):
        image = read_rgb_image(EXAMPLE_PATH).resize((side, side))
        for function in (fsr.align_face, fsr.restore_image):
            seconds = time_call(partial(function, image, device=context.device), 2)
            yield Measurement(f"fsr.{function.__name__}, {side}×{side}", 1000 * seconds, "ms")
