"""All kernel networks scale their covariates, choose σ and keep their training patients in the same way."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.models.base import Arrays, Estimator, Model, Recipe, under, weights_of
from survcli.models.kernels.smoothing import Smoother, Units, smoothing_curve, width_factors

SIGMAS = {"sd": 2 ** (np.arange(-18, 16) / 3), "range": 2 ** (np.arange(-24, 10) / 3)}
MAX_ROWS = 200_000  # The time of a fit is quadratic in the number of rows.
REACH_QUANTILE = 0.99  # of the distance from a training patient to the nearest other one
ROWS_FOR_REACH = 5000
DISCORDANT = 0.1  # If more than this share of repeated covariates differ in outcome, no row counts as a copy.


@dataclass
class KernelModel(Model):
    units: Units = field(kw_only=True)
    smoother: Smoother = field(kw_only=True)
    ids: list[str] = field(kw_only=True)
    reach: float = field(kw_only=True)  # A patient with no unit within this many widths is flagged as far.

    def smoothed(self, x: Floats, patients: Indices | None = None) -> Floats:
        """Return the estimates for encoded rows. For training rows, `patients` says whose units to leave out."""
        return self.units.map_blocks(lambda block: self.smoother(block.weights()), x, patients)

    def left_out(self, rows: slice) -> Floats | None:
        """Return the leave-one-patient-out estimates for these training rows, or None if there are no rows."""
        return self.smoothed(self.units.x[rows], self.units.patients[rows]) if len(self.units.x[rows]) else None

    def support(self, patients: Cohort, neighbours: int) -> pd.DataFrame:
        x = self.encode(patients)
        far = pd.DataFrame({"far": (self.units.nearest(x) > self.reach).astype(int)})
        return far.join(self.units.neighbours(x, neighbours, self.ids)) if neighbours else far

    def arrays(self) -> Arrays:
        return vars(self.units) | weights_of(self.smoother, "smoother.")

    def state(self) -> dict[str, Any]:
        return {"ids": self.ids, "reach": self.reach}


class KernelEstimator(Estimator):
    ignores = ("loss", "optimizer")
    keeps_patients = True

    scaling: Literal["sd", "range"]
    sigma: Annotated[tuple[Annotated[float, Field(ge=1e-6, le=1e12)], ...], Field(max_length=1000)]
    per_variable: bool
    shrinkage: PositiveFloat

    @abstractmethod
    def smoother(self, learning: Cohort) -> Smoother:
        """Return the smoother that holds the outcomes of these patients."""

    @abstractmethod
    def model(self, learning: Cohort, val_rows: slice, **parts: Any) -> KernelModel:
        """Return the model with these fields (`parts`), and with leave-one-out estimates for the `val_rows`."""

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> KernelModel:
        learning, remarks, device = train.joined(val), Remarks(), recipe.trainer.device
        if not 2 <= learning.ids.nunique() <= len(learning) <= MAX_ROWS:
            raise InputError(
                f"{self.label} takes from 2 patients to {MAX_ROWS:,} training rows.\nUse another model, or a sample."
            )
        inputs, smoother = Inputs.fit(learning, False, remarks), self.smoother(learning)
        x = inputs.encoder.transform(learning.covariates)
        scale = np.ptp(x, axis=0) if self.scaling == "range" else np.ones(x.shape[1])
        units = Units(x, _left_out_together(learning, remarks), scale)

        curve = smoothing_curve(units, smoother, np.unique(self.sigma or SIGMAS[self.scaling]), device)
        best = int(curve.iloc[:, 1].argmin())
        sigma, tables = curve["sigma"].iloc[best], {"smoothing": curve.assign(selected=curve.index == best)}
        if len(curve) > 2 and best in (0, len(curve) - 1):
            effect = "every patient gets nearly the same answer" if best else "each gets the nearest patient's answer"
            remarks.note(f"The best σ is the {'largest' if best else 'smallest'} that was tried, so {effect}.")
        units = units.scaled(sigma)
        if self.per_variable:
            variables, names = pd.factorize(np.array([variable.name for variable, _ in inputs.encoder.terms]))
            factors = width_factors(units, smoother, variables, self.shrinkage, device)
            units = units.scaled(factors[variables])
            tables["widths"] = pd.DataFrame({"covariate": names, "sigma": sigma * factors})

        some = np.random.default_rng(0).permutation(len(x))[:ROWS_FOR_REACH]
        reach = float(np.quantile(units.nearest(x[some], units.patients[some]), REACH_QUANTILE)) + 1e-6
        return self.model(
            learning,
            slice(len(train), len(learning)),
            estimator=self,
            inputs=inputs,
            units=units,
            smoother=smoother,
            ids=list(learning.ids),
            reach=reach,
            remarks=remarks,
            description=self._description(curve, sigma),
            tables=tables,
            figures={"smoothing": tables["smoothing"]} if len(curve) > 1 else {},
            metrics={"leave_one_out": curve.iloc[best].to_dict()},
            held_out_cost=curve.iloc[best, 1],
        )

    def parts(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any], kind: type[Smoother]) -> dict[str, Any]:
        """Return the fields of a saved `KernelModel`, whose smoother is of this `kind`."""
        units, smoother = Units(arrays["x"], arrays["patients"], arrays["widths"]), kind(**under("smoother.", arrays))
        return {
            "estimator": self,
            "inputs": inputs,
            "units": units,
            "smoother": smoother,
            "ids": state["ids"],
            "reach": state["reach"],
        }

    def _description(self, curve: pd.DataFrame, sigma: float) -> str:
        chosen = f", the best of {len(curve)} values by leave-one-patient-out error" if len(curve) > 1 else ""
        own = " Each covariate then got a width of its own, shrunk towards that one." if self.per_variable else ""
        return (
            f"{self.capitalised_label} has a Gaussian unit for each patient of the training and "
            f"validation sets, on covariates scaled by their {self.scaling}, with σ = {sigma:.3g}{chosen}.{own} "
            "Validation scores leave each patient out; training scores do not."
        )


def _left_out_together(learning: Cohort, remarks: Remarks) -> Indices:
    """Number the groups of rows that are left out together: a patient's rows, and any copies of them.

    Copies would predict each other, and so drive σ to zero. Equal rows count as copies only if at least a tenth of the
    rows are distinct, and rows with equal covariates nearly always have equal outcomes. Otherwise, as with a few
    categorical covariates, they are just similar patients.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    patients, copies = learning.patient_codes, pd.factorize(learning.row_digests())[0]
    distinct, count = copies.max() + 1, len(learning)
    if not count / 10 <= distinct < count:
        return patients
    alike = pd.Series(copies).groupby(pd.util.hash_pandas_object(learning.covariates, index=False).to_numpy())
    if (alike.nunique() > 1).sum() > DISCORDANT * (alike.size() > 1).sum():
        return patients
    links = coo_array((np.ones(count), (patients, count + copies)), (2 * count, 2 * count))
    groups = connected_components(links, directed=False)[1][patients].astype(np.intp)
    if len(np.unique(groups)) < 2:
        return patients
    if len(np.unique(groups)) <= patients.max():
        remarks.note("Rows that repeat another's covariates and outcome were left out with it in choosing σ.")
    return groups
