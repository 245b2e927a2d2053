"""Runs the `fsr` commands of each page's sh blocks, in order, in an empty directory."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").replace("python train.py", "fsr train").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fsr ")]


@pytest.mark.usefixtures("isolate_registries")
@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)], ids=lambda page: page.name)
def test_commands_succeed(run_fsr, tmp_path, page):
    for name, code in re.findall(r"^```python\n# (\w+\.py)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(code)
    (tmp_path / "fsr").symlink_to(ROOT / "fsr")  # The commands are written for a checkout.
    for arguments in list_commands(page):
        result = run_fsr(*arguments)
        assert result.status == 0, (arguments, result.error_output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
