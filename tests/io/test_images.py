import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from fsr.errors import InputError
from fsr.io.image_writing import WRITABLE_IMAGE_SUFFIXES, LayeredImage, resize_image, split_layers, write_image
from fsr.io.images import list_files, open_image, read_rgb_image
from fsr.io.input_files import expand_inputs
from tests.media import EXAMPLE_PATH, read_example, read_pixels

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# How each EXIF orientation stores an upright array.
STORED_PIXELS = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def create_cmyk_profile():
    """Return an ICC profile under which every ink but black prints the neutral grey of lightness 50."""
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    colours = bytes(value for lightness in [255, 0] + 7 * [128, 0] for value in (lightness, 128, 128))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + 4 * ramp + colours + 3 * ramp
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    header = header.ljust(68, b"\0") + struct.pack(">3i", 63190, 65536, 54061)
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_exif_orientation_is_applied_and_dropped(orientation, suffix, tmp_path):
    upright, exif = read_example()[:60], Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED_PIXELS[orientation](upright)).save(tmp_path / f"input{suffix}", exif=exif, lossless=True)
    write_image(tmp_path / "output.tif", split_layers(open_image(tmp_path / f"input{suffix}")))
    np.testing.assert_array_equal(read_pixels(tmp_path / "output.tif"), upright)
    assert Image.open(tmp_path / "output.tif").getexif().get(0x0112, 1) == 1


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("max_level", [3, 255])
def test_16_bit_grey_equals_its_8_bit_twin(max_level, suffix, tmp_path):
    ramp = np.arange(max_level + 1, dtype=np.uint16)[None]
    Image.fromarray(ramp * 257).save(tmp_path / f"ramp{suffix}")
    np.testing.assert_array_equal(np.array(read_rgb_image(tmp_path / f"ramp{suffix}"))[..., 1], ramp)


def test_heic_is_upright():
    """The file stores 16×24 pixels, red above blue, with orientation 6."""
    pixels = np.array(read_rgb_image(Path(__file__).with_name("rotated.heic")))
    assert pixels.shape == (16, 24, 3)
    np.testing.assert_allclose(pixels[2, [2, 21]], [(40, 40, 200), (200, 40, 40)], atol=3)


def test_heic_with_a_damaged_item_type_is_refused(tmp_path):
    content = Path(__file__).with_name("rotated.heic").read_bytes()
    (tmp_path / "photo.heic").write_bytes(content.replace(b"Exif", b"Ex\xfff", 1))
    with pytest.raises(InputError, match=r"photo\.heic cannot be read: its HEIF header is damaged"):
        open_image(tmp_path / "photo.heic")


def test_a_tag_of_the_wrong_type_does_not_stop_rotation(tmp_path):
    entries = struct.pack(">HHII", 0x0110, 5, 1, 38) + struct.pack(">HHIH2x", 0x0112, 3, 1, 6)  # A rational as a name.
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + struct.pack(">III", 0, 72, 1)
    Image.new("RGB", (8, 4)).save(tmp_path / "photo.jpg", exif=exif)
    assert open_image(tmp_path / "photo.jpg").size == (4, 8)


def test_cmyk_goes_through_its_profile(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "plain.jpg")
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "profiled.jpg", icc_profile=create_cmyk_profile())
    np.testing.assert_allclose(read_rgb_image(tmp_path / "plain.jpg").getpixel((0, 0)), (0, 255, 255), atol=2)
    layers = split_layers(open_image(tmp_path / "profiled.jpg"))
    np.testing.assert_allclose(layers.color.getpixel((0, 0)), (119, 119, 119), atol=2)
    assert ImageCms.ImageCmsProfile(io.BytesIO(layers.icc_profile)).profile.xcolor_space == "RGB "


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", sorted(WRITABLE_IMAGE_SUFFIXES))
def test_every_format_takes_every_mode(suffix, mode, tmp_path):
    image = Image.open(EXAMPLE_PATH).convert(mode)
    write_image(tmp_path / f"image{suffix.upper()}", split_layers(image))
    assert np.abs(read_pixels(tmp_path / f"image{suffix.upper()}") - np.array(image.convert("RGB"))).mean() < 4


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".avif", ".jpg"])
def test_alpha_and_profile_survive(suffix, tmp_path):
    alpha = np.zeros((32, 32), np.uint8)
    alpha[:, 16:] = 128
    write_image(
        path := tmp_path / f"image{suffix}",
        LayeredImage(Image.new("RGB", (32, 32)), Image.fromarray(alpha), SRGB_PROFILE),
    )
    layers = split_layers(open_image(path))
    assert layers.icc_profile == SRGB_PROFILE
    if suffix == ".jpg":
        np.testing.assert_allclose(np.array(layers.color)[..., 0], 255 - alpha, atol=2)
    else:
        np.testing.assert_allclose(np.array(layers.alpha), alpha, atol=2)


@pytest.mark.parametrize(
    ("pixels", "mode", "transparency"),
    [(np.uint8([[7, 9]]), "L", 7), (np.uint8([[7, 9]]), "P", 7), (np.uint16([[700, 900]]), None, 700)],
)
def test_a_transparent_colour_becomes_alpha(pixels, mode, transparency, tmp_path):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(tmp_path / "image.png", transparency=transparency)
    assert np.array(split_layers(open_image(tmp_path / "image.png")).alpha).tolist() == [[0, 255]]


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    content = bytearray(EXAMPLE_PATH.read_bytes())
    content[16:24] = struct.pack(">II", 20000, 20000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "large.png").write_bytes(content)
    with pytest.raises(InputError, match="20000×20000 pixels exceed the limit of 250,000,000"):
        open_image(tmp_path / "large.png")


def test_a_scan_takes_media_suffixes_in_any_case_and_each_file_once(tmp_path):
    for name in ("a/1.JPG", "a/notes.txt", "a/._1.jpg", "b.Mp4", "out/1.png", ".hidden/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    assert list_files(tmp_path) == ["a/1.JPG", "out/1.png"]
    files = expand_inputs([tmp_path, tmp_path / "a/../a/1.JPG"], output_directory=tmp_path / "out")
    assert [(file.name, file.is_video) for file in files] == [("a/1.JPG", False), ("b.Mp4", True)]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no images or videos in"):
        expand_inputs([tmp_path / "empty"])


@given(st.sampled_from(["L", "RGB"]), st.integers(1, 40), st.integers(1, 40), st.integers(1, 16))
def test_upsampling_matches_pillow_within_rounding(mode, height, width, factor):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)).convert(mode)
    expected = image.resize((factor * width, factor * height), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(np.array(resize_image(image, expected.size), int), np.array(expected, int), atol=2)


def test_output_past_the_torch_limit_is_resized_by_pillow(monkeypatch):
    monkeypatch.setattr("fsr.io.image_writing.MAX_TORCH_RESIZE_PIXEL_COUNT", 100)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    assert resize_image(image, (90, 60)) == image.resize((90, 60), Image.Resampling.BICUBIC)
