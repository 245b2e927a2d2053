"""Small images, videos and models that tests of restoring and export build."""

from fractions import Fraction

import av
import numpy as np
import torch
from PIL import Image

from fsr.faces.alignment import get_reference_landmarks
from fsr.models.restoration_model import RestorationModel, create_restorer
from fsr.paths import ASSET_DIRECTORY
from fsr.serialization import ModelMetadata

EXAMPLE_PATH = ASSET_DIRECTORY / "example.png"
# Model-labelled, by MTCNN.
EXAMPLE_LANDMARKS = np.array([[34.9, 25.2], [45.4, 25.8], [40.1, 32.0], [34.3, 34.5], [44.9, 35.1]])
TINY_UNET = {"name": "face_unet", "widths": [4, 4, 8], "transformer_depth": 1, "encoder_depth": 0, "decoder_depth": 0}


def read_example():
    """Return the (80, 80, 3) uint8 example photo."""
    return np.array(Image.open(EXAMPLE_PATH))


def convert_pixels(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)


def read_pixels(path, mode="RGB"):
    with Image.open(path) as image:
        return np.array(image.convert(mode)).astype(int)


def create_model(config=TINY_UNET, scale=None, image_size=(128, 128)):
    """Return an unfitted model. A `face_unet` gets a random head, so that it visibly changes a face."""
    landmarks = get_reference_landmarks(image_size).tolist()
    metadata = ModelMetadata(model=config, scale=scale, image_size=image_size, reference_landmarks=landmarks)
    model = RestorationModel(create_restorer(metadata), metadata).eval().requires_grad_(False)
    if config["name"] == "face_unet":
        model.restorer.head.weight.normal_(0, 0.5)
    return model


def write_clip(path, frames, *, times=None, rotation=None, audio_codec=None, colorspace=None, options=None):
    """Encode (H, W, 3) `frames` at `times` in milliseconds. `rotation` holds the arguments of the display matrix."""
    times = times or [40 * index for index in range(len(frames))]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 25, {"crf": "8", "preset": "ultrafast"})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt, context.time_base = "yuv444p", Fraction(1, 25 if str(path).endswith(".avi") else 1000)
        if colorspace:
            context.colorspace = colorspace
        if rotation:
            stream.set_display_rotation(*rotation)
        if audio_codec:
            audio = container.add_stream(audio_codec, 16000, layout="mono")
            tone = (8000 * np.sin(np.arange(16 * (times[-1] + 40)) / 5)).astype(np.int16)
            samples = av.AudioFrame.from_ndarray(tone[None], format="s16", layout="mono")
            samples.sample_rate, samples.pts, samples.time_base = 16000, 0, Fraction(1, 16000)
            container.mux(audio.encode(samples) + audio.encode(None))
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame = frame.reformat(format="yuv444p", dst_colorspace=colorspace)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def add_noise(pixels, deviation, seed):
    return (pixels + np.random.default_rng(seed).normal(0, deviation, pixels.shape)).round().clip(0, 255).astype("u1")
