"""`model=linear` is the classical regression for the chosen loss, such as Cox's, solved to convergence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, cycle
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, field_validator

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.console import progress
from survcli.data.design import Design, DesignColumn, with_knots
from survcli.data.formula import Effect, Product, categories, parse_formula
from survcli.data.inputs import Inputs
from survcli.data.table.labels import as_labels
from survcli.errors import InputError, listing, suggestion
from survcli.findings import Circumstance
from survcli.losses.base import Loss
from survcli.losses.competing import learn_loss
from survcli.losses.cox import FEWEST_EVENTS, precision_of_strata
from survcli.losses.prediction import prediction_of
from survcli.models.base import Arrays, Estimator, LossModel, Model, Recipe, SurvivalModel
from survcli.models.coefficients import (
    Estimates,
    Missing,
    coefficient_tables,
    handle_missing,
    kind_of_hazard,
)
from survcli.models.cross_fit import CrossFit
from survcli.outcomes import ANY_OUTCOME
from survcli.plug_ins import is_plug_in
from survcli.solvers.newton import Solution, linear_outputs
from survcli.solvers.solver import FEW_EVENTS, WILDEST_RATIO, Solver, has_few_events

MAX_UNPENALISED_TERMS = 1000
EVENTS_PER_TERM = 5
SLOW_CELLS = 5_000_000  # rows × terms, from which progress is shown
VALIDATION_FOLDS = 5
AMPLE_ROWS = 10_000  # With this many training rows, one refit without the validation set does as well as five.

POOLED = (
    "The regression was fitted to the training and validation patients together, having nothing to choose on the "
    "latter; each validation patient was scored by a refit that left them out."
)
PRIOR_IN_FOLDS = (
    "A rare level needed no penalty in this fit; any fold in which it had no events or an extreme ratio gave each "
    "level's log hazard ratio a standard normal prior."
)
UNPENALISED_TABLES = " The tables of hazard ratios are unpenalised."
NOT_CONVERGED = (
    "The regression did not converge, so its coefficients and predictions are unreliable. Use fewer terms, or a "
    "larger model.penalty."
)


@dataclass
class LinearModel(LossModel):
    coef: Floats  # per sd of each term, for one cause after another
    bias: Floats
    estimable: np.ndarray  # flags the terms that have a finite, unpenalised estimate for the event of interest
    formula: Sequence[DesignColumn] | None = None  # without one, the terms are the encoder's
    estimates: Estimates | None = None  # what the tables report; a model that was loaded has none
    solution: Solution | None = None  # the one that predicts, for its intervals; a model that was loaded has none

    @property
    def term_count(self) -> int:
        return len(self.design.columns)

    @property
    def design(self) -> Design:
        return Design(self.inputs.encoder, self.formula)

    @property
    def shrunk_covariates(self) -> list[str]:
        """Return the covariates whose terms have a prior, for any cause. A model that was loaded knows none."""
        if self.solution is None:
            return []
        shrunk = compress(cycle(self.design.columns), self.solution.shrunk)
        return list(dict.fromkeys(name for column in shrunk for name in column.variables))

    def encode(self, cohort: Cohort) -> Floats:
        self.design.check_domain(cohort.covariates)
        return super().encode(cohort)

    def outputs(self, x: Floats) -> Floats:
        parameters = torch.tensor(np.append(self.coef, self.bias))
        return linear_outputs(torch.from_numpy(self.design.expand(x)), parameters[None], self.loss)[0].numpy()

    def arrays(self) -> Arrays:
        return {"coef": self.coef, "bias": self.bias, "estimable": self.estimable}

    def state(self) -> dict[str, Any]:
        if self.formula is None:
            return super().state()
        return super().state() | {"formula": [column.model_dump(mode="json") for column in self.formula]}

    def as_regression(self) -> "LinearModel":
        return self

    def without_penalty(self) -> "LinearModel | None":
        """Return a copy whose refits have no ridge penalty, or None if the regression that was just fitted has none."""
        if self.estimates is None or not self.estimates.solver.penalty:
            return None
        return replace(self, estimates=self.estimates._replace(solver=replace(self.estimates.solver, penalty=None)))

    @property
    def unportable_part(self) -> str:
        return self.estimator.label if is_plug_in(type(self)) else ""  # a subclass may compute anything

    def portable(self) -> dict[str, Any]:
        causes = self.loss.outputs
        linear, bias = self.coef.reshape(causes, -1).tolist(), self.bias[:causes].tolist()
        return {"formula": self.state().get("formula"), "linear": linear, "bias": bias, "networks": []}

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        if not self.estimable.any():
            return super().hazard_terms(x)
        names = np.array([column.effect for column in self.design.columns])
        return names[self.estimable].tolist(), self.design.expand(x)[:, self.estimable]


class Linear(Estimator):
    ignores = ("optimizer",)
    uses_gpu = False
    is_regression = refits_give_intervals = True
    supports = ANY_OUTCOME

    penalty: PositiveFloat | None = None  # a ridge penalty; None adds one only if there are too many terms
    missing: Missing = "indicator"  # in the table of coefficients; predictions always use indicators
    formula: str | None = None  # None makes every covariate a linear term

    @field_validator("formula")
    @classmethod
    def _is_readable(cls, formula: str | None) -> str | None:
        if formula is not None:
            parse_formula(formula)
        return formula

    @property
    def label(self) -> str:
        return "the regression"

    @property
    def search_space(self) -> dict[str, Any]:
        return {"model.penalty": {"low": 0.1, "high": 10_000, "log": True}}

    @property
    def categories(self) -> list[str]:
        """Return the columns that the formula needs to be read as categories."""
        return categories(self.formula) if self.formula else []

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> LossModel:
        """Fit on the training and validation sets together, since a regression has nothing to choose on the latter."""
        learning, remarks = _as_categories(train.joined(val), self.categories), Remarks()
        terms = self._terms(learning, recipe.loss.stratified, remarks)
        inputs = Inputs.fit(learning, recipe.loss.stratified, remarks, _columns_of(terms) if terms else None)
        design, sample = Design.fit(terms, inputs.encoder, learning.covariates), inputs.sample(learning)
        expanded = design.sample(sample)
        loss = learn_loss(recipe.loss.for_regression(), sample.outcome)
        penalty = self.penalty or _needed_penalty(learning, expanded, loss, recipe.seed, remarks)
        solver = Solver(loss, penalty, _rare_causes(expanded, loss, penalty), _precisions(design, learning))
        for sentence in _about_rare_causes(solver):
            remarks.note(sentence)
        is_long = expanded.x.size >= SLOW_CELLS
        with progress("Fitting the regression", 2, is_long) as advance:
            plain = solver.fit(expanded, learning.patient_codes)
            advance(1)
            solution = solver.steadied(design, expanded, plain, learning.patient_codes)

        # Hazard ratios with intervals are the maximum likelihood ones, whatever the predictions need.
        has_intervals = not penalty and loss.of_interest.yields_hazard_ratios
        reported = Estimates(solver, design, plain if has_intervals else solution, learning)
        reported = handle_missing(self.missing if has_intervals else "indicator", reported, inputs, terms, recipe.seed)
        if reported.solution is not plain and reported.solution is not solution:
            remarks.note(reported.method)
        tables = coefficient_tables(reported, expanded)
        lost = tables["coefficients"]["term"][tables["coefficients"]["coef"].isna()]
        if len(lost):
            remarks.note(f"The regression's hazard ratio is not estimable for {listing(lost)}.")
        converged = solution.converged and (reported.solution.converged or any(reported.solution.diverging))
        if not converged:
            remarks.alert(NOT_CONVERGED, Circumstance.NOT_CONVERGED)

        model = LinearModel(
            self,
            inputs,
            loss,
            solution.coef,
            solution.bias,
            estimable=np.isfinite(plain.by_cause(len(loss.directions))[0].error),
            formula=design.formula,
            estimates=reported,
            solution=solution,
            remarks=remarks,
            tables=tables,
        )
        borrowing = None if solver.precisions is None else learning.strata
        about_prior = _about_prior([name for name in model.shrunk_covariates if name != borrowing], has_intervals)
        about_strata = _about_strata(borrowing, solver.precisions, has_intervals)
        if about_prior:
            remarks.note(about_prior)
        if about_strata:
            remarks.alert(about_strata)
        sentences = (
            _description(reported, converged, is_chosen=not self.penalty),
            _about_formula(self.formula, terms),
            POOLED if val is not None else "",
            *_about_rare_causes(solver),
            about_prior or (PRIOR_IN_FOLDS if has_few_events(expanded.x, learning.event) else ""),
            about_strata,
            reported.method,
        )
        model.description = " ".join(filter(None, sentences))
        model.metrics = _likelihood(replace(model, coef=plain.coef, bias=plain.bias), sample)
        model.calibrate(sample)
        if val is None:
            return model

        def without(rows: Flags) -> Floats:
            refit = solver.refit(design, expanded[~rows], solution)
            return replace(model, coef=refit.coef, bias=refit.bias).outputs(sample.x[rows])

        cross_fit = CrossFit.of_validation(train, val, VALIDATION_FOLDS if len(train) < AMPLE_ROWS else 1, recipe.seed)
        with progress("Fitting it without the validation patients", 1, is_long):
            outputs = cross_fit.refitted(without, otherwise=model.outputs(sample.x))
        return replace(model, out_of_fold=cross_fit.validation(loss, outputs, sample.outcome))

    def refit(
        self, model: SurvivalModel, patients: Cohort, subsets: Iterable[Indices], recipe: Recipe
    ) -> Iterator[LinearModel]:
        """Keep the terms, their knots and any penalty. A subset may repeat a row."""
        assert isinstance(model, LinearModel)
        assert model.estimates is not None
        assert model.solution is not None
        solver, sample = replace(model.estimates.solver, is_quick=True), model.inputs.sample(patients)
        for rows in subsets:
            solution = solver.refit(model.design, model.design.sample(sample[rows]), model.solution)
            refitted = replace(model, coef=solution.coef, bias=solution.bias, solution=solution)
            refitted.calibrate(sample[rows])
            yield refitted

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        formula = [DesignColumn.model_validate(column) for column in state["formula"]] if "formula" in state else None
        loss = Loss.restore(state["loss"])
        return LinearModel(self, inputs, loss, arrays["coef"], arrays["bias"], arrays["estimable"], formula)

    def _terms(self, learning: Cohort, stratified: bool, remarks: Remarks) -> list[Product] | None:
        """Return the formula's terms with their knots, once they are checked against the cohort."""
        if self.formula is None:
            return None
        strata, treatment = learning.strata, learning.treatment
        terms = parse_formula(self.formula, [name for name in learning.covariates if name != strata])
        named = _columns_of(terms)
        if not named:
            raise InputError(f'model.formula "{self.formula}" leaves no covariate.\nName at least one.')
        for name in named:
            if name not in learning.covariates:
                raise InputError(
                    f'model.formula names "{name}", which is not among the covariates.\n'
                    f"{suggestion(name, learning.covariates.columns)}"
                )
        if stratified and strata in named:
            raise InputError(
                f'model.formula names "{strata}", which is data.strata and has a baseline hazard for each level.\n'
                "Take it out of the formula, or out of data.strata."
            )
        if treatment and treatment not in named:
            raise InputError(f'model.formula lacks "{treatment}", which is data.treatment.\nAdd it to the formula.')
        if strata and not stratified and strata not in named:
            terms.insert(0, (Effect(strata, strata),))
        for name in learning.covariates.columns.difference([*named, strata or ""], sort=False):
            remarks.left_out[name] = "is not in model.formula"
        return with_knots(terms, learning, remarks)


def _as_categories(cohort: Cohort, names: list[str]) -> Cohort:
    labelled = {name: as_labels(cohort.covariates[name]) for name in names if name in cohort.covariates}
    return replace(cohort, covariates=cohort.covariates.assign(**labelled)) if labelled else cohort


def _columns_of(terms: Sequence[Product]) -> list[str]:
    return list(dict.fromkeys(effect.column for term in terms for effect in term))


def _about_formula(formula: str | None, terms: Sequence[Product] | None) -> str:
    """Return sentences that give the formula and the knots of its splines."""
    if terms is None:
        return ""
    splines = dict.fromkeys(
        f"{effect.label} at {listing(f'{knot:.4g}' for knot in effect.knots)}"
        for term in terms
        for effect in term
        if isinstance(effect.knots, tuple)
    )
    knots = f" The restricted cubic splines had knots for {'; for '.join(splines)}." if splines else ""
    return f"The formula was {formula}.{knots}"


def _likelihood(model: LinearModel, sample: Sample) -> dict[str, float]:
    """Return the log-likelihood of the event of interest as a part of metrics.json, if the loss is a likelihood."""
    if not model.loss.of_interest.yields_hazard_ratios:
        return {}
    loss = model.loss
    outcome, outputs = loss.by_cause(sample.outcome)[0], loss.outputs_by_cause(model.outputs(sample.x))[0]
    return {"log_likelihood": -float(prediction_of(loss.of_interest, outputs, outcome.strata).costs(outcome).sum())}


def _rare_causes(sample: Sample, loss: Loss, penalty: float | None) -> Flags | None:
    """Flag the causes that have too few events for unpenalised coefficients. The event of interest is never flagged."""
    if penalty or not loss.competing_causes:
        return None
    is_rare = np.array([own.event.sum() <= sample.x.shape[1] for own in loss.by_cause(sample.outcome)[1:]])
    return np.append(False, is_rare)


def _about_rare_causes(solver: Solver) -> list[str]:
    if solver.left_out is None:
        return []
    rare = compress(solver.loss.competing_causes, solver.left_out[1:])
    return [f'The competing cause "{label}" has too few events, so its hazard has no covariates.' for label in rare]


def _precisions(design: Design, learning: Cohort) -> Floats | None:
    """Return each term's prior precision, if the strata are a covariate and one of them has too few events."""
    is_stratum = np.array([column.variables == (learning.strata,) for column in design.columns])
    if not is_stratum.any() or not (precision := precision_of_strata(learning.outcome)):
        return None
    return np.where(np.isin(design.families, design.families[is_stratum]), precision, 0.0)


def _about_strata(column: str | None, precisions: Floats | None, has_intervals: bool) -> str:
    if precisions is None:
        return ""
    return (
        f'A stratum of "{column}" has fewer than {FEWEST_EVENTS} events, so for prediction the strata borrow from each '
        "other: each one's log hazard ratio against the average patient had a normal prior with an sd of "
        f"{precisions.max() ** -0.5:.2f}, which follows how much they differ."
    ) + UNPENALISED_TABLES * has_intervals


def _about_prior(covariates: list[str], has_intervals: bool) -> str:
    if not covariates:
        return ""
    return (
        f"For prediction, the terms of {listing(covariates, 20)} were penalised, because an estimate was infinite or a "
        f"level with fewer than {FEW_EVENTS} events had a hazard ratio beyond {WILDEST_RATIO}: each level's log hazard "
        "ratio against the average patient had a standard normal prior."
    ) + UNPENALISED_TABLES * has_intervals


def _needed_penalty(train: Cohort, sample: Sample, loss: Loss, seed: int, remarks: Remarks) -> float | None:
    """Return a cross-validated ridge penalty if the events cannot support the terms, and otherwise None."""
    terms, events = sample.x.shape[1], int(train.event.sum())
    if terms >= events > 1 or terms > MAX_UNPENALISED_TERMS:
        remarks.note(
            "The regression has too many terms for its events, so it has a ridge penalty, chosen by "
            "cross-validation on its training rows."
        )
        return Solver(loss).best_penalty(sample, train, seed)
    if terms * EVENTS_PER_TERM > events:
        remarks.note(f"The regression has fewer than {EVENTS_PER_TERM} events per term, so it will overfit.")
    return None


def _description(estimates: Estimates, converged: bool, is_chosen: bool) -> str:
    loss, penalty, solution = estimates.solver.loss, estimates.solver.penalty, estimates.solution
    text = f"A linear predictor was fitted{' to convergence' if converged else ', without converging,'} on {loss.label}"
    if penalty:
        chosen = ", chosen by cross-validation" if is_chosen else ""
        return f"{text}, with a ridge penalty of {penalty:.3g} on the standardised coefficients{chosen}."
    if not loss.of_interest.yields_hazard_ratios:
        return f"{text}; its coefficients were put on the log hazard scale by a Cox regression on the predictor."
    ratios = "hazard ratios"
    if loss.competing_causes:
        ratios = f"{kind_of_hazard(loss)} hazard ratios"
    if solution.is_robust:
        ids, variance = estimates.cohort.ids, "the sandwich variance"
        if ids.has_duplicates:
            variance += f", clustered by {estimates.cohort.id_column or 'patient'}"
            if np.isfinite(freedom := np.min(solution.degrees_of_freedom)):
                variance += f", and a t distribution with {freedom:.0f} degrees of freedom"
        return f"{text}; intervals for {ratios} use {variance}."
    return f"{text}; intervals for {ratios} are Wald's."
