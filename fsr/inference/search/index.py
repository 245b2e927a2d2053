"""The index: each file's tracks, stored under the hashes of the file, the restorer and the recognizer."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, TypeAdapter, ValidationError

from fsr.errors import InputError
from fsr.faces.detections import MIN_EYE_DISTANCE
from fsr.inference.pipeline import FacePipeline
from fsr.inference.search.segments import SegmentFinder
from fsr.inference.search.thresholds import Threshold, calibrate_threshold, read_shipped_defaults
from fsr.inference.search.time_window import read_capture_time
from fsr.inference.search.tracks import FaceEmbedder, Track, link_segments
from fsr.io.atomic_write import write_file
from fsr.io.hashes import compute_sha256, hash_values
from fsr.io.images import convert_to_tensor, read_rgb_image
from fsr.io.input_files import InputFile
from fsr.io.video import VideoReader
from fsr.models.loading import load_model, resolve_model_path
from fsr.recognition.registry import create_recognizer

MAX_EYE_DISTANCE = 10  # The largest face to restore, for weights that have no shipped defaults.
DISPLAY_EYE_DISTANCE = 14  # The largest face to restore for the timeline alone, unless the user sets a limit.
INDEX_VERSION = 2  # Raise it when detection, tracking, the choice of frames or the embedding method changes.


class FileIndex(BaseModel):
    duration: float = 0
    recording_time: datetime | None = None
    tracks: list[Track] = []
    problem: str | None = None  # The message about a damaged file, without the path that starts it.


class SearchModels:
    """The detector, restorer and recognizer of a search. A `max_eye_distance` of 0 restores nothing."""

    def __init__(
        self,
        recognizer_name: str,
        model: str,
        device: torch.device,
        *,
        min_eye_distance: float = MIN_EYE_DISTANCE,
        max_eye_distance: float | None = None,
    ) -> None:
        pipeline = None if max_eye_distance == 0 else FacePipeline(load_model(model, device), device)
        framing = (pipeline.image_size, pipeline.reference_landmarks) if pipeline else ()
        self.finder = SegmentFinder(device, min_eye_distance, *framing)
        self.recognizer = create_recognizer(recognizer_name, self.finder.reference_landmarks, "--recognizer").to(device)
        if self.recognizer.needs_fitting:
            raise InputError(f"--recognizer {recognizer_name} must be fitted on training subjects. Use another one.")
        identity, model_hash = self.recognizer.identity, pipeline and compute_sha256(resolve_model_path(model))
        self.weights_key = hash_values(identity.name, identity.weights_sha256, model_hash)
        shipped = read_shipped_defaults().get(self.weights_key)
        display_limit = 0.0
        if pipeline and max_eye_distance is None:
            display_limit = min(DISPLAY_EYE_DISTANCE, pipeline.max_eye_distance)
            max_eye_distance = shipped.max_eye_distance if shipped else min(MAX_EYE_DISTANCE, pipeline.max_eye_distance)
        self.embedder = FaceEmbedder(self.recognizer, pipeline, float(max_eye_distance or 0), display_limit, device)
        self.embedder_key = hash_values(INDEX_VERSION, self.weights_key, self.embedder.max_eye_distance, display_limit)
        self.shipped_threshold = shipped.threshold if shipped and shipped.max_eye_distance == max_eye_distance else None


class SearchIndex:
    """A damaged or outdated entry is rebuilt."""

    def __init__(self, directory: Path, models: SearchModels) -> None:
        self.directory, self.models = directory, models

    @cached_property
    def default_threshold(self) -> Threshold:
        if self.models.shipped_threshold is not None:
            return Threshold(self.models.shipped_threshold, "LFW's validation subjects")
        path, adapter = self.directory / f"threshold-{self.models.embedder_key}.json", TypeAdapter(Threshold)
        with suppress(FileNotFoundError, ValidationError):
            return adapter.validate_json(path.read_bytes())
        threshold = calibrate_threshold(self.models.finder, self.models.embedder)
        write_file(path, adapter.dump_json(threshold), is_private=True)
        return threshold

    def get_file_index(self, file: InputFile) -> tuple[FileIndex, bool]:
        """Return the tracks of `file`, and whether they came from the index."""
        settings = (self.models.embedder_key, float(self.models.finder.min_eye_distance), file.is_video)
        try:
            path = self.directory / f"{hash_values(compute_sha256(file.path), *settings)}.json"
        except OSError as error:
            raise InputError(f"{file.path} cannot be read: {error.strerror}.") from error
        with suppress(FileNotFoundError, ValidationError):
            return FileIndex.model_validate_json(path.read_bytes()), True
        index = self.build_file_index(file)
        write_file(path, index.model_dump_json(), is_private=True)
        return index, False

    def build_file_index(self, file: InputFile) -> FileIndex:
        """Raise InputError if nothing of `file` can be read."""
        models, problems = self.models, list[str]()
        if not file.is_video:
            segments = models.finder.find_image_segments(convert_to_tensor(read_rgb_image(file.path)))
            tracks = list(link_segments(models.embedder.embed_segments(segments), models.embedder, -np.inf))
            return FileIndex(recording_time=read_capture_time(file.path), tracks=tracks)
        with VideoReader(file.path) as reader:
            embedded = models.embedder.embed_segments(models.finder.find_video_segments(reader, problems))
            tracks = list(link_segments(embedded, models.embedder, self.default_threshold.value))
            return FileIndex(
                duration=max([reader.duration, *(track.end for track in tracks)]),
                recording_time=reader.get_recording_time(),
                tracks=tracks,
                problem=problems[0].removeprefix(str(file.path)) if problems else None,
            )
