"""Score `fsr fuse-frames` on LFW's test subjects: 8 frames at random sub-pixel shifts, downsampled 4× with noise.

python scripts/score_fusion.py LFW_DIRECTORY [--noise 2] [--face-count 20] [--model MODEL]
"""

import argparse
import os
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy import ndimage

import fsr
from fsr.cli.main import main as run_fsr
from fsr.data.settings import DataSettings
from fsr.data.sources import SOURCES
from fsr.io.images import convert_to_tensor, read_rgb_image
from fsr.metrics.fidelity import compute_psnr, convert_to_scored_luma
from fsr.ops.color import convert_to_float

FRAME_COUNT, SCALE = 8, 4


def create_frames(face: Image.Image, noise: float, generator: np.random.Generator) -> list[Image.Image]:
    """The first frame has no shift, so `face` is the truth. SciPy and Pillow make the frames, not fsr's operators."""
    frames = []
    for shift in [(0, 0), *generator.uniform(-SCALE / 2, SCALE / 2, (FRAME_COUNT - 1, 2))]:
        channels = []
        for channel in face.split():
            shifted = Image.fromarray(ndimage.shift(np.array(channel, np.float32), shift, mode="nearest"))
            channels.append(shifted.resize((face.width // SCALE, face.height // SCALE), Image.Resampling.BICUBIC))
        pixels = generator.normal(np.stack([np.array(channel) for channel in channels], 2), noise)
        frames.append(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)))
    return frames


def fuse_images(frames: list[Image.Image], options: list[str]) -> Image.Image:
    with TemporaryDirectory() as directory, Path(os.devnull).open("w") as sink, redirect_stdout(sink):
        for index, frame in enumerate(frames):
            frame.save(Path(directory, f"{index}.png"))
        run_fsr(["fuse-frames", directory, "-o", f"{directory}/face.png", *options])
        return read_rgb_image(Path(directory, "face.png"))


def compute_psnr_y(*images: Image.Image) -> float:
    return float(compute_psnr(*(convert_to_scored_luma(convert_to_float(convert_to_tensor(i)[None])) for i in images)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("--noise", type=float, default=2, help="its standard deviation, in grey levels")
    parser.add_argument("--face-count", type=int, default=20)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    listing = SOURCES["lfw"](DataSettings(name="lfw", root=arguments.lfw_directory))
    names = list({image.subject: image.name for image in listing.images if image.split == "test"}.values())
    generator = np.random.default_rng(0)
    faces = [fsr.align_face(listing.root / name) for name in generator.choice(names, arguments.face_count, False)]
    scores: dict[str, list[float]] = defaultdict(list)
    for index, face in enumerate(faces):
        frames = create_frames(face, arguments.noise, generator)
        # Another person's aligned face is the hardest scene to tell from the frames.
        mixed = [*frames[:3], faces[index - 1].resize(frames[0].size), *frames[4:]]
        results = {"one frame, bicubic": frames[0].resize(face.size, Image.Resampling.BICUBIC)}
        for method in ("ibp", "btv"):
            options = ["--method", method, *(["--model", arguments.model] if arguments.model else [])]
            results[method] = fuse_images(frames, options)
            results[f"{method}, one frame replaced"] = fuse_images(mixed, options)
        for name, result in results.items():
            scores[name].append(compute_psnr_y(result, face))
    print("| Method | PSNR |\n|---|---|")
    for name, values in scores.items():
        print(f"| {name} | {np.mean(values):.2f} |")


if __name__ == "__main__":
    main()
