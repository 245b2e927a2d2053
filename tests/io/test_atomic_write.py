import errno
import stat

import pytest

from fsr.errors import InputError
from fsr.io.atomic_write import write_atomically, write_file
from fsr.io.output_directory import create_output_directory


def fill_disk(path):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")


def test_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    write_file(tmp_path / "file", "old")
    with pytest.raises(OSError, match=f"No space.*{tmp_path / 'file'}"):
        fill_disk(tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_private_file_is_readable_by_its_owner_alone(tmp_path):
    write_file(tmp_path / "file", b"", is_private=True)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600


def test_output_directories_are_never_shared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({create_output_directory(None, "train") for _ in range(3)}) == 3
    with pytest.raises(InputError, match="occupied"):
        create_output_directory(tmp_path, "train")
