"""A data set: its images listed, prepared and split."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from fsr.data.cache import FaceCache
from fsr.data.face_set import FaceRecord, FaceSet
from fsr.data.layout import FaceLayout
from fsr.data.preprocessing import Preprocessor, detect_landmarks
from fsr.data.settings import DataSettings
from fsr.data.sources import SOURCES, Listing, SourceImage
from fsr.data.splits import assign_splits
from fsr.errors import InputError, check_choice
from fsr.faces.alignment import get_reference_landmarks
from fsr.io.hashes import hash_values
from fsr.io.images import convert_to_pillow
from fsr.ops.resize import Size, compute_input_size
from fsr.paths import create_private_directory, get_cache_directory
from fsr.quality.score import QualityModel

logger = logging.getLogger(__name__)

LANDMARK_SAMPLE_SIZE = 64
MAX_MAGNIFICATION = 4  # A smaller face is no high-resolution target.


class FaceDataset:
    """Images are prepared on first use. `scale` matters only to real pairs, whose low-resolution size it sets."""

    def __init__(self, settings: DataSettings, *, image_size: Size, scale: int, device: torch.device) -> None:
        check_choice("data", settings.name, SOURCES)
        self.settings, self.device = settings, device
        self.listing = SOURCES[settings.name](settings)
        is_paired = any(image.low_resolution_path for image in self.listing.images)
        self.layout = FaceLayout(image_size, compute_input_size(image_size, scale) if is_paired else None)
        self.skipped_counts: Counter[str] = Counter()

    def check_degradation(self, name: str) -> None:
        if self.layout.low_resolution_size and name != "bicubic":
            raise InputError(f"data=paired has real inputs, so degradation={name} has no use. Remove it.")

    def prepare_faces(self, listing: Listing, max_magnification: float = math.inf) -> tuple[FaceSet, list[SourceImage]]:
        """Return the usable faces of `listing` and their sources. Log what was skipped, and why."""
        cache = FaceCache(listing.root, Preprocessor(self.layout, self.settings.alignment == "mtcnn", self.device))
        skipped = [(image, image.skip_reason) for image in listing.images if image.skip_reason]
        candidates = [image for image in listing.images if not image.skip_reason]
        records, sources = [], []
        for image, entry in zip(candidates, cache.get_entries(candidates), strict=True):
            if entry.error_message:
                logger.info("Skipped: %s", entry.error_message)
            if entry.skip_reason or entry.magnification > max_magnification:
                skipped.append((image, entry.skip_reason or f"under 1/{max_magnification} of image_size"))
                continue
            shard = cache.map_shard(entry.shard)
            records.append(
                FaceRecord(image.name, image.subject, entry.content_hash, entry.is_grey, shard, entry.row_index)
            )
            sources.append(image)
        counts, examples = Counter(reason for _, reason in skipped), {reason: image.name for image, reason in skipped}
        summary = "; ".join(f"{count} {reason} (such as {examples[reason]})" for reason, count in counts.items())
        if not records:
            raise InputError(
                f"{listing.root} has no usable faces: {summary}. For ready crops, add data.alignment=none."
            )
        if skipped:
            logger.info("Skipped %d of %d images: %s.", len(skipped), len(listing.images), summary)
        self.skipped_counts += counts
        return FaceSet(records, self.layout, listing.has_identities), sources

    @cached_property
    def all_faces(self) -> FaceSet:
        return self._prepared[0]

    def prepare_faces_of_any_size(self) -> FaceSet:
        """Return `all_faces` and the faces too small to be targets, as real probes are."""
        return self.prepare_faces(self.listing)[0]

    @cached_property
    def _prepared(self) -> tuple[FaceSet, list[SourceImage]]:
        return self.prepare_faces(self.listing, MAX_MAGNIFICATION)

    @cached_property
    def splits(self) -> list[str]:
        """The split of each of `all_faces`."""
        fractions = {"validation": self.settings.validation_fraction, "test": self.settings.test_fraction}
        if self.settings.test_roots:
            del fractions["test"]
        directory = create_private_directory(get_cache_directory() / "splits")
        return assign_splits(
            self._prepared[1], fractions, directory / f"{hash_values(str(self.listing.root), fractions)}.json"
        )

    def get_split(self, split: str) -> FaceSet:
        """Return the `train`, `validation`, `test` or `all` faces. A source's own test split is prepared alone."""
        if split == "all":
            return self.all_faces
        images = [image for image in self.listing.images if image.split == "test"]
        if split == "test" and images and "_prepared" not in vars(self):
            return self.prepare_faces(
                Listing(self.listing.root, images, self.listing.has_identities), MAX_MAGNIFICATION
            )[0]
        return self._training_faces if split == "train" else self.select_split(split)

    def select_split(self, split: str) -> FaceSet:
        return self.all_faces.select_faces(index for index, name in enumerate(self.splits) if name == split)

    @cached_property
    def _training_faces(self) -> FaceSet:
        """The training split, without the faces under `min_quality_score`."""
        faces = self.select_split("train")
        if (min_score := self.settings.min_quality_score) is None:
            return faces
        model = QualityModel(self.reference_landmarks).to(self.device)
        scores = torch.cat([model(faces.read_faces(indices, self.device)) for indices in faces.iterate_indices(64)])
        kept = faces.select_faces((scores >= min_score).nonzero()[:, 0].tolist())
        if not kept:
            raise InputError(f"data.min_quality_score={min_score:g} drops every face. The best has {scores.max():.0f}.")
        logger.info("Dropped %d of %d training faces for their quality.", len(faces) - len(kept), len(faces))
        return kept

    @cached_property
    def reference_landmarks(self) -> np.ndarray:
        """Where the five landmarks lie in these faces. For ready crops, the median over a sample."""
        if self.settings.alignment == "none":
            indices = [index for index, source in enumerate(self._prepared[1]) if source.split != "test"]
            indices = indices or list(range(len(self.all_faces)))
            sample = indices[:: max(1, len(indices) // LANDMARK_SAMPLE_SIZE)][:LANDMARK_SAMPLE_SIZE]
            faces = [convert_to_pillow(face) for face in self.layout.get_faces(self.all_faces.read_rows(sample))]
            if found := [points for points in detect_landmarks(faces, self.device) if points is not None]:
                return np.median(found, axis=0).astype(float).round(2)
            logger.info("No face was detected in the crops, so recognizers assume the standard framing.")
        return get_reference_landmarks(self.layout.image_size)

    def list_manifest(self) -> list[tuple[str, str, str, str]]:
        """Return the name, subject, split and content hash of every face."""
        pairs = zip(self.all_faces.records, self.splits, strict=True)
        return [(record.name, record.subject, split, record.content_hash) for record, split in pairs]

    def pin_manifest(self, manifest: Sequence[Sequence[str]], manifest_path: Path) -> None:
        """Use exactly the faces and splits of an earlier `list_manifest`, whatever has been added since."""
        index_of_face = {(record.name, record.content_hash): i for i, record in enumerate(self.all_faces.records)}
        for name, _, _, content_hash in manifest:
            if (name, content_hash) not in index_of_face:
                raise InputError(
                    f"{name}, listed in {manifest_path}, is missing or changed. Restore it, or start a new run."
                )
        self.all_faces = self.all_faces.select_faces(index_of_face[row[0], row[3]] for row in manifest)
        self.splits = [row[2] for row in manifest]
        vars(self).pop("_training_faces", None)
