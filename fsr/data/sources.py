"""Listing the images of each kind of data set. Nothing is decoded here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fsr.data.settings import DataSettings
from fsr.data.subjects import find_subjects, get_directory_split, match_file_names
from fsr.errors import InputError
from fsr.faces.landmarks_file import read_landmarks_file
from fsr.io.images import list_files
from fsr.io.tables import read_rows
from fsr.paths import ASSET_DIRECTORY

LFW_IMAGE_DIRECTORIES = ("lfw-deepfunneled", "lfw_funneled", "lfw")
FEI_SPLIT_OF_DIRECTORY = {"trainingFaces": "train", "testFaces": "test"}


@dataclass(slots=True)
class SourceImage:
    root: Path
    name: str  # The path relative to `root`.
    subject: str  # Without identities, each image is its own subject.
    split: str | None = None  # None: `assign_splits` decides.
    landmarks: list[np.ndarray] | None = None  # The user's own, for each face.
    low_resolution_path: Path | None = None
    skip_reason: str | None = None

    @property
    def path(self) -> Path:
        return self.root / self.name


@dataclass
class Listing:
    root: Path
    images: list[SourceImage]
    has_identities: bool


def list_images(root: Path, settings: DataSettings) -> Listing:
    """List the images under `root`. If all lie in train/, val/ and test/ directories, those are the splits."""
    if not (names := list_files(root)):
        raise InputError(f"{root} has no images. Give a directory of face photos.")
    has_splits = all(map(get_directory_split, names))
    images = [SourceImage(root, name, name, get_directory_split(name) if has_splits else None) for name in names]
    subjects = find_subjects(names, settings.identity_file, settings.subject_depth)
    for image, subject in zip(images, subjects or [], strict=False):
        image.subject, image.skip_reason = subject or image.name, None if subject else "no subject"
    if path := settings.landmarks_file:
        if settings.alignment == "none":
            raise InputError(f"data.landmarks_file={path} has no use with data.alignment=none. Remove one of them.")
        for image, faces in zip(
            images, match_file_names(names, read_landmarks_file(path.expanduser()), path), strict=True
        ):
            image.landmarks, image.skip_reason = faces, image.skip_reason if faces else "not in data.landmarks_file"
    return Listing(root, images, subjects is not None)


def list_image_directory(settings: DataSettings) -> Listing:
    return list_images(settings.get_root(), settings)


def list_orl(settings: DataSettings) -> Listing:
    if settings.root:
        raise InputError(f"data=orl is embedded and ignores data.root={settings.root}. Add data=image_directory.")
    root = ASSET_DIRECTORY / "orl"
    landmarks_file = root / "landmarks.csv" if settings.alignment == "mtcnn" else None
    return list_images(root, replace(settings, landmarks_file=landmarks_file))


def list_lfw(settings: DataSettings) -> Listing:
    """`peopleDevTest` is the test split. Validation subjects come from `peopleDevTrain`."""
    root = settings.get_root()
    image_root = next((root / name for name in LFW_IMAGE_DIRECTORIES if (root / name).is_dir()), root)
    split_of_subject: dict[str, str] = {}
    for file_name, split in (("peopleDevTrain.txt", "train"), ("peopleDevTest.txt", "test")):
        path = next((path for path in (root / file_name, root.parent / file_name) if path.is_file()), None)
        if path is None:
            raise InputError(f"data.root={root} lacks LFW's {file_name}. Put it beside the image directory.")
        split_of_subject |= {row.cells[0]: split for row in read_rows(path)}
    listing = list_images(image_root, replace(settings, subject_depth=1))
    for image in listing.images:
        image.split = split_of_subject.get(image.subject)
        image.skip_reason = image.skip_reason if image.split else "in neither of LFW's lists"
    return listing


def list_fei(settings: DataSettings) -> Listing:
    """The split of the face hallucination papers. Training files 2k − 1 and 2k show one subject.

    The papers score every test face, so each is listed as a subject of its own, and none becomes a gallery image.
    """
    root, images = settings.get_root(), []
    for directory, split in FEI_SPLIT_OF_DIRECTORY.items():
        if not (root / directory).is_dir() or not (names := list_files(root / directory)):
            raise InputError(f"data.root={root} has no images in {directory}/. Give the TLcR-RL release's directory.")
        for name in names:
            if not (number := name.partition("_")[0]).isdecimal():
                raise InputError(f"{root / directory / name} is not named NUMBER_*, as FEI's files are. Remove it.")
            subject = f"{split}{number if split == 'test' else (int(number) + 1) // 2}"
            images.append(SourceImage(root, f"{directory}/{name}", subject, split))
    return Listing(root, images, has_identities=True)


def list_pairs(settings: DataSettings) -> Listing:
    """Pairs share a relative path. Their suffixes may differ."""
    root = settings.get_root()
    low_resolution_root = root / settings.low_resolution_subdirectory
    high_resolution_root = root / settings.high_resolution_subdirectory
    if not (low_resolution_root.is_dir() and high_resolution_root.is_dir()):
        raise InputError(
            f"data=paired expects {low_resolution_root} and {high_resolution_root}. Name yours with "
            "data.low_resolution_subdirectory and data.high_resolution_subdirectory."
        )
    names_of_stem: dict[str, list[str]] = {}
    for name in list_files(low_resolution_root):
        names_of_stem.setdefault(name.rpartition(".")[0], []).append(name)
    listing = list_images(high_resolution_root, settings)
    for image in listing.images:
        partners = names_of_stem.get(image.name.rpartition(".")[0], [])
        partners = [image.name] if image.name in partners else partners
        if len(partners) == 1:
            image.low_resolution_path = low_resolution_root / partners[0]
        else:
            image.skip_reason = "several low-resolution partners" if partners else "no low-resolution partner"
    return listing


SOURCES: dict[str, Callable[[DataSettings], Listing]] = {
    "orl": list_orl,
    "image_directory": list_image_directory,
    "lfw": list_lfw,
    "fei": list_fei,
    "paired": list_pairs,
}
