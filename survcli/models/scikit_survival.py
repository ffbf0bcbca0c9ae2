"""`model._target_=sksurv...` fits any estimator of scikit-survival, whose parameters are keys.

Such an estimator can be saved only as a pickle. So a run stores its training rows, and fits it again when it is opened.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError, model_validator

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.errors import FitError, InputError
from survcli.losses.prediction import Prediction
from survcli.models.base import Arrays, Estimator, Recipe, SurvivalModel
from survcli.models.cross_fit import CrossFit
from survcli.models.table import VALIDATION
from survcli.outcomes import Outcome
from survcli.settings import imported
from survcli.stats.concordance import harrell_c

ROWS_TRIED = 100  # with an event, and as many without
ROWS_PER_BLOCK = 1024
WORK_PER_ROW = 100_000  # multiplications that take about as long as a prediction does


def is_of_scikit_survival(found: Any) -> bool:
    """Return whether this is an estimator class of scikit-survival, or a subclass of one."""
    return isinstance(found, type) and any(each.__module__ == "sksurv.base" for each in found.__mro__)


@dataclass
class Refitted(SurvivalModel):
    estimator: "ScikitSurvival"
    x: Floats
    time: Floats
    event: Flags
    seed: int

    @cached_property
    def fitted(self) -> Any:
        from sklearn.exceptions import ConvergenceWarning

        parameters = dict(self.estimator.parameters)
        if parameters.get("random_state", 0) is None:
            parameters["random_state"] = self.seed % 2**32
        try:
            with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
                fitted = imported(self.estimator.estimator)(**parameters).fit(self.x, self._survival_array)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise FitError(f"{self.estimator.label} could not be fitted: {error}\nChange its keys.") from error
        for each in caught:
            if issubclass(each.category, ConvergenceWarning):
                self.remarks.alert(f"{self.estimator.capitalised_label} did not converge. Allow it more iterations.")
            else:
                warnings.warn(each.message, stacklevel=1)
        return fitted

    @cached_property
    def sign(self) -> int:
        """Return −1 if it predicts times and not risks. Its own `score` is a concordance that knows which."""
        rows = np.concatenate([np.flatnonzero(self.event == side)[:ROWS_TRIED] for side in (True, False)])
        own = self.fitted.score(self.x[rows], self._survival_array[rows])
        as_risk = harrell_c(Outcome(self.time[rows], self.event[rows]), self.fitted.predict(self.x[rows]))
        return -1 if (own - 0.5) * (as_risk - 0.5) < 0 else 1

    @cached_property
    def has_curves(self) -> bool:
        try:
            self.fitted.predict_survival_function(self.x[:1], return_array=True)
        except (AttributeError, ValueError, NotImplementedError):
            return False
        return True

    @property
    def horizon(self) -> float:
        return float(self.time.max())

    @property
    def work(self) -> int:
        return WORK_PER_ROW

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        return Curves(self, x)

    def arrays(self) -> Arrays:
        tried = Curves(self, self.x[:ROWS_TRIED])
        answers = {"risk": tried.risk, "survival": tried.survival(np.quantile(self.time, [0.25, 0.5, 0.75]))}
        return {"x": self.x, "time": self.time, "event": self.event} | answers

    def state(self) -> dict[str, Any]:
        return {"seed": self.seed}

    @property
    def _survival_array(self) -> np.ndarray:
        return np.array(list(zip(self.event, self.time, strict=True)), [("event", bool), ("time", float)])


@dataclass(frozen=True)
class Curves(Prediction):
    """The estimator's step functions, which are blank if it has none."""

    model: Refitted
    x: Floats

    @cached_property
    def risk(self) -> Floats:
        return self.model.sign * np.asarray(self.model.fitted.predict(self.x), float)

    def survival(self, times: Floats) -> Floats:
        if not self.model.has_curves:
            return np.full((len(self.x), len(times)), np.nan)
        steps = np.searchsorted(self.model.fitted.unique_times_, times, "right")
        return np.vstack([np.insert(self._curves(x), 0, 1, axis=1)[:, steps] for x in self._blocks])

    def median(self) -> Floats:
        times = np.append(self.model.fitted.unique_times_, np.nan)
        return np.concatenate([times[(self._curves(x) > 0.5).sum(1)] for x in self._blocks])

    @property
    def _blocks(self) -> list[Floats]:
        return np.split(self.x, range(ROWS_PER_BLOCK, len(self.x), ROWS_PER_BLOCK))

    def _curves(self, x: Floats) -> Floats:
        return self.model.fitted.predict_survival_function(x, return_array=True)


class ScikitSurvival(Estimator):
    """`estimator` is the import path of the class. It gets every standardised column, even of a wide table."""

    model_config = ConfigDict(extra="allow")

    ignores = ("loss", "optimizer")
    keeps_patients = True
    uses_gpu = False

    estimator: str

    @classmethod
    def further_keys(cls, values: dict[str, Any]) -> list[str]:
        return list(_defaults(values["estimator"]))

    @model_validator(mode="after")
    def _with_every_parameter(self) -> Self:
        """Record the defaults too, so that they can be searched, and a saved model does not change when they do."""
        self.parameters.update(_defaults(self.estimator) | self.parameters)
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    @property
    def label(self) -> str:
        return f"the estimator {self.estimator}"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> SurvivalModel:
        return CrossFit.twice(partial(self._fitted, seed=recipe.seed), train, val, VALIDATION)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Refitted:
        model = Refitted(self, inputs, arrays["x"], arrays["time"], arrays["event"], state["seed"])
        found, margins = model.arrays(), {"risk": 1e-4 * arrays["risk"].std(), "survival": 1e-4}
        if not all(
            np.allclose(found[at], arrays[at], atol=margins[at], equal_nan=True) for at in margins if at in arrays
        ):
            raise InputError(
                f"{self.label} was fitted again to the run's training rows, and gives other risks than it did.\n"
                "Restore the code and the versions of scikit-survival and scikit-learn that trained it, or train again."
            )
        return model

    def _fitted(self, patients: Cohort, seed: int) -> Refitted:
        remarks, defaults = Remarks(), _defaults(self.estimator)
        inputs = Inputs.fit(patients, False, remarks).without_thin_strata(patients, remarks)
        changed = ", ".join(f"{name}={value}" for name, value in self.parameters.items() if value != defaults[name])
        description = f"scikit-survival's {self.estimator} ({changed or 'its defaults'}) got the standardised terms."
        x = inputs.sample(patients).x
        model = Refitted(self, inputs, x, patients.time, patients.event, seed, remarks=remarks, description=description)
        assert model.fitted is not None  # A failure belongs to the fit, and not to the first prediction.
        return model


def _defaults(target: str) -> dict[str, Any]:
    """Return each parameter of the class with its default."""
    if not is_of_scikit_survival(found := imported(target)):
        raise InputError(f"{target} is not an estimator of scikit-survival.\nName one, with its module.")
    try:
        parameters = TypeAdapter(dict[str, JsonValue]).validate_python(found().get_params(deep=False))
    except (TypeError, ValidationError) as error:
        raise InputError(
            f"{target} needs arguments that are not plain values.\nName a subclass whose constructor supplies them."
        ) from error
    if "fit_baseline_model" in parameters:  # Coxnet's curves need it
        parameters["fit_baseline_model"] = True
    if isinstance(alpha := parameters.get("alpha"), int):  # or a range of this penalty would give whole numbers
        parameters["alpha"] = float(alpha)
    return parameters
