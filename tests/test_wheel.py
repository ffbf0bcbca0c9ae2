import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_wheel_holds_every_module_config_and_template(tmp_path):
    source = tmp_path / "source"
    for folder in ("survcli", "conf"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name.replace("survcli/conf/", "conf/") for name in wheel.namelist()}
    assert expected <= packed
