"""Which faces form the gallery and which are probes."""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fsr.data.dataset import FaceDataset
from fsr.data.face_set import FaceSet
from fsr.data.layout import FaceLayout
from fsr.data.sources import SourceImage
from fsr.data.splits import hash_subject
from fsr.errors import InputError
from fsr.io.images import list_files

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Protocol:
    name: str
    probes: FaceSet
    gallery: FaceSet | None  # None: only the label-free metrics apply.
    description: str
    seen_subject_count: int = 0
    # For real low-resolution probes, which have no originals:
    probe_directory: Path | None = None
    failed_probes: list[SourceImage] = field(default_factory=list)  # No face was found in these.
    unenrolled_probe_count: int = 0

    @property
    def has_originals(self) -> bool:
        return self.probe_directory is None

    @cached_property
    def probe_subjects(self) -> list[str]:
        """The subject of each of `probes`, and then of each of `failed_probes`."""
        return [record.subject for record in self.probes.records] + [image.subject for image in self.failed_probes]

    @cached_property
    def gallery_subjects(self) -> list[str]:
        return list(dict.fromkeys(record.subject for record in self.gallery.records)) if self.gallery else []

    @cached_property
    def probe_labels(self) -> np.ndarray:
        """The index in `gallery_subjects` of each of `probes`."""
        index_of_subject = {subject: index for index, subject in enumerate(self.gallery_subjects)}
        return np.array([index_of_subject[record.subject] for record in self.probes.records], np.int64)

    def describe_faces(self) -> dict[str, Any]:
        return {
            "test_set": self.name,
            "description": self.description,
            "gallery_subject_count": len(self.gallery_subjects),
            "gallery_image_count": len(self.gallery or ()),
            "probe_subject_count": len(set(self.probe_subjects)),
            "probe_count": len(self.probe_subjects),
            "failed_probe_count": len(self.failed_probes),
            "unenrolled_probe_count": self.unenrolled_probe_count,
            "seen_subject_count": self.seen_subject_count,
        }


def report_seen_subjects(name: str, seen_count: int, remaining_count: int) -> None:
    if seen_count and not remaining_count:
        raise InputError(f"A model was trained on all {seen_count} subjects of the {name} set. Evaluate on other data.")
    if seen_count:
        logger.info("Left out %d subjects of the %s set that a model was trained on.", seen_count, name)


def create_split_protocol(
    name: str,
    faces: FaceSet,
    training_image_hashes: frozenset[str],
    max_probes_per_subject: int | None,
    max_subject_count: int | None = None,
) -> Protocol:
    """Enrol each subject's first image, and probe with the following ones."""
    faces, seen_count = faces.exclude_seen_subjects(training_image_hashes)
    report_seen_subjects(name, seen_count, len(faces))
    if not faces:
        raise InputError(f"The {name} set has no faces. Choose another split.")
    image_counts = Counter(record.subject for record in faces.records)
    # Subjects that have probes come first.
    subjects = sorted(image_counts, key=lambda subject: (image_counts[subject] == 1, hash_subject(subject)))
    indices_of_subject: dict[str, list[int]] = {subject: [] for subject in subjects[:max_subject_count]}
    for index, record in enumerate(faces.records):
        indices_of_subject.get(record.subject, []).append(index)
    groups = sorted(indices_of_subject.values())
    probe_indices = [index for indices in groups for index in indices[1:][:max_probes_per_subject]]
    if len(groups) < 2 or not probe_indices:
        reason = "the data has no identities (one directory a subject, or data.identity_file)"
        if faces.has_identities:
            reason = "there is only one subject" if len(groups) < 2 else "no subject has two images"
        description = f"Every image is a probe. Recognition rates are undefined, because {reason}."
        probes = faces.select_faces(index for indices in groups for index in indices)
        return Protocol(name, probes, None, description, seen_count)
    description = (
        "The gallery is each subject's first image. The probes are the following ones"
        f"{f', up to {max_probes_per_subject} a subject' if max_probes_per_subject else ''}."
    )
    gallery = faces.select_faces(indices[0] for indices in groups)
    return Protocol(name, faces.select_faces(probe_indices), gallery, description, seen_count)


def open_directory(
    dataset: FaceDataset, directory: Path, layout: FaceLayout, *, needs_subjects: bool = False
) -> FaceDataset:
    """Open another directory under the alignment of `dataset`. Its subjects come from its own directory names."""
    depth = dataset.settings.subject_depth or (1 if needs_subjects else dataset.settings.subject_depth)
    if depth and not any(name.count("/") >= depth for name in list_files(directory.expanduser())):
        if needs_subjects:
            raise InputError(f"{directory} has no subject directories. Arrange it as {directory}/SUBJECT/IMAGE.")
        depth = None
    settings = replace(
        dataset.settings,
        name="paired" if layout.low_resolution_size else "image_directory",
        root=directory,
        identity_file=None,
        landmarks_file=None,
        subject_depth=depth,
        min_quality_score=None,
    )
    scale = layout.image_size[0] // (layout.low_resolution_size or layout.image_size)[0]
    return FaceDataset(settings, image_size=layout.image_size, scale=scale, device=dataset.device)


def create_real_protocol(dataset: FaceDataset, training_image_hashes: frozenset[str]) -> Protocol | None:
    """Return the protocol of `data.gallery_directory` and `data.probe_directory`, if they are set."""
    gallery_directory, probe_directory = dataset.settings.gallery_directory, dataset.settings.probe_directory
    if gallery_directory is None and probe_directory is None:
        return None
    if gallery_directory is None or probe_directory is None:
        raise InputError("data.gallery_directory and data.probe_directory work together. Set both.")
    layout = FaceLayout(dataset.layout.image_size)
    gallery = open_directory(dataset, gallery_directory, layout, needs_subjects=True).prepare_faces_of_any_size()
    probe_dataset = open_directory(dataset, probe_directory, layout, needs_subjects=True)
    probes = probe_dataset.prepare_faces_of_any_size()
    seen = {
        record.subject for record in gallery.records + probes.records if record.content_hash in training_image_hashes
    }
    gallery = replace(gallery, records=[record for record in gallery.records if record.subject not in seen])
    report_seen_subjects("probe", len(seen), len(gallery))
    enrolled, detected = {record.subject for record in gallery.records}, {record.name for record in probes.records}
    images = [image for image in probe_dataset.listing.images if not image.skip_reason and image.subject not in seen]
    probes = replace(probes, records=[record for record in probes.records if record.subject in enrolled])
    if len(enrolled) < 2 or not probes:
        raise InputError(
            f"{gallery_directory} needs two or more subjects, and {probe_directory} faces of one of them. "
            "Give a subject the same directory name in both."
        )
    failed = [image for image in images if image.subject in enrolled and image.name not in detected]
    if unenrolled_count := len(images) - len(probes) - len(failed):
        logger.info("Left out %d probes whose subject is not in the gallery.", unenrolled_count)
    description = "The probes are real low-resolution images, with no originals. One with no detected face is a miss."
    return Protocol("probe", probes, gallery, description, len(seen), probe_directory, failed, unenrolled_count)


def create_protocols(dataset: FaceDataset, split: str, training_image_hashes: frozenset[str]) -> list[Protocol]:
    """Return one protocol for `split`, which may be `all`, or one for each of `data.test_roots`."""
    settings = dataset.settings
    if split == "test" and settings.test_roots:
        face_sets = {
            name: open_directory(dataset, root, dataset.layout).all_faces for name, root in settings.test_roots.items()
        }
    else:
        face_sets = {split: dataset.get_split(split)}
    return [
        create_split_protocol(name, faces, training_image_hashes, settings.max_probes_per_subject)
        for name, faces in face_sets.items()
    ]
