"""What `mlflow.pyfunc.load_model` calls, as a model's MLmodel file tells it to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from survcli.api import SavedModel
from survcli.process import exclusively
from survcli.store.saved_model import load_model


@dataclass(frozen=True)
class Pyfunc:
    """A saved model with the `predict` that MLflow calls."""

    model: SavedModel

    def predict(self, table: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return self.model.predict(table, **(params or {}))


@exclusively()
def _load_pyfunc(path: str) -> Pyfunc:
    return Pyfunc(SavedModel(*load_model(Path(path))))
