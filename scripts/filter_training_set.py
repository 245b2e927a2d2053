"""Delete the training faces that resemble one of LFW's validation or test subjects.

    python scripts/filter_training_set.py TRAINING_SET data.root=LFW_ROOT [--edgeface FILE]

Photo collections of famous people overlap LFW. TRAINING_SET comes from `assemble_training_set.py`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from assemble_training_set import load_dataset
from torch import Tensor

from fsr.data.face_set import FaceSet
from fsr.devices import resolve_device
from fsr.recognition.base import Recognizer
from fsr.recognition.registry import create_recognizer

MAX_COSINE = 0.42


def iterate_embeddings(recognizer: Recognizer, faces: FaceSet) -> Iterator[Tensor]:
    return (recognizer(faces.read_faces(indices, resolve_device())) for indices in faces.iterate_indices(64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("training_set", type=Path)
    parser.add_argument("lfw_overrides", nargs="+", metavar="KEY=VALUE")
    parser.add_argument("--edgeface", type=Path)
    arguments = parser.parse_args()
    lfw = load_dataset("data=lfw", *arguments.lfw_overrides)
    faces = load_dataset("data=pretraining", f"data.root={arguments.training_set}").all_faces
    faces = faces.select_faces(i for i, record in enumerate(faces.records) if record.name.startswith("train/"))
    recognizer = create_recognizer({"name": "edgeface", "path": arguments.edgeface}, lfw.reference_landmarks)
    recognizer.to(resolve_device())
    held_out = torch.cat(
        [part for split in ("validation", "test") for part in iterate_embeddings(recognizer, lfw.get_split(split))]
    )
    cosines = torch.cat([(part @ held_out.T).amax(1) for part in iterate_embeddings(recognizer, faces)])
    removed_indices = (cosines >= MAX_COSINE).nonzero()[:, 0].tolist()
    for index in removed_indices:
        (arguments.training_set / faces.records[index].name).unlink()
    print(f"Deleted {len(removed_indices)} of {len(faces)} training faces.")


if __name__ == "__main__":
    main()
