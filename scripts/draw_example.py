"""Draw docs/example.png: input, bicubic, face_unet_x8 and the original, for a public-domain portrait."""

from pathlib import Path

import torch
import torch.nn.functional as F
from skimage.data import astronaut

import fsr
from fsr.io.images import convert_to_pillow
from fsr.ops.color import convert_to_float, convert_to_uint8, quantize_images
from fsr.ops.resize import resize_bicubic


def main() -> None:
    hr = convert_to_float(fsr.align_face(torch.from_numpy(astronaut()).permute(2, 0, 1))[None])
    lr = quantize_images(resize_bicubic(hr, (16, 16)))
    panels = [F.interpolate(lr, 128), resize_bicubic(lr, (128, 128)), fsr.load_model("face_unet_x8")(lr), hr]
    convert_to_pillow(convert_to_uint8(torch.cat(panels, 3))[0]).save(Path(__file__).parents[1] / "docs/example.png")


if __name__ == "__main__":
    main()
