"""Content hashes."""

import hashlib
from pathlib import Path

CONTENT_HASH_BYTES = 6  # A million training images collide with a given test image once in 280 million times.


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_content_hash(content: bytes) -> str:
    """Return the short hash by which a model file identifies a training image."""
    return hashlib.sha256(content).hexdigest()[: 2 * CONTENT_HASH_BYTES]


def hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="surrogateescape")).hexdigest()[:24]
