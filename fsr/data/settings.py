"""The `data=` group's settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from fsr.errors import InputError
from fsr.registry import Fraction

Scale = Annotated[int, Field(ge=1, le=16)]
ImageLength = Annotated[int, Field(ge=16, le=2048)]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """docs/data.md describes each setting."""

    name: str
    root: Path | None = None
    alignment: Literal["mtcnn", "none"] = "mtcnn"
    landmarks_file: Path | None = None
    identity_file: Path | None = None
    subject_depth: NonNegativeInt | None = None
    validation_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.1
    max_probes_per_subject: PositiveInt | None = None
    low_resolution_subdirectory: str = "lr"
    high_resolution_subdirectory: str = "hr"
    test_roots: dict[str, Path] = field(default_factory=dict)
    gallery_directory: Path | None = None
    probe_directory: Path | None = None
    min_quality_score: float | None = None
    terms: str = ""

    def get_root(self) -> Path:
        if self.root is None:
            raise InputError(f"data={self.name} needs a directory. Add data.root=DIR.")
        if not self.root.expanduser().is_dir():
            raise InputError(f"data.root={self.root} is not a directory. Check the path.")
        return self.root.expanduser().resolve()
