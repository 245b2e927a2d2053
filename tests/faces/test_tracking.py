import numpy as np
import pytest

from fsr.faces.detector import FaceDetector
from fsr.faces.tracking import FaceTracker
from tests.media import EXAMPLE_LANDMARKS, add_noise, convert_pixels, read_example


@pytest.fixture(scope="module")
def detector():
    return FaceDetector()


def track_frames(detector, frames):
    tracker = FaceTracker(detector)
    return [tracker.track_faces(convert_pixels(frame), index / 25) for index, frame in enumerate(frames)]


def test_a_still_face_jitters_far_less_than_its_detections(detector):
    frames = [add_noise(read_example(), 6, seed) for seed in range(25)]
    detected = [faces.landmarks for faces in detector.detect_faces([convert_pixels(frame) for frame in frames])]
    tracked = [faces.detections.landmarks for faces in track_frames(detector, frames)]
    assert np.abs(np.diff(tracked, axis=0)).mean() < np.abs(np.diff(detected, axis=0)).mean() / 4


def test_moving_faces_keep_their_tracks_without_lag(detector):
    example = read_example()
    frames = [np.vstack([np.roll(example, shift, 1), np.roll(example, -shift, 1)]) for shift in range(20)]
    results = track_frames(detector, frames)
    assert all(faces.track_indices == [0, 1] for faces in results)
    landmarks = sorted(results[-1].detections.landmarks, key=lambda points: points[0, 1])
    np.testing.assert_allclose(landmarks, EXAMPLE_LANDMARKS + np.array([[[19, 0]], [[-19, 80]]]), atol=1.5)


@pytest.mark.parametrize(("hidden_frame_count", "expected_index"), [(3, 0), (20, 1)])
def test_a_hidden_face_resumes_its_track_until_the_timeout(detector, hidden_frame_count, expected_index):
    example, hidden = read_example(), read_example()
    hidden[10:45, 25:55] = 150
    results = track_frames(detector, [example] * 2 + [hidden] * hidden_frame_count + [example] * 8)
    assert not any(faces.track_indices for faces in results[2:-8])
    assert results[-1].track_indices == [expected_index]


def test_a_cut_starts_a_new_track(detector):
    results = track_frames(detector, [read_example()] * 2 + [read_example() // 2] * 2)
    assert [faces.track_indices for faces in results] == [[0], [0], [1], [1]]
