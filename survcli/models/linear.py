"""`model=linear`: the classical regression of whichever loss, solved to convergence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat
from scipy.special import ndtr

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.encoder import Encoder, Term, Variable
from survcli.data.inputs import Inputs
from survcli.data.sampling import by_folds
from survcli.errors import listing
from survcli.losses.base import Loss
from survcli.losses.cox import Cox
from survcli.models.base import Arrays, Estimator, LossModel, Model, Recipe
from survcli.stats.bootstrap import Z_95
from survcli.training.newton import Solution, linear_outputs, solve
from survcli.training.ridge import choose_penalty, solve_ridge

MAX_UNPENALISED_TERMS = 1000
EVENTS_PER_TERM = 5
PENALTY_FOLDS = 5


@dataclass
class LinearModel(LossModel):
    coef: Floats  # per sd of each term
    bias: Floats
    estimable: np.ndarray

    def outputs(self, x: Floats) -> Floats:
        parameters = torch.tensor(np.append(self.coef, self.bias))
        return linear_outputs(torch.from_numpy(x), parameters[None], self.loss)[0].numpy()

    def arrays(self) -> Arrays:
        return {"coef": self.coef, "bias": self.bias, "estimable": self.estimable}

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        if not self.estimable.any():
            return super().hazard_terms(x)
        return np.array(self.inputs.encoder.term_names)[self.estimable].tolist(), x[:, self.estimable]


class Linear(Estimator):
    ignores = ("optimizer",)

    penalty: PositiveFloat | None = None

    @property
    def label(self) -> str:
        return "the regression"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> LossModel:
        remarks = Remarks()
        inputs = Inputs.fit(train, recipe.loss.stratified, remarks)
        sample = inputs.sample(train)
        loss = recipe.loss.learn(sample.outcome)
        terms, events, penalty = sample.x.shape[1], int(train.event.sum()), self.penalty
        if penalty is None and (terms >= events > 1 or terms > MAX_UNPENALISED_TERMS):
            penalty = choose_penalty(sample, loss, by_folds(train, min(PENALTY_FOLDS, events), recipe.seed))
            remarks.note(
                "The regression has too many terms for its events, so it has a ridge penalty, chosen by "
                "cross-validation on its training rows."
            )
        elif penalty is None and terms * EVENTS_PER_TERM > events:
            remarks.note(f"The regression has fewer than {EVENTS_PER_TERM} events per term, so it will overfit.")
        solution = solve_ridge(sample, loss, penalty) if penalty else solve(sample, loss, train.patient_codes)

        table = coefficient_table(inputs.encoder, solution, penalty is not None, _hazard_scale(sample, solution, loss))
        if len(lost := table.term[table.coef.isna()]):
            remarks.note(f"The regression's hazard ratio is not estimable for {listing(lost)}.")
        elif not solution.converged:
            remarks.note("The regression did not converge, so its coefficients are unreliable.")
        description = f"A linear predictor was fitted to convergence on {loss.label}"
        if penalty:
            description += f", with a ridge penalty of {penalty:.3g} on the standardised coefficients."
        elif not loss.yields_hazard_ratios:
            description += "; its coefficients were put on the log hazard scale by a Cox regression on the predictor."
        elif train.ids.is_unique:
            description += "; intervals for hazard ratios are Wald's."
        else:
            description += "; intervals for hazard ratios use the sandwich variance, clustered by patient."
        model = LinearModel(self, inputs, loss, solution.coef, solution.bias, np.isfinite(solution.error))
        model.remarks, model.tables, model.description = remarks, {"coefficients": table}, description
        model.calibrate(sample)
        return model

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        return LinearModel(
            self, inputs, Loss.restore(state["loss"]), arrays["coef"], arrays["bias"], arrays["estimable"]
        )


def _hazard_scale(sample: Sample, solution: Solution, loss: Loss) -> float | None:
    """What turns the coefficients into log hazard ratios, where the loss does not make them so."""
    if loss.yields_hazard_ratios:
        return None
    predictor = sample.x @ solution.coef
    spread = predictor.std() or 1
    return float(solve(Sample(predictor[:, None] / spread, sample.outcome), Cox(ties="efron")).coef[0] / spread)


def coefficient_table(
    encoder: Encoder, solution: Solution, penalised: bool = False, rescale: float | None = None
) -> pd.DataFrame:
    """Log hazard ratios per unit of each covariate as the user has it, or against the reference level."""
    scale = np.array([term.scale for _, term in encoder.terms])
    lost = np.isnan(solution.error) & (not penalised)
    coef, error = np.where(lost, np.nan, solution.coef / scale), solution.error / scale
    if rescale is not None:
        coef, error = coef * rescale, error * np.nan
    reasons = [solution.aliased, lost], ["determined by other terms", "no finite maximum"]
    references = [_reference(variable, term) for variable, term in encoder.terms]
    with np.errstate(over="ignore"):
        ratios = np.exp([coef, coef - Z_95 * error, coef + Z_95 * error])
    return pd.DataFrame(
        {
            "term": encoder.term_names,
            "coef": coef,
            "se": error,
            **dict(zip(["hr", "hr_lower", "hr_upper"], ratios, strict=True)),
            "p": 2 * ndtr(-np.abs(coef / error)),
            "note": np.where(lost, np.char.add("not estimable: ", np.select(*reasons, "")), references),
        }
    )


def _reference(variable: Variable, term: Term) -> str:
    if variable.levels:
        return f"against {variable.levels[0]}"
    return f"against the median, {variable.fill:g}" if term.level else ""
