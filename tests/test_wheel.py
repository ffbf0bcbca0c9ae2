import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, SMALL_GRID, read_json


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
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

    # A new environment, which borrows the dependencies from this one but not its survcli.
    venv.create("fresh")
    python, wheel = Path("fresh/bin/python").absolute(), next(tmp_path.glob("*.whl"))
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", wheel], check=True
    )
    (next(Path("fresh").glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    where = subprocess.check_output([python, "-c", "import survcli; print(survcli.__file__)"], text=True)
    assert str(tmp_path / "fresh") in where
    subprocess.run(["fresh/bin/survcli", "select-architecture", *SMALL_GRID, "--out", "run"], check=True)
    assert read_json("run/run.json")["mlflow_run_id"]
