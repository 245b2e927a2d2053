"""Encoding edited frames with their source's timestamps, audio, rotation and colour description."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from fsr.errors import InputError
from fsr.io.atomic_write import write_atomically
from fsr.io.video import COLOR_CONVERSION, Orientation, VideoFrame, VideoReader, convert_to_fraction, open_container

H264_OPTIONS = {"crf": "18", "preset": "veryfast"}
VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
# FFmpeg's codes for the YUV matrices of HD and UHD video. Any other source is written with that of BT.601.
BT601_CODE = 6
COLORSPACE_OF_CODE = {1: Colorspace.ITU709, 9: Colorspace.BT2020}


class VideoFormat(NamedTuple):
    muxer: str
    video_codec: str = "libx264"
    options: dict[str, str] = H264_OPTIONS
    audio_codec: str = "aac"  # For audio that the container cannot hold as it is.
    stores_rotation: bool = False


VIDEO_FORMATS = {
    ".avi": VideoFormat("avi", options=H264_OPTIONS | {"bf": "0"}),  # AVI has no timestamps for reordered frames.
    ".mkv": VideoFormat("matroska"),
    ".mov": VideoFormat("mov", stores_rotation=True),
    ".webm": VideoFormat("webm", "libvpx-vp9", VP9_OPTIONS, "libopus"),
    **dict.fromkeys((".m2ts", ".mts", ".ts"), VideoFormat("mpegts")),
    **dict.fromkeys((".m4v", ".mp4"), VideoFormat("mp4", stores_rotation=True)),
}


class AudioCopier:
    """Copies every audio stream of `source`, reading only as far as the video has got."""

    def __init__(self, source: InputContainer, output: OutputContainer, fallback_codec: str) -> None:
        self.output, self.time = output, -np.inf
        streams = [stream for stream in source.streams.audio if stream.codec_context is not None]
        # The MPEG-TS muxer takes these codecs although it does not list them.
        codecs = output.supported_codecs | ({"aac", "ac3", "mp2", "mp3"} if output.format.name == "mpegts" else set())
        self.copies: dict[int, av.AudioStream] = {}
        self.encoders: dict[int, av.AudioStream] = {}
        for stream in streams:
            if stream.codec_context.codec.canonical_name in codecs:
                target = self.copies[stream.index] = output.add_stream_from_template(stream)
            else:
                layout = "mono" if stream.codec_context.channels == 1 else "stereo"
                target = cast(av.AudioStream, output.add_stream(fallback_codec, 48000, layout=layout))
                self.encoders[stream.index] = target
            target.metadata.update(stream.metadata)
        self.packets = source.demux(*streams) if streams else iter(())

    def copy_until(self, time: float) -> None:
        while self.time <= time and (packet := next(self.packets, None)) is not None:
            if packet.dts is not None and packet.time_base:
                self.time = float(packet.dts * packet.time_base)
            source = cast(av.AudioStream, packet.stream)
            if source.index in self.encoders:
                for frame in source.decode(packet):
                    self.output.mux(self.encoders[source.index].encode(frame))
            elif packet.size:
                packet.stream = self.copies[source.index]
                self.output.mux(packet)

    def copy_remainder(self) -> None:
        self.copy_until(np.inf)
        for stream in self.encoders.values():
            self.output.mux(stream.encode(None))


class VideoWriter:
    def __init__(
        self, output: OutputContainer, video_format: VideoFormat, reader: VideoReader, audio_source: InputContainer
    ) -> None:
        self.output, self.video_format, self.reader = output, video_format, reader
        output.metadata.update(reader.container.metadata)
        stream = output.add_stream(video_format.video_codec, reader.frame_rate, video_format.options)
        self.stream = cast(av.VideoStream, stream)
        self.audio = AudioCopier(audio_source, output, video_format.audio_codec)
        self.orientation: Orientation | None = None  # Of the stored frames. The first frame sets it.
        self.durations: dict[int, int] = {}  # By pts, for the frames that the encoder still holds.

    def configure_stream(self, frame: VideoFrame, pixels: np.ndarray) -> Orientation:
        source, context = frame.decoded, self.stream.codec_context
        orientation = frame.orientation if self.video_format.stores_rotation else Orientation(0, False)
        if any(orientation):
            self.stream.set_display_rotation(90 * orientation.quarter_turn_count, hflip=orientation.is_mirrored)
        context.height, context.width = orientation.convert_to_stored(pixels).shape[:2]
        context.pix_fmt = "yuv444p" if context.height % 2 or context.width % 2 else "yuv420p"
        context.time_base = self.stream.time_base = self.reader.time_base
        context.thread_type = "AUTO"
        if aspect_ratio := convert_to_fraction(self.reader.stream.sample_aspect_ratio):
            is_transposed = (frame.orientation.quarter_turn_count - orientation.quarter_turn_count) % 2
            context.sample_aspect_ratio = 1 / aspect_ratio if is_transposed else aspect_ratio
        # The matrix is always named: players guess a missing one from the frame size, which upsampling changes.
        context.colorspace = source.colorspace if source.colorspace in COLORSPACE_OF_CODE else BT601_CODE
        context.color_range = ColorRange.MPEG
        context.color_primaries, context.color_trc = source.color_primaries, source.color_trc
        return orientation

    def write_frame(self, frame: VideoFrame, pixels: np.ndarray) -> None:
        """Encode upright (H, W, 3) uint8 RGB `pixels` in the place of `frame`."""
        self.orientation = self.orientation or self.configure_stream(frame, pixels)
        context, pts = self.stream.codec_context, frame.decoded.pts or 0
        encoded = av.VideoFrame.from_ndarray(self.orientation.convert_to_stored(pixels), format="rgb24").reformat(
            context.width,
            context.height,
            context.pix_fmt,
            dst_colorspace=COLORSPACE_OF_CODE.get(context.colorspace, Colorspace.ITU601),
            interpolation=COLOR_CONVERSION,
            dst_color_range=ColorRange.MPEG,
        )
        encoded.pts, encoded.time_base = pts, self.reader.time_base
        self.durations[pts] = frame.decoded.duration
        self.encode_frame(encoded)
        self.audio.copy_until(float(pts * self.reader.time_base))

    def encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.durations.pop(packet.pts or 0, 0)  # Without it, the last frame is not shown.
            self.output.mux(packet)


@contextmanager
def write_video(path: Path, reader: VideoReader) -> Iterator[VideoWriter]:
    """Yield a writer for the frames of `reader`. `path`, with a suffix in VIDEO_FORMATS, appears if all succeeds."""
    video_format = VIDEO_FORMATS[path.suffix.lower()]
    try:
        with (
            write_atomically(path) as temporary_path,
            closing(open_container(reader.path)) as audio_source,
            av.open(f"file:{temporary_path}", "w", video_format.muxer) as output,
        ):
            writer = VideoWriter(output, video_format, reader, audio_source)
            yield writer
            writer.encode_frame(None)
            writer.audio.copy_remainder()
    except av.FFmpegError as error:
        raise InputError(f"{reader.path} cannot be written to {path}: {error.strerror}.") from error
