"""From segments to tracks of one person, each with the embeddings of its best frames."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from fsr.inference.pipeline import FacePipeline
from fsr.inference.search.segments import Observation, Segment
from fsr.io.images import convert_to_pillow
from fsr.ops.color import convert_to_float
from fsr.recognition.base import Recognizer

BEST_FRAME_COUNT = 5
EMBEDDING_BATCH_SIZE = 16


class EmbeddedFace(NamedTuple):
    observation: Observation
    restored: Tensor | None
    embedding: Tensor  # (D,), on the recognizer's device.


class Track(BaseModel):
    """The single values describe the best frame."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    start: float
    end: float
    time: float
    box: list[float]
    eye_distance: float
    embeddings: list[bytes]  # float32
    crop_jpeg: bytes
    restored_jpeg: bytes | None


def encode_jpeg(image: Tensor) -> bytes:
    convert_to_pillow(image).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


class FaceEmbedder(NamedTuple):
    """Restores the faces of up to `max_eye_distance` pixels, and embeds every face. The modules are on `device`.

    For the timeline, `pipeline` also restores each track's best face of up to `display_eye_distance` pixels.
    """

    recognizer: Recognizer
    pipeline: FacePipeline | None
    max_eye_distance: float
    display_eye_distance: float
    device: torch.device

    @torch.inference_mode()
    def embed_faces(self, observations: Sequence[Observation]) -> list[EmbeddedFace]:
        small = {
            index: face.crop for index, face in enumerate(observations) if face.eye_distance <= self.max_eye_distance
        }
        restored = dict(zip(small, self.pipeline.run_model(list(small.values())), strict=True)) if self.pipeline else {}
        crops = torch.stack([restored.get(index, face.crop) for index, face in enumerate(observations)])
        batches = crops.to(self.device).split(EMBEDDING_BATCH_SIZE)
        embeddings = torch.cat([self.recognizer(convert_to_float(batch)) for batch in batches])
        return [EmbeddedFace(face, restored.get(index), embeddings[index]) for index, face in enumerate(observations)]

    def embed_segments(self, segments: Iterable[Segment]) -> Iterator[tuple[Segment, EmbeddedFace]]:
        remaining = iter(segments)
        while batch := list(islice(remaining, EMBEDDING_BATCH_SIZE)):
            yield from zip(batch, self.embed_faces([segment.best for segment in batch]), strict=True)

    @torch.inference_mode()
    def create_track(self, start: float, end: float, faces: Sequence[EmbeddedFace]) -> Track:
        best, restored, _ = faces[0]
        if self.pipeline and restored is None and best.eye_distance <= self.display_eye_distance:
            (restored,) = self.pipeline.run_model([best.crop])
        return Track(
            start=start,
            end=end,
            time=best.time,
            box=best.box,
            eye_distance=best.eye_distance,
            embeddings=[face.embedding.cpu().numpy().tobytes() for face in faces],
            crop_jpeg=encode_jpeg(best.crop),
            restored_jpeg=None if restored is None else encode_jpeg(restored),
        )


class OpenTrack(NamedTuple):
    start: float
    end: float
    faces: list[EmbeddedFace]  # By falling quality.
    latest: EmbeddedFace


def link_segments(
    segments: Iterable[tuple[Segment, EmbeddedFace]], embedder: FaceEmbedder, min_link_score: float
) -> Iterator[Track]:
    """Join each track's segments. A tracker can jump to another person, so a face unlike its track starts a new one."""
    open_tracks: dict[int, OpenTrack] = {}
    for segment, face in segments:
        start, faces = segment.start, [face]
        if track := open_tracks.pop(segment.track_index, None):
            earlier = torch.stack([other.embedding for other in (*track.faces, track.latest)])
            if embedder.recognizer.compute_scores(face.embedding[None], earlier).max() >= min_link_score:
                start, faces = track.start, sorted([*track.faces, face], key=lambda one: -one.observation.quality_score)
            else:
                yield embedder.create_track(track.start, track.end, track.faces)
        if segment.is_last:
            yield embedder.create_track(start, segment.end, faces[:BEST_FRAME_COUNT])
        else:
            open_tracks[segment.track_index] = OpenTrack(start, segment.end, faces[:BEST_FRAME_COUNT], face)


def score_tracks(tracks: Sequence[Track], queries: Tensor, recognizer: Recognizer) -> np.ndarray:
    """Return (T, Q) scores against (Q, D) `queries`: the mean over each track's best frames."""
    if not tracks:
        return np.zeros((0, len(queries)))
    content = bytearray().join(embedding for track in tracks for embedding in track.embeddings)
    embeddings = torch.frombuffer(content, dtype=torch.float32).view(-1, queries.shape[1]).to(queries.device)
    scores = recognizer.compute_scores(embeddings, queries).cpu().numpy()
    frame_counts = np.array([len(track.embeddings) for track in tracks])
    return np.add.reduceat(scores, frame_counts.cumsum() - frame_counts) / frame_counts[:, None]
