"""Assigning subjects to splits: independent of the seed, stored, and stable when subjects are added."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from fsr.data.sources import SourceImage
from fsr.errors import InputError
from fsr.io.atomic_write import write_file

SPLITS = ("train", "validation", "test")


def hash_subject(subject: str) -> str:
    return hashlib.sha256(subject.encode(errors="surrogateescape")).hexdigest()[:16]


def distribute_subjects(keys: set[str], fractions: dict[str, float], stored: dict[str, str]) -> dict[str, str]:
    """Extend `stored` to all hashed subjects `keys`, moving each held-out split towards its share in `fractions`.

    A held-out split gets at least one subject, and two where there are enough, so that it has impostor pairs.
    """
    assignment = {key: stored[key] for key in keys if key in stored}
    unassigned = sorted(keys - assignment.keys(), reverse=True)
    for split, fraction in fractions.items():
        quota = max(round(fraction * len(keys)), 2 if len(keys) >= 8 else 1)
        assigned_splits = list(assignment.values())
        reserve = 0 if "train" in assigned_splits else 1
        reserve += sum(other not in assigned_splits for other in fractions if other != split)
        for _ in range(min(quota - assigned_splits.count(split), len(unassigned) - reserve)):
            assignment[unassigned.pop()] = split
    assignment |= dict.fromkeys(unassigned, "train")
    for split in ("train", *fractions):  # Removed subjects may have emptied a split.
        assigned_splits = list(assignment.values())
        if assigned_splits and split not in assigned_splits:
            donor = max(SPLITS, key=assigned_splits.count)
            assignment[min(key for key in assignment if assignment[key] == donor)] = split
    return assignment


def assign_splits(images: Sequence[SourceImage], fractions: dict[str, float], store_path: Path) -> list[str]:
    """Return each image's split. A held-out split that the source does not define is drawn from its training part."""
    split_of_subject: dict[str, str] = {}
    for image in images:
        if split_of_subject.setdefault(image.subject, image.split or "train") != (image.split or "train"):
            raise InputError(
                f"Subject {image.subject!r} is in both the {split_of_subject[image.subject]} and the {image.split} "
                "split. Splits must not share a subject: keep it in one."
            )
    defined_splits = set(split_of_subject.values())
    fractions = {split: fraction for split, fraction in fractions.items() if split not in defined_splits}
    key_of_subject = {subject: hash_subject(subject) for subject, split in split_of_subject.items() if split == "train"}
    if len(key_of_subject) <= len(fractions):
        raise InputError(
            f"The data has {len(key_of_subject)} usable training subjects (or images, without identities), but "
            f"{len(fractions) + 1} are needed to fill the splits. Add more."
        )
    with FileLock(store_path.with_suffix(".lock")):
        stored = json.loads(store_path.read_bytes()) if store_path.exists() else {}
        valid = {key: split for key, split in stored.items() if split == "train" or split in fractions}
        assignment = distribute_subjects(set(key_of_subject.values()), fractions, valid)
        if stored | assignment != stored:
            write_file(store_path, json.dumps(stored | assignment), is_private=True)
    split_of_subject |= {subject: assignment[key] for subject, key in key_of_subject.items()}
    return [split_of_subject[image.subject] for image in images]
