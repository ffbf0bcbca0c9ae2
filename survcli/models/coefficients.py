"""A regression's coefficients are reported as hazard ratios, in the units of the user's covariates.

With missing covariates, they come from multiple imputation or from the complete cases. Filling each blank once would
treat the guess as a measurement, and make the intervals too narrow.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.console import progress
from survcli.data.design import Design, Factor
from survcli.data.encoder import CovariateEncoder, Variable
from survcli.data.formula import Product
from survcli.data.inputs import Inputs
from survcli.errors import InputError, counted, listing
from survcli.losses.base import Loss
from survcli.losses.cox import Cox
from survcli.losses.prediction import prediction_of
from survcli.outcomes import Outcome
from survcli.solvers.newton import Solution
from survcli.solvers.solver import Solver
from survcli.stats.imputation import imputations, rubins_rules
from survcli.stats.turnbull import Turnbull

Missing = Literal["impute", "complete_cases", "indicator"]

IMPUTATIONS = 20
FEWER_IMPUTATIONS = 5
LARGE_TABLE = 500_000  # rows × terms, above which there are fewer imputations
MAX_STRATA = 50  # that can be predictors of a missing value


class Estimates(NamedTuple):
    """The estimates that the tables report. With blanks, they are not those that the model predicts by."""

    solver: Solver
    design: Design
    solution: Solution
    cohort: Cohort  # the rows that were fitted, with their blanks
    method: str = ""  # a sentence for the methods paragraph
    completed: Sequence[pd.DataFrame] = ()  # each imputation's values of the incomplete columns

    @property
    def of_interest(self) -> Solution:
        """Return the solution for the event of interest."""
        return self.solution.by_cause(len(self.solver.loss.directions))[0]


def handle_missing(
    method: Missing, filled_once: Estimates, inputs: Inputs, terms: Sequence[Product] | None, seed: int
) -> Estimates:
    """Return the estimates to report, given those for which the encoder filled each blank."""
    cohort, solver = filled_once.cohort, filled_once.solver
    # The columns keep the table's order, so that the order of a formula's terms cannot change the imputations.
    used = {variable.name for variable in inputs.encoder.variables}
    covariates = cohort.covariates[[name for name in cohort.covariates if name in used]]
    blanks = covariates.isna()
    incomplete, with_blanks = blanks.any(axis=1).to_numpy(), covariates.columns[blanks.any()]
    if not incomplete.any():
        return filled_once
    columns = listing(with_blanks, conjunction="or")
    gaps = f"{counted(incomplete.sum(), 'row')} with a blank in {columns}"
    if method == "indicator":
        sentence = f"The hazard ratios keep the {gaps}, coded as for prediction and without multiple imputation."
        return filled_once._replace(method=sentence)
    if method == "complete_cases":
        return _complete_cases(cohort[~incomplete], inputs, solver, terms, f"The hazard ratios leave out the {gaps}.")
    if cohort.ids.has_duplicates:  # imputing row by row would take a patient's rows for independent
        reason = "because multiple imputation does not support several rows a patient"
        return _complete_cases(
            cohort[~incomplete], inputs, solver, terms, f"The hazard ratios leave out the {gaps}, {reason}."
        )

    design = _design_without_blanks(covariates, inputs, terms)
    inputs = inputs.replace(encoder=design.encoder)
    count = IMPUTATIONS if len(cohort) * len(design.columns) <= LARGE_TABLE else FEWER_IMPUTATIONS
    tables = imputations(covariates, _outcome_terms(cohort.outcome), count, seed)
    completed = [table[with_blanks] for table in tables]
    with progress("Fitting each imputation", count, count == FEWER_IMPUTATIONS) as advance:
        samples = (design.sample(inputs.sample(filled(cohort, columns))) for columns in completed)
        solution = fit_pooled(solver, samples, advance)
    hazard = "the Nelson-Aalen" if cohort.outcome.last_free is None else "Turnbull's cumulative"
    sentence = (
        f"For the {gaps}, the hazard ratios pool {count} imputations by Rubin's rules (chained equations with "
        f"predictive mean matching, given the event and {hazard} hazard); predictions do not use them."
    )
    return Estimates(solver, design, solution, cohort, sentence, completed)


def filled(cohort: Cohort, columns: pd.DataFrame) -> Cohort:
    """Return the cohort with one imputation's columns in place of its own."""
    return replace(cohort, covariates=cohort.covariates.assign(**dict(columns.items())))


def fit_pooled(
    solver: Solver, samples: Iterable[Sample], advance: Callable[[int], None] = lambda fits: None
) -> Solution:
    """Fit each imputation's sample, and pool the fits."""
    solutions: list[Solution] = []
    for sample in samples:
        solutions.append(solver.fit(sample, start=solutions[-1] if solutions else None))
        advance(1)
    return _pooled(solutions)


def _design_without_blanks(covariates: pd.DataFrame, inputs: Inputs, terms: Sequence[Product] | None) -> Design:
    covariates = covariates[[variable.name for variable in inputs.encoder.variables]]
    encoder = CovariateEncoder.fit(covariates, Remarks(), marks_blanks=False, keeps_copies=terms is not None)
    return Design.fit(terms, encoder, covariates)


def _complete_cases(
    cases: Cohort, inputs: Inputs, solver: Solver, terms: Sequence[Product] | None, sentence: str
) -> Estimates:
    if not cases.event.any():
        raise InputError(
            "no row with an event has all its covariates, so there are no complete cases to fit.\n"
            "Leave out the emptiest columns with data.drop, or use model.missing=indicator."
        )
    design = _design_without_blanks(cases.covariates, inputs, terms)
    sample = design.sample(inputs.replace(encoder=design.encoder).sample(cases))
    return Estimates(solver, design, solver.fit(sample, cases.patient_codes), cases, sentence)


def _outcome_terms(outcome: Outcome) -> Floats:
    """Return each cause's indicator and Nelson-Aalen hazard (White and Royston 2009), the weights and the strata."""
    if outcome.last_free is not None:
        return np.column_stack([outcome.weights, outcome.event, outcome.event - Turnbull(outcome).residuals()])
    events = [outcome.event]
    if outcome.competing is not None:
        events += list(pd.get_dummies(outcome.competing).to_numpy().T)
    terms, zeros = [outcome.weights], np.zeros((len(outcome), 1))
    for event in filter(np.any, events):
        own = replace(outcome, event=event, competing=None)
        baseline = Cox(ties="breslow").learn(own).calibrate(zeros, own)
        terms += [event.astype(float), prediction_of(baseline, zeros, own.strata).expected_events(own)]
    if outcome.strata is not None and len(outcome.strata.categories) <= MAX_STRATA:
        terms += list(pd.get_dummies(outcome.strata, dtype=float).to_numpy().T)
    return np.column_stack(terms)


def _pooled(solutions: list[Solution]) -> Solution:
    """Pool by Rubin's rules. A term that any imputation cannot estimate has no standard error."""
    covariances = np.array([each.covariance for each in solutions])
    coef, covariance, freedom = rubins_rules(np.array([each.coef for each in solutions]), covariances)
    return replace(
        solutions[0],
        coef=coef,
        covariance=covariance,
        converged=all(each.converged for each in solutions),
        aliased=np.any([each.aliased for each in solutions], 0),
        diverging=np.any([each.diverging for each in solutions], 0),
        redundant=np.hstack([each.redundant for each in solutions]),
        runaway=np.hstack([each.runaway for each in solutions]),
        degrees_of_freedom=freedom,
        between=covariance - covariances.mean(0),
        imputations=len(solutions),
    )


def coefficient_tables(estimates: Estimates, sample: Sample) -> dict[str, pd.DataFrame]:
    """Return the table of coefficients, and under competing risks a second for the other causes."""
    loss, is_penalised = estimates.solver.loss, bool(estimates.solver.penalty)
    outcomes = loss.by_cause(sample.outcome)
    first, *others = (
        coefficient_table(estimates.design, own, is_penalised, _hazard_scale(Sample(sample.x, outcome), own, loss))
        for own, outcome in zip(estimates.solution.by_cause(len(outcomes)), outcomes, strict=True)
    )
    if not others:
        return {"coefficients": first}
    competing = pd.concat(others, keys=loss.competing_causes, names=["cause"]).reset_index(level=0)
    return {
        "coefficients": first.assign(hazard=kind_of_hazard(loss)),
        "coefficients_competing": competing.reset_index(drop=True),
    }


def kind_of_hazard(loss: Loss) -> str:
    return "subdistribution" if loss.is_subdistribution else "cause-specific"


def _hazard_scale(sample: Sample, solution: Solution, loss: Loss) -> float | None:
    """Return the factor that turns the coefficients into log hazard ratios, where the loss does not make them so."""
    if loss.of_interest.yields_hazard_ratios:
        return None
    predictor = sample.x @ solution.coef
    spread = predictor.std() or 1
    return float(Solver(Cox(ties="efron")).fit(Sample(predictor[:, None] / spread, sample.outcome)).coef[0] / spread)


def coefficient_table(
    design: Design, solution: Solution, penalised: bool = False, rescale: float | None = None
) -> pd.DataFrame:
    """Tabulate log hazard ratios per unit of each covariate as the user has it, or against the reference level.

    Intervals and p-values are Wald's. Coefficients that are multiplied by `rescale` have neither.
    """
    scale = np.array([column.scale for column in design.columns])
    lost = np.isnan(solution.error) & (not penalised)
    coef, error = np.where(lost, np.nan, solution.coef / scale), solution.error / scale
    if rescale is not None:
        coef, error = coef * rescale, error * np.nan
    reasons = np.where(solution.aliased, "not estimable: determined by other terms", "not estimable: no finite maximum")
    margin = stdtrit(solution.degrees_of_freedom, 0.975) * error
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp([coef, coef - margin, coef + margin])
    return pd.DataFrame(
        {
            "term": design.names,
            "coef": coef,
            "se": error,
            "hr": ratio,
            "hr_lower": lower,
            "hr_upper": upper,
            "p": 2 * stdtr(solution.degrees_of_freedom, -np.abs(coef / error)),
            "note": np.where(lost, reasons, _notes(design)),
        }
    )


def _notes(design: Design) -> list[str]:
    """Say of each term what it is compared with, or why its ratio cannot be read alone."""
    variables = {variable.name: variable for variable in design.encoder.variables}
    splines = {factor.effect for column in design.columns for factor in column.factors if factor.knots}
    interacting = {factor for column in design.columns if len(column.factors) > 1 for factor in column.factors}
    notes = []
    for column in design.columns:
        factor = column.factors[0]
        if len(column.factors) > 1:
            notes.append("interaction")
        elif factor.effect in splines:
            notes.append("part of a spline")
        else:
            parts = [_reference(factor, variables[factor.variable]), "has an interaction" * (factor in interacting)]
            notes.append("; ".join(filter(None, parts)))
    return notes


def _reference(factor: Factor, variable: Variable) -> str:
    """Return what an indicator term is compared with. For a missing number, that is the median that fills it in."""
    if variable.levels:
        return f"against {variable.levels[0]}"
    return f"against the median, {variable.fill:g}" if factor.level else ""
