import csv
import io
import shutil

import pytest
from PIL import Image, ImageFilter, ImageOps

from fsr.paths import ASSET_DIRECTORY

FACE_PATH = ASSET_DIRECTORY / "orl/s01/01.png"


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def photo():
    return ImageOps.expand(Image.open(FACE_PATH).convert("L"), 20, 90)


def test_each_face_gets_a_row_and_a_faceless_image_an_empty_one(run_fsr, tmp_path, photo):
    (tmp_path / "in").mkdir()
    photo.save(tmp_path / "in/a.png")
    photo.filter(ImageFilter.GaussianBlur(2.5)).save(tmp_path / "in/b.png")
    pair = Image.new("L", (200, 152), 90)
    pair.paste(photo.reduce(2), (0, 30))
    pair.paste(photo, (68, 0))
    pair.save(tmp_path / "in/c 人脸.png")
    for name, size in {"d": (80, 60), "e": (1, 1), "f": (800, 10)}.items():
        Image.new("RGB", size).save(tmp_path / f"in/{name}.png")
    result = run_fsr("assess-quality", "in", "-o", "scores.csv")
    assert (result.status, result.error_output) == (0, "")
    clean, blurred, large, small, *faceless = rows = parse_rows((tmp_path / "scores.csv").read_text("utf-8"))
    assert list(clean)[:2] == ["file", "quality_score"]
    assert [row["file"] for row in rows[2:5]] == ["in/c 人脸.png", "in/c 人脸.png", "in/d.png"]
    assert 0 < float(blurred["quality_score"]) < float(clean["quality_score"]) < 100
    assert float(large["eye_distance"]) == pytest.approx(2 * float(small["eye_distance"]), rel=0.15)
    assert [set(list(row.values())[1:]) for row in faceless] == [{""}] * 3


def test_storage_format_does_not_change_the_scores(run_fsr, tmp_path, photo):
    photo.save(tmp_path / "plain.png")
    photo.convert("RGBA").save(tmp_path / "alpha.png")
    photo.convert("I").point(lambda level: 257 * level).convert("I;16").save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    plain, *others = parse_rows(run_fsr("assess-quality", "plain.png", "alpha.png", "deep.png", "rotated.png").output)
    assert len(others) == 3
    for row in others:
        for name in ("quality_score", "il_niqe", "eye_distance"):
            assert float(row[name]) == pytest.approx(float(plain[name]), abs=0.05)


def test_unreadable_file_is_named_and_the_others_are_scored(run_fsr, tmp_path):
    (tmp_path / "broken.jpg").write_text("text")
    shutil.copy(FACE_PATH, tmp_path / "=1+1.png")
    result = run_fsr("assess-quality", "broken.jpg", "missing.png", "=1+1.png", "--brisque-features")
    (row,) = parse_rows(result.output)
    assert (result.status, row["file"]) == (1, "'=1+1.png")
    assert float(row["brisque_36"]) > 0
    assert "broken.jpg" in result.error_output
    assert "missing.png" in result.error_output


def test_reference_directory_changes_only_the_scene_measures(run_fsr, face_directory, device):
    command = ["assess-quality", FACE_PATH, "--brisque-features", "--device", device]
    (shipped,) = parse_rows(run_fsr(*command).output)
    (refitted,) = parse_rows(run_fsr(*command, "--reference-directory", face_directory).output)
    assert {name for name in shipped if shipped[name] != refitted[name]} == {"brisque", "niqe", "il_niqe"}
    assert float(refitted["il_niqe"]) < float(shipped["il_niqe"])


def test_aligned_crops_of_any_size_are_scored(run_fsr, tmp_path, orl_faces):
    face = Image.fromarray((255 * orl_faces[0, 0]).byte().numpy())
    for size in (128, 12, 1):
        face.resize((size, size)).save(tmp_path / f"{size}.png")
    large, small, pixel = parse_rows(run_fsr("assess-quality", "128.png", "12.png", "1.png", "--aligned").output)
    assert float(large["quality_score"]) > float(small["quality_score"]) + 10
    assert float(large["eye_distance"]) == pytest.approx(35, abs=3)
    assert pixel["noise"] == pixel["jpeg_blocking"] == ""


def test_landmarks_file_replaces_detection(run_fsr, tmp_path):
    shutil.copy(FACE_PATH, tmp_path / "face.png")
    (tmp_path / "points.csv").write_text("face.png,30,50,60,50,45,68,33,85,57,85\n")
    (row,) = parse_rows(run_fsr("assess-quality", "face.png", "--landmarks-file", "points.csv").output)
    assert float(row["eye_distance"]) == 30


def test_existing_output_is_replaced_only_on_request(run_fsr, tmp_path):
    (tmp_path / "scores.csv").write_text("earlier")
    assert "--overwrite" in run_fsr("assess-quality", FACE_PATH, "-o", "scores.csv").error_output
    assert (tmp_path / "scores.csv").read_text() == "earlier"
    assert run_fsr("assess-quality", FACE_PATH, "-o", "scores.csv", "--overwrite").status == 0
    assert (tmp_path / "scores.csv").read_text().startswith("file,")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "face.png"], "not a CSV file"),
        (["--reference-directory", "absent"], "absent is not a directory"),
        (["--reference-directory", "."], "has 0 usable faces"),
        (["--min-eye-distance", "nan"], "--min-eye-distance"),
    ],
)
def test_invalid_option_is_named(run_fsr, arguments, message):
    result = run_fsr("assess-quality", FACE_PATH, *arguments)
    assert (result.status, result.output) == (1, "")
    assert message in result.error_output
