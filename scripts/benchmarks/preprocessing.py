"""Preparing faces: beside stock MTCNN, and as the data set grows."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from facenet_pytorch import MTCNN
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.harness import Context, Measurement
from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.io.images import list_files, read_rgb_image

SAMPLE_COUNT = 512


def list_photos(context: Context) -> list[Path]:
    root = context.get_input("lfw")
    return [root / name for name in list_files(root)]


def prepare_directory(root: Path, context: Context) -> tuple[float, int]:
    """Return the seconds that preparing `root` takes, and the face count."""
    start_time = time.perf_counter()
    settings = DataSettings(name="image_directory", root=root)
    face_count = len(FaceDataset(settings, image_size=(128, 128), scale=8, device=context.device).all_faces)
    return time.perf_counter() - start_time, face_count


def measure_detection(context: Context) -> Iterator[Measurement]:
    photos = list_photos(context)
    paths = [Path(shutil.copy(path, context.work_directory)) for path in photos[:: len(photos) // SAMPLE_COUNT]]
    detector, start_time = MTCNN(device=context.device), time.perf_counter()
    peer_count = sum(detector.detect(read_rgb_image(path), landmarks=True)[0] is not None for path in paths)
    peer_rate = len(paths) / (time.perf_counter() - start_time)
    seconds, face_count = prepare_directory(context.work_directory, context)
    peer = "facenet-pytorch's MTCNN loop"
    yield Measurement(
        "Preprocessing LFW photos: detect, align, cache", len(paths) / seconds, "images/s", peer, peer_rate, "2"
    )
    yield Measurement(f"Photos with a face found, of {len(paths)}", face_count, "", peer, peer_count, "1")


def train_briefly(root: Path, context: Context) -> tuple[float, float]:
    """Return the image rate of a short run on `root`, and its peak memory in MB beyond mapped files (Linux only)."""
    directory = context.work_directory / f"{root.name}-run"
    overrides = [f"data.root={root}", f"output_directory={directory}", f"device={context.device}", "loss=pixel"]
    overrides += ["trainer.max_time=0:0:0:12", "trainer.validation_count=1", "data=image_directory"]
    overrides += ["data.test_fraction=0.0001", "data.validation_fraction=0.0001"]
    process = subprocess.Popen([sys.executable, "-m", "fsr", "train", *overrides], stdout=subprocess.DEVNULL)
    peak_kilobytes = 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak_kilobytes = max([peak_kilobytes, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    rates = EventAccumulator(str(directory)).Reload().Scalars("speed/images_per_second")[1:]
    return statistics.median(event.value for event in rates), peak_kilobytes / 1024


def measure_growth(context: Context) -> Iterator[Measurement]:
    """Link LFW once and ten times. It writes 8 GB, so it runs only with --input growth=ANYTHING."""
    context.get_input("growth")
    photos, results = list_photos(context), []
    for copy_count in (1, 10):
        root = context.work_directory / f"copies{copy_count}"
        for index, path in ((index, path) for index in range(copy_count) for path in photos):
            (root / path.parent.name).mkdir(parents=True, exist_ok=True)  # A copy must stay in its subject's split.
            (root / path.parent.name / f"{index}_{path.name}").symlink_to(path)
        results.append((prepare_directory(root, context)[0], *train_briefly(root, context)))
    rows = (
        ("Preprocessing", "s", "at most 11"),
        ("Training", "images/s", "0.9 to 1.1"),
        ("Training memory", "MB", "flat"),
    )
    for (name, unit, target), small, large in zip(rows, *results, strict=True):
        yield Measurement(f"{name}, {10 * len(photos):,} photos", large, unit, f"{len(photos):,} photos", small, target)
