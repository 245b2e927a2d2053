"""Fit the shipped BRISQUE, NIQE and IL-NIQE statistics on clean faces of LFW's training subjects.

    python scripts/fit_scene_statistics.py LFW_DIRECTORY [-o FILE]

The clean faces are the subjects' first images that have the highest `quality_score`.
"""

import argparse
from pathlib import Path

import torch

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.devices import CPU
from fsr.ops.color import quantize_images
from fsr.quality.reference_statistics import STATISTICS_PATH, ReferenceStatistics
from fsr.quality.score import QualityModel

FACE_COUNT = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=STATISTICS_PATH)
    arguments = parser.parse_args()
    settings = DataSettings(name="lfw", root=arguments.lfw_directory, validation_fraction=0.15)
    dataset = FaceDataset(settings, image_size=(128, 128), scale=1, device=CPU)
    faces, model = dataset.get_split("train"), QualityModel(dataset.reference_landmarks)
    faces = faces.select_faces({record.subject: i for i, record in reversed(list(enumerate(faces.records)))}.values())
    scores = torch.cat([model(faces.read_faces(indices, CPU)) for indices in faces.iterate_indices(32)])
    batches = (faces.read_faces(indices.tolist(), CPU) for indices in scores.topk(FACE_COUNT).indices.split(32))
    crops = (quantize_images(model.cropper.crop_faces(batch)) for batch in batches)
    ReferenceStatistics.fit_crops(crops).save_file(arguments.output)


if __name__ == "__main__":
    main()
