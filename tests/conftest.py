import json
import os

import pytest
from hypothesis import HealthCheck, settings

if "PYTEST_XDIST_WORKER" in os.environ:  # before torch and NumPy read it
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from survcli import slurm
from survcli.models import ensemble
from survcli.report import figures
from survcli.tracking.helper import helper
from tests.support import shared

ALL_FOLDS, QUICK_FOLDS = ensemble.FOLDS_OF_FEW_ROWS, 3

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for variable in list(os.environ):
    if variable in ("MLFLOW_TRACKING_URI", "SURVCLI_CONFIG_DIR") or variable.startswith("SLURM_"):
        del os.environ[variable]
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", GOMP_SPINCOUNT="3000")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only tests marked slow train the default model on all its folds. A fixture would come too late for a module's."""
    ensemble.FOLDS_OF_FEW_ROWS = ALL_FOLDS if item.get_closest_marker("slow") else QUICK_FOLDS


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def no_cluster_is_asked(monkeypatch):
    monkeypatch.setattr(slurm, "max_array_size", lambda: slurm.DEFAULT_ARRAY_SIZE)


@pytest.fixture(autouse=True)
def one_process_for_a_benchmark(monkeypatch):
    """Only a test that gives --jobs starts helpers."""
    monkeypatch.setattr("survcli.commands.benchmark.fits.most_processes", lambda: 1)


@pytest.fixture(autouse=True)
def mirrored_in_process(monkeypatch, request):
    """Only tests marked slow or follows start a follower. The others do its work here, and can patch MLflow."""
    watches = {}

    def follow(folder, part):
        from survcli.tracking.follower import Watch

        watches[folder] = Watch(folder, part)
        watches[folder].look()

    if not any(map(request.node.get_closest_marker, ("slow", "follows"))):
        monkeypatch.setattr(helper, "follow", follow)
        monkeypatch.setattr(helper, "finish", lambda folder, part: watches.pop(folder).finish())


@pytest.fixture(scope="session")
def r_values():
    """From R's survival package."""
    return json.loads(shared("r-survival/expected.json").read_text())


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch, request):
    """Rendering takes most of a small run's time. Only tests marked slow or draws render what they build."""

    def blank(name, points, unit, folder, fonts):
        figures.draw(name, points, unit)
        (folder / f"{name}.png").touch()

    if not any(map(request.node.get_closest_marker, ("slow", "draws"))):
        monkeypatch.setattr(figures, "save_figure", blank)
