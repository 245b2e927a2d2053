import csv
import shutil
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from fsr.devices import CPU
from fsr.faces.alignment import get_reference_landmarks
from fsr.inference.pipeline import DEFAULT_MODEL, FacePipeline
from fsr.inference.search.index import SearchModels
from fsr.inference.search.results import format_clip_time
from fsr.inference.search.thresholds import ShippedDefaults
from fsr.inference.search.time_window import TimeWindow, parse_time
from fsr.io.video import VideoReader
from fsr.models.restoration_model import RestorationModel, create_restorer
from fsr.paths import ASSET_DIRECTORY
from fsr.serialization import ModelMetadata

FIRST, SECOND, THIRD = "s01", "s10", "s22"


def get_photo(subject, number):
    return ASSET_DIRECTORY / "orl" / subject / f"{number:02}.png"


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    """On the left FIRST, replaced after one second by SECOND with no cut. On the right THIRD, small, throughout."""
    path = tmp_path_factory.mktemp("footage") / "clip.mp4"
    with av.open(str(path), "w", container_options={"movflags": "faststart"}) as container:
        container.metadata["creation_time"] = "2024-05-17T14:30:00Z"
        stream = container.add_stream("libx264", 8, options={"crf": "18", "g": "4"})
        stream.codec_context.width, stream.codec_context.height = 160, 96
        for index in range(16):
            frame = Image.new("RGB", (160, 96), (60, 60, 60))
            frame.paste(Image.open(get_photo(FIRST if index < 8 else SECOND, 1)).resize((55, 67)), (8 + index, 14))
            frame.paste(Image.open(get_photo(THIRD, 1)).resize((26, 32)), (116, 20 + index))
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A restorer whose results do not change when the pretrained one is retrained."""
    landmarks = get_reference_landmarks().tolist()
    metadata = ModelMetadata(
        model={"name": "bicubic"}, scale=None, image_size=(128, 128), reference_landmarks=landmarks
    )
    RestorationModel(create_restorer(metadata), metadata).save_file(
        path := tmp_path_factory.mktemp("model") / "a.safetensors"
    )
    return path


@pytest.fixture
def search(run_fsr, clip_path, model_path, monkeypatch):
    defaults = ShippedDefaults(name="test", max_eye_distance=14, threshold=0.4)
    entries = {SearchModels("compact", model_path, CPU).weights_key: defaults}
    monkeypatch.setattr("fsr.inference.search.index.read_shipped_defaults", lambda: entries)

    def run_search(subject, *options, inputs=(clip_path,)):
        options = ("--device", "cpu", "--model", model_path, *options)
        result = run_fsr("search", get_photo(subject, 3), "--input", *inputs, "-o", "out", *options)
        with Path("out/matches.csv").open(encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        assert header == ["file", "start", "end", "score"]
        return result, [(name, *map(float, numbers)) for name, *numbers in rows]

    return run_search


def test_each_person_is_found_and_later_queries_use_the_index(search, clip_path, monkeypatch, device):
    for subject, period in ((FIRST, (0, 1)), (SECOND, (1, 2)), (THIRD, (0, 2))):
        result, matches = search(subject, "--device", device)
        assert (result.status, result.error_output, len(matches)) == (0, "", 1)
        assert matches[0][:3] == (str(clip_path), *(pytest.approx(time, abs=0.3) for time in period))
        monkeypatch.setattr(VideoReader, "read_frames", lambda _: pytest.fail("the footage was decoded again"))
    assert "restored: detail is invented" in Path("out/timeline.html").read_text()
    assert all(path.stat().st_mode & 0o077 == 0 for path in Path("out").rglob("*"))

    scores = [match[3] for match in search(FIRST, "--match-threshold", -1)[1]]
    assert len(scores) == len(list(Path("out/thumbnails").iterdir())) == 3
    assert scores == sorted(scores, reverse=True)
    result, matches = search(FIRST, "--match-threshold", 1)
    assert (result.status, matches, list(Path("out/thumbnails").iterdir())) == (0, [], [])


@pytest.mark.parametrize("limit", [0, 1])
def test_a_face_over_the_default_limit_is_restored_for_the_timeline_alone(run_fsr, clip_path, monkeypatch, limit):
    defaults = ShippedDefaults(name="test", max_eye_distance=limit, threshold=0.2)
    entries = {SearchModels("compact", "face_unet_blind", CPU).weights_key: defaults}
    monkeypatch.setattr("fsr.inference.search.index.read_shipped_defaults", lambda: entries)
    arguments = ("search", get_photo(THIRD, 3), "--input", clip_path, "--device", "cpu")
    with mock.patch.object(FacePipeline, "run_model", autospec=True, side_effect=FacePipeline.run_model) as run_model:
        assert run_fsr(*arguments, "-o", "default").status == 0
    assert sum(len(call.args[1]) for call in run_model.call_args_list) == 1  # THIRD's track.
    assert run_fsr(*arguments, "-o", "none", "--max-eye-distance", limit, "--match-threshold", 0.2).status == 0
    assert Path("default/matches.csv").read_text() == Path("none/matches.csv").read_text()
    assert "restored: detail is invented" in Path("default/timeline.html").read_text()
    assert "restored: detail is invented" not in Path("none/timeline.html").read_text()


def test_the_index_follows_the_content_the_restorer_and_the_recognizer(search, clip_path):
    assert "(0 from the index)" in search(FIRST)[0].output
    assert "(1 from the index)" in search(FIRST, inputs=[shutil.copy(clip_path, "renamed.mp4")])[0].output
    next(Path("out/index").iterdir()).write_text("{")
    assert "(0 from the index)" in search(FIRST)[0].output
    result, _ = search(FIRST, "--recognizer", "lbp", "--max-eye-distance", 0)
    assert "(0 from the index)" in result.output
    assert "embedded ORL subjects" in result.output


def test_time_limits_select_by_clip_time_or_recording_time(search):
    assert search(FIRST, "--start-time", "0:01.4")[1] == []
    assert search(THIRD, "--start-time", 0.5, "--end-time", 1.5)[1][0][1:3] == (0.5, 1.5)
    assert search(THIRD, "--start-time", "2024-05-17T16:30:01+02:00")[1][0][1] == 1
    assert "Files: 0" in search(THIRD, "--end-time", "2024-05-16")[0].output


def test_images_are_searched_and_their_names_stay_text(search):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:05:17 14:30:00"
    Image.open(get_photo(FIRST, 1)).save(dated := "=<b>é.jpg", exif=exif)
    shutil.copy(get_photo(SECOND, 1), "undated.png")
    assert [match[:3] for match in search(FIRST, inputs=["."])[1]] == [(f"'{dated}", 0, 0)]
    assert "=&lt;b&gt;é.jpg" in Path("out/timeline.html").read_text("utf-8")
    result, matches = search(FIRST, "--start-time", "2024-05-17T14:00", inputs=["."])
    assert (result.status, len(matches)) == (1, 1)
    assert "undated.png has no recording time" in result.error_output


def test_damaged_files_are_named_and_their_readable_part_is_searched(search, clip_path):
    content = clip_path.read_bytes()
    Path("cut.mp4").write_bytes(content[: len(content) * 6 // 10])
    Path("empty.mp4").touch()
    for _ in range(2):  # The index keeps the message.
        result, matches = search(FIRST, inputs=["empty.mp4", "absent.png", "cut.mp4"])
        assert (result.status, [match[0] for match in matches]) == (1, ["cut.mp4"])
        assert all(text in result.error_output for text in ("cut.mp4 is damaged", "empty.mp4", "absent.png"))


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("blank.png", [], "No face was found in the query image blank.png"),
        ("two.png", [], "two.png has several faces (2)"),
        ("one.png", ["--start-time", "noon"], "--start-time noon is not a time"),
        ("one.png", ["--start-time", "5", "--end-time", "2"], "is not before"),
        ("one.png", ["--start-time", "5", "--end-time", "2024-05-17"], "Use one kind"),
        ("one.png", ["-o", "."], "matches.csv exists"),
    ],
)
def test_bad_input_is_refused(run_fsr, clip_path, model_path, query, options, message):
    photos = [np.array(Image.open(get_photo(subject, 1))) for subject in (FIRST, SECOND)]
    for name, pixels in {"blank": 0 * photos[0], "one": photos[0], "two": np.hstack(photos)}.items():
        Image.fromarray(pixels).save(f"{name}.png")
    Path("matches.csv").write_text("mine")
    result = run_fsr("search", query, "--input", clip_path, "-o", "out", "--model", model_path, *options)
    assert result.status == 1
    assert message in result.error_output
    assert not Path("out").exists()
    assert Path("matches.csv").read_text() == "mine"


def test_the_shipped_threshold_belongs_to_the_shipped_weights():
    """After retraining either network, run scripts/score_search.py with --write-defaults."""
    assert SearchModels("compact", DEFAULT_MODEL, CPU).shipped_threshold is not None


@given(st.integers(0, 10**6))
def test_a_printed_clip_time_is_a_valid_option(tenths):
    assert parse_time(format_clip_time(tenths / 10), "--start-time") == pytest.approx(tenths / 10)


def test_a_clip_time_does_not_exclude_images():
    window = TimeWindow(5.0, 9.0)
    assert window.convert_to_clip_times(datetime.now(UTC), is_video=True) == (5, 9)
    assert window.convert_to_clip_times(None, is_video=False) == (-torch.inf, torch.inf)
