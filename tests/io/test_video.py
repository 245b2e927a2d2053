import itertools

import av
import numpy as np
import pytest

from fsr.errors import InputError
from fsr.io.video import VideoReader
from fsr.io.video_writing import VIDEO_FORMATS, write_video
from tests.media import add_noise, read_example, write_clip

UPRIGHT = read_example()[:48, :64]
VARIABLE_TIMES = [0, 40, 80, 200, 230, 500, 540, 1000]


def read_clip(path):
    with VideoReader(path) as reader:
        frames = [(frame.time, frame.read_pixels().permute(1, 2, 0).numpy()) for frame in reader.read_frames()]
    return [round(1000 * time) for time, _ in frames], np.array([pixels for _, pixels in frames], int)


def copy_clip(source, target):
    with VideoReader(source) as reader, write_video(target, reader) as writer:
        for frame in reader.read_frames():
            writer.write_frame(frame, frame.read_pixels().permute(1, 2, 0).numpy())
    return target


def read_audio(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
        return np.concatenate([frame.to_ndarray() for frame in frames], 1), frames[0].sample_rate


@pytest.mark.parametrize(("degrees", "is_mirrored"), list(itertools.product((0, 90, 180, 270), (False, True))))
def test_frames_are_upright_and_rotation_is_kept(degrees, is_mirrored, tmp_path):
    stored = np.rot90(UPRIGHT[:, ::-1] if is_mirrored else UPRIGHT, -degrees // 90)
    source = write_clip(tmp_path / "input.mp4", [stored] * 2, rotation=(degrees, is_mirrored))
    for path in (source, copy_clip(source, tmp_path / "output.mp4"), copy_clip(source, tmp_path / "output.ts")):
        assert np.abs(read_clip(path)[1] - UPRIGHT).mean() < 7
    with av.open(str(source)) as before, av.open(str(tmp_path / "output.mp4")) as after:
        assert next(before.decode(video=0)).rotation == next(after.decode(video=0)).rotation


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_variable_timestamps_and_audio_are_kept(suffix, tmp_path):
    times = list(range(0, 1040, 40)) if suffix == ".avi" else VARIABLE_TIMES  # AVI has one frame rate.
    source = write_clip(
        tmp_path / f"a:é{suffix if suffix == '.avi' else '.mp4'}",
        [UPRIGHT] * len(times),
        times=times,
        audio_codec="aac",
    )
    output = copy_clip(source, tmp_path / f"output{suffix}")
    assert read_clip(output)[0] == times
    samples, sample_rate = read_audio(output)
    assert samples.shape[1] / sample_rate == pytest.approx(1.04, abs=0.15)
    if suffix == ".mp4":
        np.testing.assert_array_equal(samples, read_audio(source)[0])


def test_audio_that_the_container_cannot_hold_is_encoded(tmp_path):
    source = write_clip(tmp_path / "input.mov", [UPRIGHT] * 8, audio_codec="pcm_mulaw")
    samples, sample_rate = read_audio(copy_clip(source, tmp_path / "output.mp4"))
    assert samples.shape[1] / sample_rate == pytest.approx(0.32, abs=0.05)
    assert samples.std() == pytest.approx(8000 / 32768 / 2**0.5, rel=0.15)


@pytest.mark.parametrize("colorspace", [None, 1])
@pytest.mark.parametrize("size", [(16, 16), (17, 19)])
def test_colours_and_odd_sizes_are_kept(colorspace, size, tmp_path):
    frame = np.full((*size, 3), (200, 60, 30), np.uint8)
    source = write_clip(tmp_path / "input.mp4", [frame] * 2, colorspace=colorspace)
    np.testing.assert_allclose(read_clip(copy_clip(source, tmp_path / "output.mp4"))[1], [frame] * 2, atol=2)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_truncated_video_yields_its_frames_and_then_fails(suffix, tmp_path):
    frames = [add_noise(UPRIGHT, 20, seed) for seed in range(30)]
    path = write_clip(
        tmp_path / f"input{suffix}", frames, options={"movflags": "faststart"} if suffix == ".mp4" else None
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    decoded = []
    with VideoReader(path) as reader, pytest.raises(InputError, match="is damaged"):
        decoded.extend(reader.read_frames())
    assert 10 < len(decoded) < 20
    with pytest.raises(InputError, match="is damaged"):
        copy_clip(path, tmp_path / "output.mp4")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("content", ["", "text", "ffconcat version 1.0\nfile other.mp4\n"])
def test_a_file_that_is_not_a_video_is_refused(content, tmp_path):
    write_clip(tmp_path / "other.mp4", [UPRIGHT])
    (tmp_path / "input.mp4").write_text(content)
    with pytest.raises(InputError, match=r"input\.mp4 cannot be read"):
        VideoReader(tmp_path / "input.mp4")
