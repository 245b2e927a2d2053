"""Decoding video files a frame at a time, through PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np
import torch
from av.container import InputContainer
from av.rational import AVRational
from av.video.reformatter import Interpolation
from torch import Tensor

from fsr.errors import InputError

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
)
# FFmpeg detects a format by content, and a playlist with a video's suffix would make it open other files and URLs.
DEMUXERS = "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo,ogg,yuv4mpegpipe,h264,hevc"
MAX_FRAME_PIXEL_COUNT = 36_000_000  # 8K
DEFAULT_FRAME_RATE = Fraction(25)
MAX_MISSING_DURATION = 1.0  # In seconds. A file that ends earlier than it declares by more than this is truncated.
# FFmpeg's default conversion truncates, which darkens a frame by about one grey level.
COLOR_CONVERSION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class Orientation(NamedTuple):
    """How a player shows a stored frame: rotated anticlockwise, then mirrored left to right."""

    quarter_turn_count: int
    is_mirrored: bool

    def convert_to_upright(self, pixels: np.ndarray) -> np.ndarray:
        pixels = np.rot90(pixels, self.quarter_turn_count)
        return np.ascontiguousarray(pixels[:, ::-1] if self.is_mirrored else pixels)

    def convert_to_stored(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if self.is_mirrored else pixels, -self.quarter_turn_count))


def convert_to_fraction(rational: AVRational) -> Fraction:
    """An unknown value becomes 0."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def read_orientation(frame: av.VideoFrame) -> Orientation:
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation(0, False)
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3).astype(float)
    is_mirrored = bool(a * d < b * c)
    return Orientation(round(np.arctan2(-b, -a if is_mirrored else a) / (np.pi / 2)) % 4, is_mirrored)


@dataclass(frozen=True)
class VideoFrame:
    index: int
    time: float  # Seconds from the first frame.
    orientation: Orientation
    decoded: av.VideoFrame  # Its `pts` rises strictly from frame to frame.

    def read_pixels(self) -> Tensor:
        """Return the upright (3, H, W) uint8 RGB image. A frame that is skipped does not pay for this conversion."""
        pixels = self.decoded.to_ndarray(format="rgb24", interpolation=COLOR_CONVERSION)
        return torch.from_numpy(self.orientation.convert_to_upright(pixels)).permute(2, 0, 1)


def open_container(path: Path) -> InputContainer:
    try:
        options = {"format_whitelist": DEMUXERS}
        return av.open(f"file:{path}", container_options=options)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be read: it is truncated or is not a video in a supported format.") from error


class VideoReader:
    """A context manager over the main video stream of a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as cleanup:
            self.container = cleanup.enter_context(open_container(path))
            stream = self.container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path} cannot be read: it has no video stream in a supported codec.")
            width, height = stream.codec_context.width, stream.codec_context.height
            if width * height > MAX_FRAME_PIXEL_COUNT:
                raise InputError(
                    f"{path}: {width}×{height} frames exceed the limit of {MAX_FRAME_PIXEL_COUNT:,} pixels."
                )
            cleanup.pop_all()
        stream.codec_context.thread_type = "AUTO"
        self.stream, self.pixel_count = stream, width * height
        self.time_base = convert_to_fraction(stream.time_base) or 1 / DEFAULT_FRAME_RATE
        self.frame_rate = convert_to_fraction(stream.guessed_rate or stream.average_rate) or DEFAULT_FRAME_RATE
        self.duration = (self.container.duration or 0) / av.time_base  # In seconds; 0 where the file does not say.
        self.frame_count = stream.frames or round(self.duration * self.frame_rate) or None  # An estimate.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def get_recording_time(self) -> datetime | None:
        """Return when the first frame was recorded, where the file says."""
        with suppress(KeyError, ValueError):
            return datetime.fromisoformat(self.container.metadata["creation_time"])
        return None

    def read_frames(self) -> Iterator[VideoFrame]:
        """Yield every frame that can be decoded, once. Afterwards, raise InputError if the file is damaged."""
        frame_duration = max(1, round(1 / (self.frame_rate * self.time_base)))
        problems: list[str] = []
        frame_count = first_pts = previous_pts = pts_offset = 0
        for decoded in self.decode_packets(problems):
            timestamp = decoded.best_effort_timestamp  # A raw stream has none.
            pts = previous_pts + frame_duration if timestamp is None else timestamp + pts_offset
            if frame_count == 0:
                first_pts = pts = timestamp or 0
                orientation = read_orientation(decoded)
            elif pts < previous_pts - 2 * frame_duration:  # The timestamps of joined clips start again.
                pts_offset += previous_pts + frame_duration - pts
                pts = previous_pts + frame_duration
            else:
                pts = max(pts, previous_pts + 1)
            decoded.pts = previous_pts = pts
            yield VideoFrame(frame_count, float((pts - first_pts) * self.time_base), orientation, decoded)
            frame_count += 1
        if problems or not frame_count:
            reason = problems[0] if problems else "it has no frames"
            raise InputError(f"{self.path} is damaged: {reason}. {frame_count} frames could be decoded.")

    def decode_packets(self, problems: list[str]) -> Iterator[av.VideoFrame]:
        """Decode past damaged packets, and append each kind of damage to `problems`."""
        end_time = 0.0
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not self.stream:
                    continue
                try:
                    frames = self.stream.decode(packet)
                except av.FFmpegError:
                    problems[:] = ["a packet cannot be decoded"]
                    continue
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    problems[:] = ["a frame is corrupt"]
                yield from frames
        except av.FFmpegError as error:
            problems.append(f"reading stopped with '{error.strerror}'")
        if 0 < end_time < self.duration - min(MAX_MISSING_DURATION, max(self.duration / 4, 2 / float(self.frame_rate))):
            problems.append(f"it ends after {end_time:.1f} of {self.duration:.1f} seconds")
