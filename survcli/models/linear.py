"""`model=linear` is the classical regression for the chosen loss, such as Cox's, solved to convergence."""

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
from survcli.losses.cause_specific import Subdistribution
from survcli.losses.competing import CompetingRisks
from survcli.losses.cox import Cox
from survcli.models.base import Arrays, Estimator, LossModel, Model, Recipe
from survcli.outcomes import Feature
from survcli.stats.bootstrap import Z_95
from survcli.training.newton import Solution, linear_outputs, solve
from survcli.training.ridge import choose_penalty, solve_ridge

MAX_UNPENALISED_TERMS = 1000
EVENTS_PER_TERM = 5
PENALTY_FOLDS = 5


@dataclass
class LinearModel(LossModel):
    coef: Floats  # per sd of each term, for one cause after another
    bias: Floats
    estimable: np.ndarray  # flags the terms that have a standard error, for the event of interest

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
    supports = frozenset(Feature)

    penalty: PositiveFloat | None = None  # a ridge penalty; None adds one only if there are too many terms

    @property
    def label(self) -> str:
        return "the regression"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> LossModel:
        remarks = Remarks()
        inputs = Inputs.fit(train, recipe.loss.stratified, remarks)
        sample = inputs.sample(train)
        loss = recipe.loss_for(sample.outcome)
        labels, outcomes = [], [sample.outcome]
        if isinstance(loss, CompetingRisks):
            labels, outcomes = loss.causes, loss.by_cause(sample.outcome)

        penalty = self.penalty or _needed_penalty(train, sample, loss, recipe.seed, remarks)
        if penalty:
            solution = solve_ridge(sample, loss, penalty)
        else:
            too_rare = np.array([False, *(own.event.sum() <= sample.x.shape[1] for own in outcomes[1:])])
            for label in np.array(labels)[too_rare[1:]]:
                remarks.note(f'The competing cause "{label}" has too few events, so its hazard has no covariates.')
            solution = solve(sample, loss, train.patient_codes, too_rare)

        by_cause = solution.by_cause(len(outcomes))
        tables = [
            coefficient_table(inputs.encoder, own, bool(penalty), _hazard_scale(Sample(sample.x, outcome), own, loss))
            for own, outcome in zip(by_cause, outcomes, strict=True)
        ]
        lost = tables[0]["term"][tables[0]["coef"].isna()]
        if len(lost):
            remarks.note(f"The regression's hazard ratio is not estimable for {listing(lost)}.")
        elif not solution.converged:
            remarks.note("The regression did not converge, so its coefficients are unreliable.")
        reported = {"coefficients": tables[0]}
        if labels:
            reported["coefficients"] = tables[0].assign(hazard=_kind_of_hazard(loss))
            competing = pd.concat(tables[1:], keys=labels, names=["cause"]).reset_index(level=0)
            reported["coefficients_competing"] = competing.reset_index(drop=True)
        model = LinearModel(
            self,
            inputs,
            loss,
            solution.coef,
            solution.bias,
            estimable=np.isfinite(by_cause[0].error),
            remarks=remarks,
            description=_description(loss, solution, penalty),
            tables=reported,
        )
        model.calibrate(sample)
        return model

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        return LinearModel(
            self, inputs, Loss.restore(state["loss"]), arrays["coef"], arrays["bias"], arrays["estimable"]
        )


def _needed_penalty(train: Cohort, sample: Sample, loss: Loss, seed: int, remarks: Remarks) -> float | None:
    """Return a cross-validated ridge penalty if the events cannot support the terms, and otherwise None."""
    terms, events = sample.x.shape[1], int(train.event.sum())
    if terms >= events > 1 or terms > MAX_UNPENALISED_TERMS:
        remarks.note(
            "The regression has too many terms for its events, so it has a ridge penalty, chosen by "
            "cross-validation on its training rows."
        )
        return choose_penalty(sample, loss, by_folds(train, min(PENALTY_FOLDS, events), seed))
    if terms * EVENTS_PER_TERM > events:
        remarks.note(f"The regression has fewer than {EVENTS_PER_TERM} events per term, so it will overfit.")
    return None


def _description(loss: Loss, solution: Solution, penalty: float | None) -> str:
    text = f"A linear predictor was fitted to convergence on {loss.label}"
    if penalty:
        return f"{text}, with a ridge penalty of {penalty:.3g} on the standardised coefficients."
    if not loss.of_interest.yields_hazard_ratios:
        return f"{text}; its coefficients were put on the log hazard scale by a Cox regression on the predictor."
    ratios = "hazard ratios"
    if isinstance(loss, CompetingRisks):
        ratios = f"{_kind_of_hazard(loss)} hazard ratios"
    if solution.is_robust:
        return f"{text}; intervals for {ratios} use the sandwich variance, clustered by patient."
    return f"{text}; intervals for {ratios} are Wald's."


def _kind_of_hazard(loss: Loss) -> str:
    return "subdistribution" if isinstance(loss, Subdistribution) else "cause-specific"


def _hazard_scale(sample: Sample, solution: Solution, loss: Loss) -> float | None:
    """Return the factor that turns the coefficients into log hazard ratios, where the loss does not make them so."""
    if loss.of_interest.yields_hazard_ratios:
        return None
    predictor = sample.x @ solution.coef
    spread = predictor.std() or 1
    return float(solve(Sample(predictor[:, None] / spread, sample.outcome), Cox(ties="efron")).coef[0] / spread)


def coefficient_table(
    encoder: Encoder, solution: Solution, penalised: bool = False, rescale: float | None = None
) -> pd.DataFrame:
    """Tabulate log hazard ratios per unit of each covariate as the user has it, or against the reference level.

    Intervals and p-values are Wald's. Coefficients that are multiplied by `rescale` have neither.
    """
    scale = np.array([term.scale for _, term in encoder.terms])
    lost = np.isnan(solution.error) & (not penalised)
    coef, error = np.where(lost, np.nan, solution.coef / scale), solution.error / scale
    if rescale is not None:
        coef, error = coef * rescale, error * np.nan
    reasons = np.where(solution.aliased, "not estimable: determined by other terms", "not estimable: no finite maximum")
    references = [_reference(variable, term) for variable, term in encoder.terms]
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp([coef, coef - Z_95 * error, coef + Z_95 * error])
    return pd.DataFrame(
        {
            "term": encoder.term_names,
            "coef": coef,
            "se": error,
            "hr": ratio,
            "hr_lower": lower,
            "hr_upper": upper,
            "p": 2 * ndtr(-np.abs(coef / error)),
            "note": np.where(lost, reasons, references),
        }
    )


def _reference(variable: Variable, term: Term) -> str:
    """Return what an indicator term is compared with. For a missing number, that is the median that fills it in."""
    if variable.levels:
        return f"against {variable.levels[0]}"
    return f"against the median, {variable.fill:g}" if term.level else ""
