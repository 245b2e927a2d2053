"""Turn a run on the assembled training set into a pretrained model file.

    python scripts/package_model.py RUN_DIRECTORY TRAINING_SET -o checkpoints/face_unet_x8.safetensors

The weights become float16. The file records the hashes of the original photos, which name the training set's files,
in place of the hashes of those files: users evaluate on the originals.
"""

import argparse
from pathlib import Path

from fsr.io.images import list_files
from fsr.models.loading import resolve_model_path
from fsr.serialization import read_model_file, write_model_file

TRAINING_DATA = ["LFW peopleDevTrain", "CelebA", "IMDB-WIKI", "APPA-REAL", "FairFace"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("training_set", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    weights, metadata = read_model_file(resolve_model_path(arguments.model))
    metadata.training_data = TRAINING_DATA
    metadata.training_image_hashes = frozenset(Path(name).stem for name in list_files(arguments.training_set / "train"))
    write_model_file(arguments.output, {name: tensor.half() for name, tensor in weights.items()}, metadata)


if __name__ == "__main__":
    main()
