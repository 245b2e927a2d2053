"""`--start-time` and `--end-time`."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image

from fsr.errors import InputError


def parse_time(text: str | None, option: str) -> float | datetime | None:
    """Return seconds into a clip, or a recording time, which is local unless it has an offset."""
    if text is None:
        return None
    if re.fullmatch(r"(\d{1,9}:){0,2}\d{1,9}(\.\d*)?", text := text.strip()):
        return sum(float(part) * 60**index for index, part in enumerate(reversed(text.split(":"))))
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{option} {text} is not a time. Give seconds or HH:MM:SS into the clip, or a recording time such as "
            "2024-05-17T14:30:00."
        ) from error


def read_capture_time(path: Path) -> datetime | None:
    """Return when a photo was taken, where its EXIF data says."""
    with Image.open(path) as image, suppress(KeyError, ValueError, TypeError):
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        text = tags[ExifTags.Base.DateTimeOriginal].replace(":", "-", 2) + tags.get(
            ExifTags.Base.OffsetTimeOriginal, ""
        )
        return datetime.fromisoformat(text)
    return None


@dataclass(frozen=True)
class TimeWindow:
    start: float | datetime | None = None
    end: float | datetime | None = None

    def __post_init__(self) -> None:
        if self.start is not None and self.end is not None:
            if isinstance(self.start, datetime) != isinstance(self.end, datetime):
                raise InputError("--start-time and --end-time mix a clip time with a recording time. Use one kind.")
            if self.start >= self.end:  # type: ignore[operator]
                raise InputError(f"--start-time {self.start} is not before --end-time {self.end}. Swap them.")

    def convert_to_clip_times(self, recording_time: datetime | None, is_video: bool) -> tuple[float, float] | None:
        """Return the window in seconds into a file, or None if the file lacks the recording time that this needs."""
        limits = []
        for limit, unbounded in ((self.start, -math.inf), (self.end, math.inf)):
            if not isinstance(limit, datetime):
                limits.append(limit if limit is not None and is_video else unbounded)
            elif recording_time:
                limits.append(limit.timestamp() - recording_time.timestamp())
            else:
                return None
        return limits[0], limits[1]
