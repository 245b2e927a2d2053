import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from fsr.inference import images
from tests.media import (
    EXAMPLE_LANDMARKS,
    EXAMPLE_PATH,
    add_noise,
    convert_pixels,
    create_model,
    read_example,
    read_pixels,
    write_clip,
)

LANDMARK_CELLS = ",".join(map(str, EXAMPLE_LANDMARKS.ravel()))


@pytest.fixture
def run_restore(run_fsr, tmp_path_factory):
    model_path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    create_model().save_file(model_path)
    return lambda *arguments: run_fsr("restore", "--model", model_path, *arguments)


def copy_example(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(EXAMPLE_PATH).save(name)


def list_outputs(directory="out"):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def read_record(path="out/faces.json"):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def test_the_example_is_restored_with_the_defaults(run_fsr, device):
    result = run_fsr("restore", "--example", "-o", "a.png", "--save-crops", "--save-comparison", "--device", device)
    assert (result.status, result.error_output) == (0, "")
    assert "Restored 1 face and skipped 0." in result.output
    sizes = {name: Image.open(name).size for name in list_outputs(".") if name.endswith(".png")}
    assert sizes == {"a.png": (160, 160), "a.png.crops/face_1.png": (128, 128), "a.png.comparison.png": (256, 128)}
    record = read_record("a.png.json")
    assert record["model"]["name"] == "face_unet_blind"
    (face,) = record["files"][0]["faces"]
    np.testing.assert_allclose(face["landmarks"], EXAMPLE_LANDMARKS, atol=1)
    assert face["box"][0] < 34 < 46 < face["box"][2]
    assert face["confidence"] > 0.9


def test_outputs_mirror_names_and_formats(run_restore):
    names = ["José [1]/人脸 (2).JPG", "a.TIFF", "a.bmp", "a.gif", "b/-c%d.webp"]
    copy_example(*(f"in/{name}" for name in names))
    Path("in/notes.txt").touch()
    assert "Restored 5 faces" in run_restore("in", "-o", "in/out", "--upscale-factor", 3).output
    assert list_outputs("in/out") == [*names, "faces.json"]
    for name in names:
        output = Image.open(f"in/out/{name}")
        assert (output.format, output.size) == (Image.open(f"in/{name}").format, (240, 240))
    assert "Wrote 5 files" in run_restore("in", "-o", "in/out", "--overwrite").output


def test_every_mode_is_restored_and_keeps_alpha_and_profile(run_restore):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    example, alpha = Image.open(EXAMPLE_PATH), Image.linear_gradient("L").resize((80, 80))
    Path("in").mkdir()
    expected_modes = {"1": "L", "L": "L", "LA": "LA", "P": "RGB", "RGB": "RGB", "RGBA": "RGBA", "CMYK": "RGB"}
    for mode in expected_modes:
        image = example.convert(mode)
        if "A" in mode:
            image.putalpha(alpha)
        image.save(f"in/{mode}.tif", icc_profile=profile if mode == "RGBA" else None)
    Image.fromarray(np.array(example.convert("L")) * np.uint16(257)).save("in/16.png")
    Path("rows.csv").write_text("".join(f"{path.name},{LANDMARK_CELLS}\n" for path in Path("in").iterdir()))
    assert "Restored 8 faces" in run_restore("in", "-o", "out", "--landmarks-file", "rows.csv").output
    assert {mode: Image.open(f"out/{mode}.tif").mode for mode in expected_modes} == expected_modes
    for name, twin in (("16.png", "L.tif"), ("LA.tif", "L.tif"), ("RGBA.tif", "RGB.tif"), ("CMYK.tif", "RGB.tif")):
        np.testing.assert_allclose(read_pixels(f"out/{name}"), read_pixels(f"out/{twin}"), atol=1)
    np.testing.assert_array_equal(read_pixels("out/RGBA.tif", "RGBA")[..., 3], alpha.resize((160, 160)))
    assert Image.open("out/RGBA.tif").info["icc_profile"] == profile


def test_a_format_that_cannot_hold_the_result_becomes_png(run_restore):
    Image.new("RGB", (9000, 2)).save("wide.webp")
    shutil.copy(EXAMPLE_PATH, "photo.HEIC")
    shutil.copy(EXAMPLE_PATH, "scan.001")
    assert run_restore("wide.webp", "photo.HEIC", "scan.001", "-o", "out").status == 0
    assert list_outputs() == ["faces.json", "photo.png", "scan.001.png", "wide.png"]


def test_bad_files_are_named_and_the_rest_go_on(run_restore, monkeypatch):
    monkeypatch.setattr(images, "MAX_BATCH_IMAGE_COUNT", 2)
    copy_example("in/a.png", "in/c.png", "in/d.png")
    bad_files = {"b.png": b"", "e.png": EXAMPLE_PATH.read_bytes()[:2000], "f.jpg": b"text", "g.mp4": b"text"}
    for name, content in bad_files.items():
        Path("in", name).write_bytes(content)
    result = run_restore("in", "missing.png", "-o", "out")
    assert result.status == 1
    assert all(name in result.error_output for name in (*bad_files, "missing.png", "5 of 8 files failed"))
    assert list_outputs() == ["a.png", "c.png", "d.png", "faces.json"]
    assert sum("error" in file for file in read_record()["files"]) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "out"], "no INPUT"),
        (["a", "b", "-o", "out"], "would both be written"),
        (["a", "-o", "a", "--overwrite"], "never overwritten"),
        (["a", "-o", "link", "--overwrite"], "never overwritten"),
        (["a/1.png", "-o", "b/../a/1.png", "--overwrite"], "never overwritten"),
        (["a/1.png", "b/1.png.crops/2.png", "-o", "b", "--save-crops", "--overwrite"], "never overwritten"),
        (["a", "-o", "b"], "Add --overwrite"),
        (["a", "-o", "b/1.png/out"], "both a file and a directory"),
        (["a", "b", "-o", "out.png"], "Give a directory"),
        (["a/1.png", "-o", "out.mp4"], "An image cannot be written as out.mp4"),
        (["a", "-o", "out", "--upscale-factor", "0"], "integer from 1 to 16"),
        (["a", "-o", "out", "--min-confidence", "nan"], "from 0 to 1"),
    ],
)
def test_conflicts_are_found_before_any_work(run_restore, arguments, message):
    copy_example("a/1.png", "b/1.png", "b/1.png.crops/2.png")
    Path("link").symlink_to("a")
    before = {name: Path(name).read_bytes() for name in list_outputs(".")}
    result = run_restore(*arguments)
    assert result.status == 1
    assert message in result.error_output
    assert {name: Path(name).read_bytes() for name in list_outputs(".")} == before


def test_a_second_run_keeps_the_first_record(run_restore):
    copy_example("1.png", "2.png")
    assert [run_restore(name, "-o", "out").status for name in ("1.png", "2.png")] == [0, 0]
    assert [read_record(f"out/{name}.json")["files"][0]["input"] for name in ("faces", "faces-2")] == ["1.png", "2.png"]


def test_a_large_face_is_skipped_and_reported(run_restore):
    Image.open(EXAMPLE_PATH).crop((20, 10, 60, 50)).resize((160, 160)).save("large.png")
    result = run_restore("large.png", "-o", "out", "--upscale-factor", 1)
    assert "Restored 0 faces and skipped 1: 1 too large to gain" in result.output
    np.testing.assert_array_equal(read_pixels("out/large.png"), read_pixels("large.png"))
    assert "Restored 1 face" in run_restore("large.png", "-o", "all", "--max-eye-distance", "inf").output


def test_landmarks_file_takes_several_faces_and_must_match_an_input(run_restore):
    copy_example("in/a/1.png", "in/2.png")
    Path("rows.csv").write_text(f"a\\1.png,{LANDMARK_CELLS}\n" * 2)
    assert run_restore("in", "-o", "out", "--landmarks-file", "rows.csv").status == 0
    assert [[face["confidence"] for face in file["faces"]] for file in read_record()["files"]] == [[], [None, None]]
    assert "lists none" in run_restore("in/2.png", "-o", "other", "--landmarks-file", "rows.csv").error_output


@pytest.mark.parametrize("scale", [None, 8])
def test_aligned_crops_equal_the_model_output(run_fsr, scale, device):
    (model := create_model(scale=scale)).save_file(Path("model.safetensors"))
    sizes = {"a.png": (16, 16), "b.png": (1, 1), "c.png": (178, 218)}
    for name, size in sizes.items():
        Image.open(EXAMPLE_PATH).resize(size).save(name)
    result = run_fsr("restore", *sizes, "-o", "out", "--aligned", "--model", "model.safetensors", "--device", device)
    expected = 255 * model(convert_pixels(Image.open("a.png"))[None] / 255)[0].permute(1, 2, 0)
    np.testing.assert_allclose(read_pixels("out/a.png"), expected, atol=1)
    if scale:
        assert "c.png is 178×218, but this model takes 16×16" in result.error_output
    else:
        assert "Restored 2 faces and skipped 1" in result.output
        assert Image.open("out/b.png").size == Image.open("out/c.png").size == (128, 128)


def test_a_nan_model_writes_no_file(run_fsr):
    model = create_model()
    model.restorer.head.weight.fill_(torch.nan)
    model.save_file(Path("model.safetensors"))
    result = run_fsr("restore", EXAMPLE_PATH, "-o", "out", "--model", "model.safetensors")
    assert (result.status, list_outputs()) == (1, [])
    assert "NaN" in result.error_output


def test_a_still_face_in_a_rotated_video_is_tracked_and_does_not_flicker(run_fsr, device):
    frames = [np.rot90(add_noise(read_example(), 1, seed), -1) for seed in range(10)]
    write_clip("clip.mp4", frames, rotation=(90,), audio_codec="aac")
    result = run_fsr("restore", "clip.mp4", "-o", "out", "--save-crops", "--save-comparison", "--device", device)
    assert (result.status, result.error_output) == (0, "")
    faces = read_record()["files"][0]["faces"]
    assert [(face["frame"], face["track"], face["is_restored"]) for face in faces] == [(i, 1, True) for i in range(10)]
    assert len(list_outputs()) == 13
    with av.open("out/clip.mp4") as container:
        assert len(container.streams.audio) == 1
        restored = np.array([np.rot90(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)], int)
    assert restored.shape == (10, 160, 160, 3)
    assert np.abs(np.diff(restored[:, 35:85, 55:105], axis=0)).mean() < 1


def test_a_truncated_video_leaves_nothing(run_restore):
    path = write_clip(Path("clip.mkv"), [add_noise(read_example(), 5, seed) for seed in range(24)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_restore(path, EXAMPLE_PATH, "-o", "out", "--save-crops")
    assert "clip.mkv is damaged" in result.error_output
    assert list_outputs() == ["example.png", "example.png.crops/face_1.png", "faces.json"]
    assert [len(file["faces"]) for file in read_record()["files"]] == [1, 0]


def test_every_shared_image_gets_an_output(run_restore, shared_data_directory):
    root = shared_data_directory / "images"
    result = run_restore(root / "pngsuite", "-o", "out", "--upscale-factor", 1)
    assert (result.status, result.error_output, len(list_outputs())) == (0, "", 162)
    for path in (root / "pngsuite").glob("*.png"):
        assert Image.open(f"out/{path.name}").has_transparency_data == Image.open(path).has_transparency_data
    run_restore(root / "exif", "-o", "exif", "--aligned")
    upright = read_pixels("exif/Portrait_1.jpg")
    assert all(np.abs(read_pixels(f"exif/Portrait_{number}.jpg") - upright).mean() < 3 for number in range(2, 9))
