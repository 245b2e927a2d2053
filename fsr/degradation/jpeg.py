"""JPEG compression with a quality for each image. kornia's version waits for the host, and is softer than libjpeg."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.fft import dct
from torch import Tensor, nn

from fsr.io.images import convert_to_pillow, convert_to_tensor
from fsr.ops.color import convert_to_float, convert_to_uint8, quantize_images

MCU_SIZE = 16  # The minimum coded unit of 4:2:0: one chroma block, in pixels.
RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def round_trip_jpeg(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


class JpegCompression(nn.Module):
    """Baseline JPEG with 4:2:0 chroma: simulated on the device in training mode, and libjpeg in evaluation mode."""

    basis: Tensor
    to_ycbcr: Tensor
    to_rgb: Tensor
    tables: Tensor

    def __init__(self) -> None:
        super().__init__()
        basis = dct(np.eye(8), axis=0, norm="ortho")
        tables = round_trip_jpeg(Image.new("RGB", (8, 8)), 50).quantization  # type: ignore[attr-defined]
        buffers = {
            "basis": np.kron(basis, basis),
            "to_ycbcr": np.array(RGB_TO_YCBCR),
            "to_rgb": np.linalg.inv(RGB_TO_YCBCR),
            "tables": np.array([tables[0], tables[1]]),  # Quality 50 leaves the standard's tables unscaled.
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def quantize_blocks(self, planes: Tensor, steps: Tensor) -> Tensor:
        blocks = F.pixel_unshuffle(planes[:, :, None], 8).movedim(2, -1)  # (B, C, rows, columns, 64)
        steps = (steps + 0.5).floor().clamp(1, 255)[:, None, None, None]
        blocks = ((blocks @ self.basis.T / steps).round() * steps) @ self.basis
        return F.pixel_shuffle(blocks.movedim(-1, 2), 8)[:, :, 0]

    def forward(self, images: Tensor, quality: Tensor) -> Tensor:
        """Compress (B, 3, H, W) `images` in [0, 1] at `quality`, (B,) in 1..100."""
        if not self.training:
            pairs = zip(convert_to_uint8(images).cpu(), quality.round().int().tolist(), strict=True)
            decoded = [convert_to_tensor(round_trip_jpeg(convert_to_pillow(image), level)) for image, level in pairs]
            return convert_to_float(torch.stack(decoded).to(images.device))
        height, width = images.shape[2:]
        images = F.pad(images, (0, -width % MCU_SIZE, 0, -height % MCU_SIZE), "replicate")
        factor = torch.where(quality < 50, 50 / quality, 2 - quality / 50)[:, None]
        ycbcr = torch.einsum("oc,bchw->bohw", self.to_ycbcr, images * 255 - 128)
        luma = self.quantize_blocks(ycbcr[:, :1], factor * self.tables[0])
        chroma = self.quantize_blocks(F.avg_pool2d(ycbcr[:, 1:], 2), factor * self.tables[1])
        ycbcr = torch.cat([luma, F.interpolate(chroma, scale_factor=2, mode="bilinear")], 1)
        return quantize_images((torch.einsum("oc,bchw->bohw", self.to_rgb, ycbcr[:, :, :height, :width]) + 128) / 255)
