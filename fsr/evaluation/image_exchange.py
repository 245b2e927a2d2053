"""Giving the inputs to another tool as PNG files, and reading its outputs back."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.evaluation.inputs import Inputs
from fsr.io.atomic_write import write_file
from fsr.io.images import convert_to_tensor, list_files, read_rgb_image
from fsr.io.tables import normalize_file_name
from fsr.ops.color import convert_to_float
from fsr.ops.resize import Size
from fsr.reporting.html import encode_png

INPUT_DIRECTORY_NAME = "degraded_probes"


def get_stem(subdirectory: str, name: str) -> str:
    """Return the relative path, without its suffix, under which an image is exchanged."""
    return (Path(subdirectory) / name).with_suffix("").as_posix()


def list_stems(subdirectory: str, input_sets: Sequence[Inputs]) -> list[str]:
    hash_of_stem: dict[str, str] = {}
    for record in (record for inputs in input_sets for record in inputs.faces.records):
        if (
            hash_of_stem.setdefault(stem := get_stem(subdirectory, record.name), record.content_hash)
            != record.content_hash
        ):
            raise InputError(f"Two different images are named {stem}, apart from their suffixes. Rename one.")
    return list(hash_of_stem)


def write_inputs(directory: Path, subdirectory: str, input_sets: Sequence[Inputs]) -> None:
    for inputs in input_sets:
        for index, record in enumerate(inputs.faces.records):
            path = directory / f"{get_stem(subdirectory, record.name)}.png"
            write_file(path, encode_png(inputs.read_inputs([index])[0]))


class OutputImages:
    """Images matched by relative path or, from a tool that flattens directories, by file name. Suffixes may differ."""

    def __init__(self, directory: Path, image_size: Size) -> None:
        self.directory, self.image_size = directory, image_size
        self.names_of_stem, self.matched_names = defaultdict(list), dict[str, str]()
        for name in list_files(directory):
            self.names_of_stem[normalize_file_name(get_stem("", name))].append(name)

    def match_files(self, stems: Sequence[str]) -> None:
        """Find and check the output for each of `stems`, before any scoring."""
        bare_stems = {stem: normalize_file_name(stem).rpartition("/")[2] for stem in stems}
        bare_counts, missing = Counter(bare_stems.values()), []
        for stem, bare_stem in bare_stems.items():
            names = self.names_of_stem[normalize_file_name(stem)]
            names = names or (self.names_of_stem[bare_stem] if bare_counts[bare_stem] == 1 else [])
            if len(names) > 1:
                raise InputError(
                    f"{self.directory} has both {names[0]} and {names[1]}. Keep one output for each input."
                )
            if names:
                self.matched_names[stem] = names[0]
            else:
                missing.append(f"{stem}.png")
        if missing:
            raise InputError(
                f"{self.directory} lacks {len(missing)} of {len(stems)} outputs: {', '.join(missing[:5])}"
                f"{', ...' * (len(missing) > 5)}. save_degraded_probes=true writes the inputs under the expected names."
            )
        for stem in stems:
            self.read_image(stem)

    def read_image(self, stem: str) -> Tensor:
        image = read_rgb_image(path := self.directory / self.matched_names[stem])
        if image.size[::-1] != self.image_size:
            height, width = self.image_size
            raise InputError(
                f"{path} is {image.height}×{image.width}, but outputs must be {height}×{width}. Resize it."
            )
        return convert_to_tensor(image)

    def read_images(self, subdirectory: str, names: Sequence[str]) -> Tensor:
        return convert_to_float(torch.stack([self.read_image(get_stem(subdirectory, name)) for name in names]))
