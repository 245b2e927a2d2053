import os
import pkgutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

import fsr

ROOT = Path(__file__).resolve().parents[1]


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_every_module_and_public_name_imports():
    for module in pkgutil.walk_packages(fsr.__path__, "fsr."):
        if module.name != "fsr.__main__":
            import_module(module.name)
    assert all(getattr(fsr, name) for name in fsr.__all__)


def test_help_does_not_import_torch():
    code = "import sys, fsr.cli.main, fsr.cli.train, fsr.cli.evaluate; print('torch' in sys.modules)"
    assert run_python(code) == "False\n"


def test_wheel_fine_tunes_from_an_empty_directory(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    overrides = ["initial_weights=face_unet_x8", "trainer.max_steps=1", "batch_size=2", "data.test_fraction=0.05"]
    code = (
        f"import fsr.cli.main, fsr.paths; fsr.cli.main.main({['train', *overrides]}); print(fsr.paths.CONFIG_DIRECTORY)"
    )
    output = run_python(code, cwd=tmp_path / "empty", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert output.splitlines()[-1] == str(tmp_path / "site/fsr/conf")
    assert len(list(tmp_path.glob("empty/outputs/*/model.pt"))) == 1
