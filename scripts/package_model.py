"""Turn a training run into a pretrained model file, with float16 weights.

    python scripts/package_model.py RUN_DIRECTORY -o checkpoints/face_unet_x8.safetensors [--training-set DIR]

If the run or its `initial_weights` used `data=pretraining`, give that directory. The file then records the hashes of
the original photos, which name that set's files, in place of the hashes of those files: users evaluate on the
originals.
"""

import argparse
from pathlib import Path

from fsr.io.hashes import compute_content_hash
from fsr.io.images import list_files
from fsr.models.loading import resolve_model_path
from fsr.serialization import read_model_file, write_model_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--training-set", type=Path)
    arguments = parser.parse_args()
    weights, metadata = read_model_file(resolve_model_path(arguments.model))
    if arguments.training_set:
        directory = arguments.training_set / "train"
        originals = {
            compute_content_hash((directory / name).read_bytes()): Path(name).stem for name in list_files(directory)
        }
        metadata.training_image_hashes = frozenset(originals.get(one, one) for one in metadata.training_image_hashes)
    write_model_file(arguments.output, {name: tensor.half() for name, tensor in weights.items()}, metadata)


if __name__ == "__main__":
    main()
