"""What `mlflow.pyfunc.load_model` calls, as a model's MLmodel file tells it to."""

from pathlib import Path

from survcli.api import SavedModel
from survcli.store.saved_model import load_model


def _load_pyfunc(path: str) -> SavedModel:
    return SavedModel(*load_model(Path(path)))
