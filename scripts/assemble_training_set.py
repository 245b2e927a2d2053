"""Assemble the pretrained models' training set from LFW and the output of `align_training_faces.py`.

    python scripts/assemble_training_set.py OUTPUT_DIRECTORY --lfw LFW_ROOT FACE_DIRECTORY...

LFW's training and validation subjects go to train/ and validation/; its test subjects stay out. Every other face is a
subject of its own in train/. `filter_training_set.py` is the next step.
"""

import argparse
import shutil
from pathlib import Path

from align_training_faces import CANVAS_LANDMARKS
from tqdm import tqdm

from fsr.cli.config import compose_config
from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.devices import resolve_device
from fsr.faces.landmarks_file import COLUMNS
from fsr.io.images import convert_to_pillow
from fsr.io.tables import write_table
from fsr.registry import create_validated

WEBP_QUALITY = {"train": 85, "validation": 95}


def load_dataset(*overrides: str) -> FaceDataset:
    settings = create_validated(DataSettings, compose_config("train", overrides)["data"])
    return FaceDataset(settings, image_size=(128, 128), scale=8, device=resolve_device())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("face_directories", type=Path, nargs="+")
    parser.add_argument("--lfw", type=Path, required=True)
    arguments = parser.parse_args()
    root, subjects = arguments.output_directory, {}
    lfw = load_dataset("data=lfw", f"data.root={arguments.lfw}")
    for split, quality in WEBP_QUALITY.items():
        faces = lfw.get_split(split)
        for index, record in enumerate(tqdm(faces.records, desc=split)):
            name = f"{split}/lfw/{record.content_hash}.webp"
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            convert_to_pillow(faces.layout.get_canvases(faces.read_rows([index]))[0]).save(root / name, quality=quality)
            subjects[name] = record.subject
    for directory in arguments.face_directories:
        shutil.copytree(directory, root / "train" / directory.name)
        subjects |= {f"train/{directory.name}/{path.name}": path.stem for path in directory.iterdir()}
    write_table(root / "identities.csv", ["file", "subject"], subjects.items())
    coordinates = CANVAS_LANDMARKS.round(4).ravel().tolist()
    write_table(root / "landmarks.csv", list(COLUMNS), ([name, *coordinates] for name in subjects))


if __name__ == "__main__":
    main()
