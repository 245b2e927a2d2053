"""`fsr search` on 720p footage, and again from its index."""

from collections.abc import Iterator
from pathlib import Path

import av
import torch

from benchmarks.harness import Context, Measurement, run_fsr
from benchmarks.search_clips import Appearance, write_clip
from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.io.images import convert_to_pillow
from fsr.ops.color import convert_to_uint8
from fsr.paths import ASSET_DIRECTORY

SCENE_COUNT, SCENE_SECONDS = 3, 4
EYE_DISTANCES = (7, 10, 16, 28)


def repeat_clip(source: Path, target: Path, repeat_count: int) -> None:
    """Join copies of `source` without encoding them again."""
    with av.open(str(target), "w") as output:
        for repeat_index in range(repeat_count):
            with av.open(str(source)) as clip:
                video = clip.streams.video[0]
                stream = output.streams.video[0] if repeat_index else output.add_stream_from_template(video)
                offset = repeat_index * (video.duration or 0)
                for packet in clip.demux(video):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                        output.mux(packet)


def measure_search(context: Context) -> Iterator[Measurement]:
    dataset = FaceDataset(DataSettings(name="orl"), image_size=(128, 128), scale=1, device=context.device)
    faces = convert_to_uint8(dataset.all_faces.read_faces(range(0, 360, 30), torch.device("cpu")))
    scenes = [list(map(Appearance, map(convert_to_pillow, group), EYE_DISTANCES)) for group in faces.chunk(SCENE_COUNT)]
    write_clip(clip_path := context.work_directory / "clip.mp4", scenes, (1280, 720), SCENE_SECONDS, seed=0)

    def time_search(query: str, path: Path) -> float:
        options = ("--input", path, "-o", path.with_suffix(""), "--device", context.device)
        return run_fsr("search", ASSET_DIRECTORY / "orl" / query, *options).seconds

    for repeat_count in (1, 12):
        repeat_clip(clip_path, path := context.work_directory / f"footage{repeat_count}.mp4", repeat_count)
        duration, seconds = repeat_count * SCENE_COUNT * SCENE_SECONDS, time_search("s01/05.png", path)
        name, is_long = f"`fsr search`, {duration} s of 720p at 25 frames/s with 4 faces", repeat_count > 1
        yield Measurement(name, seconds, "s", "the footage", duration, "at most 1×")
        target = "at most 0.1×" if is_long else ""
        yield Measurement(f"{name}: another query", time_search("s04/05.png", path), "s", "the first", seconds, target)
