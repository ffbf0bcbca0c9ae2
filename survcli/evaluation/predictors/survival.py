"""The predictor of a model of survival."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import LARGE_COHORT, Floats
from survcli.cohort import Cohort, SlideCohort
from survcli.data.encoder import Variable
from survcli.data.sampling import random_patients
from survcli.data.table.labels import as_known
from survcli.data.table.predictions import incidence_columns, outcome_columns, survival_columns, time_key
from survcli.errors import InputError, listing
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.estimand import NOT_A_COHORT, Estimand, about_columns
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors import contributions
from survcli.evaluation.predictors.base import Censoring, Predictor
from survcli.evaluation.predictors.calculator import whole_numbers, why_no_calculator
from survcli.evaluation.predictors.intervals import BETWEEN_VISITS, Intervals
from survcli.evaluation.predictors.remaining import (
    about_remaining,
    about_unused_times,
    ends_from,
    remaining,
    well_followed,
)
from survcli.evaluation.predictors.risk_cuts import RiskCuts
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, check_times, round_times
from survcli.findings import note
from survcli.losses.cox import FEWEST_EVENTS
from survcli.losses.prediction import Prediction, borrowing_rows
from survcli.models.base import Recipe, SurvivalModel
from survcli.outcomes import Feature, Outcome, Unknown
from survcli.stats.imputed_horizons import unseen_spans

M = TypeVar("M", bound=SurvivalModel)
WITHOUT_TREATMENT = "For a patient without a treatment, risk and survival are those of the recommended arm."
MAX_REFITTED_ROWS = 600_000  # rows × refits, which take about two seconds
INTERVALS_LEFT_OUT = "The confidence intervals are left out, because there are many rows. Add --intervals for them."
CONTRIBUTIONS_LEFT_OUT = (
    "Each covariate's contribution is left out, because there are many rows or covariates. Add --contributions for it."
)


@dataclass(frozen=True)
class SurvivalPredictor(Predictor[M]):
    times: Floats
    risk_cuts: RiskCuts
    follow_up: float  # the last training time
    estimand: Estimand
    intervals: Intervals = field(default_factory=Intervals)
    whole_numbers: Sequence[str] = ()  # the covariates for which the calculator refuses a fraction
    well_followed: float = np.inf  # the last time that a curve from now may reach
    counts_from_now: bool = False  # whether the `times` are added to the time that each patient has survived

    @classmethod
    def check_training(cls, train: Cohort) -> None:
        cure = "Add data.treatment=null to use the treatment as a covariate, without recommendations."
        check_treatment(train.treatment, train.outcome, cure)

    @classmethod
    def fit(cls, model: M, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        if not model.has_curves:
            raise InputError(
                f"{model.estimator.label} gives no survival curves with these keys, and a report needs them.\n"
                "Name it as a method of survcli benchmark, which scores its concordance."
            )
        outcome, patients = replace(train.outcome, strata=model.inputs.strata_of(train.covariates)), train.patient_codes
        follow_up, estimand = float(train.time.max()), Estimand.of(outcome, patients)
        narrow, narrowed = model.narrowed(train, learned=True)
        if len(train) > LARGE_COHORT:  # a sample has the same quantiles of risk
            narrowed = random_patients(narrowed, LARGE_COHORT, settings.seed)
            outcome = replace(narrowed.outcome, strata=model.inputs.strata_of(narrowed.covariates))
            patients = narrowed.patient_codes
        prediction = narrow.predict(narrowed)
        if isinstance(train, SlideCohort):  # Wulczyn et al. cut each cancer on its own
            cuts = RiskCuts.fit(prediction.risk, outcome, patients, settings.risk_groups)
        else:
            cuts = RiskCuts.of_cohort(prediction, outcome, patients, times, settings.risk_groups)
        whole, last = whole_numbers(model, train), well_followed(train.outcome)
        return cls(model, times, cuts, follow_up, estimand, whole_numbers=whole, well_followed=last)

    def with_intervals(self, learning: Cohort, recipe: Recipe, settings: Evaluation) -> Self:
        if self.estimand.relative:
            return self
        intervals, refits = Intervals.fit(self.model, learning, self.times, recipe, settings)
        return replace(self, intervals=intervals.replace(unseen=unseen_spans(learning.outcome)), refits=refits)

    def state(self) -> dict[str, Any]:
        state = {"times": self.times, "risk_cuts": self.risk_cuts.model_dump(), "follow_up": self.follow_up}
        state |= {"intervals": self.intervals.model_dump(), "whole_numbers": self.whole_numbers}
        state["well_followed"] = self.well_followed
        return state if self.estimand == Estimand() else state | {"estimand": self.estimand.model_dump()}

    @classmethod
    def restore(cls, model: M, state: dict[str, Any]) -> Self:
        cuts, estimand = RiskCuts(**state["risk_cuts"]), Estimand(**state.get("estimand", {}))
        intervals, whole = Intervals(**state.get("intervals", {})), state.get("whole_numbers", ())
        last = state.get("well_followed", state["follow_up"])
        return cls(model, np.array(state["times"]), cuts, state["follow_up"], estimand, intervals, whole, last)

    def at_times(self, times: Floats, asked_by: str) -> Self:
        if self.estimand.relative:
            raise InputError(f"{NOT_A_COHORT}\nLeave out {asked_by}.")
        check_times(times, self.follow_up, asked_by, 0 if self.counts_from_now else self.estimand.first_entry or 0)
        return replace(self, times=np.unique(times))

    def from_now(self) -> Self:
        if self.model.estimator.analysis != "survival":
            return super().from_now()
        if self.estimand.relative:
            raise InputError(f"{NOT_A_COHORT}\nLeave out --survived.")
        times, first_entry = self.times, self.estimand.first_entry or 0
        if len(times) and first_entry > times[0] / 2:  # the run's times are ages, and no lengths of time
            times = round_times(0, (self.follow_up - first_entry) / 2)[1:]
        return replace(self, times=times, counts_from_now=True)

    def check_external(self, cohort: Cohort) -> None:
        outcome, estimator = cohort.outcome, self.model.estimator
        self.estimand.check_scores(Estimand.of(outcome, cohort.patient_codes))
        cure = "Validate it on patients who are followed from time zero."
        check_treatment(self.model.inputs.treatment, outcome, cure)
        scorable = estimator.supports | {Feature.WEIGHTS, Feature.INTERVAL}  # these change only the scores
        outcome.require_support(scorable, estimator.label, cure)

    def predict(self, patients: Cohort) -> pd.DataFrame:
        arms = pd.DataFrame()
        if self.model.inputs.treatment:
            arms = under_every_arm(self.model, patients, self.times, self.well_followed)
        patients = self.as_predicted(patients, arms)
        prediction = self.model.predict(patients)
        if patients.survived is not None:
            columns = self._from_now(prediction, patients)
        else:
            entry = {} if patients.entry is None else {"entry": patients.entry}
            columns = entry | self._columns(prediction, patients, curve_columns(prediction, self.times))
            if not self.estimand.relative:
                columns["median_survival"] = prediction.median()
        return pd.concat([pd.DataFrame({"id": patients.ids, **columns}), arms], axis=1)

    def _from_now(self, prediction: Prediction, patients: Cohort) -> dict[str, Any]:
        ahead = remaining(self.model, patients, self.times, self.well_followed)
        means = {
            f"restricted_mean_{time_key(time)}": own
            for time, own in zip(self.times, ahead.restricted_mean.T, strict=True)
        }
        curves = _incidence_table(ahead.incidence.swapaxes(0, 1), prediction.causes, self.times)
        columns = self._columns(prediction, patients, curves)
        return {"survived": patients.survived, **columns, "median_remaining": ahead.median, **means}

    def as_predicted(self, patients: Cohort, predictions: pd.DataFrame) -> Cohort:
        treatment = self.model.inputs.treatment
        if not treatment:
            return patients
        filled = pd.Categorical(patients.covariates[treatment].astype(object).fillna(predictions["recommended"]))
        return replace(patients, covariates=patients.covariates.assign(**{treatment: filled}))

    def interval_columns(
        self, patients: Cohort, table: pd.DataFrame, is_asked_for: bool
    ) -> tuple[pd.DataFrame, Section]:
        sentence = NOT_A_COHORT if self.estimand.relative else self.intervals.description(len(self.refits))
        if self.estimand.relative or self.intervals.why_none or not len(self.times):
            if is_asked_for:
                raise InputError(f"{sentence}\nLeave out --intervals.")
            return pd.DataFrame(), Section(methods=[] if self.estimand.relative else [sentence])
        if not is_asked_for and len(patients) * len(self.refits) > MAX_REFITTED_ROWS:
            return pd.DataFrame(), Section([note(INTERVALS_LEFT_OUT)])
        return self.intervals.columns(self.model, self.refits, patients, self.times, table), Section(methods=[sentence])

    def contributions(self, patients: Cohort, is_asked_for: bool) -> tuple[pd.DataFrame, Section]:
        model, patients = self.model.narrowed(patients)
        if isinstance(patients, SlideCohort):
            return super().contributions(patients, is_asked_for)
        risk = RiskFunction(model)
        if not is_asked_for and not contributions.fit_the_budget(risk, len(patients)):
            return pd.DataFrame(), Section(methods=[CONTRIBUTIONS_LEFT_OUT])
        sentence = _about_contributions(risk.variables, contributions.are_sampled(risk))
        return contributions.contribution_columns(risk, patients), Section(methods=[sentence])

    def prediction_notes(self, patients: Cohort) -> Section:
        treatment = self.model.inputs.treatment
        sentences = about_columns(self.estimand, patients.entry, self.times, self.counts_from_now)
        if patients.survived is not None:
            sentences += about_remaining(self.model, patients.survived, self.times, self.well_followed)
        elif isinstance(patients.observed, Unknown) and patients.entry is None and not self.estimand.relative:
            sentences.append(about_unused_times(patients.observed.time_column, self.model))
        ends = self.times[None] if patients.survived is None else ends_from(patients.survived[:, None], self.times)
        if len(unseen := self.times[self.intervals.between_visits(patients.survived, ends).any(0)]):
            sentences.append(f"{BETWEEN_VISITS} That affects {listing(survival_columns(unseen))}.")
        if treatment and patients.covariates[treatment].isna().any():
            sentences.append(WITHOUT_TREATMENT)
        if (strata := self.model.inputs.strata_of(patients.covariates)) is not None:
            sentences.append(self._borrowed(strata, patients.entry, patients.survived))
        return Section(list(map(note, sentences)))

    def _borrowed(self, strata: pd.Categorical, entry: Floats | None, survived: Floats | None = None) -> str:
        """Return the sentence that names the strata whose curves borrow, for these rows and the reported times."""
        with_loss = self.model.as_loss_model()
        if with_loss is None:
            return ""
        end = max(self.times, default=self.follow_up)
        span = (entry, end) if survived is None else (survived, survived + end)
        borrows = borrowing_rows(with_loss.loss, strata, *span)
        return _about_borrowing(self.model.inputs.strata, list(strata[borrows].unique().sort_values()))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        model, cohort = self.model.narrowed(cohort, learned=role == "train")
        outcome, out_of_fold = cohort.outcome, self.model.out_of_fold
        prediction = out_of_fold if role == "val" and out_of_fold is not None else model.predict(cohort)
        if prediction.causes and outcome.competing is None:  # the blank column marks the predictions as incidences
            outcome = replace(
                outcome, competing=pd.Categorical.from_codes(np.full(len(outcome), -1), prediction.causes)
            )
        # A stratum that training saw may be spelled otherwise here.
        spelled = replace(outcome, strata=model.inputs.spelled_strata(cohort.covariates))
        curves = curve_columns(prediction, self.times)
        columns = {"id": cohort.ids, "split": role, **outcome_columns(outcome)}
        rows = pd.DataFrame(columns | self._columns(prediction, cohort, curves) | {"cost": prediction.costs(spelled)})
        if self.estimand.relative or outcome.outcome_sampled is not None:
            rows = rows.drop(columns=list(curves))
        elif outcome.entry is not None:
            rows["expected_events"] = prediction.expected_events(outcome)
        elif outcome.competing is None and outcome.last_free is None:
            rows["squared_error"] = prediction.squared_errors(outcome)
        if outcome.strata is not None:
            rows["stratum"] = outcome.strata
        if cohort.clustered:
            rows["clustered"] = 1
        if model.inputs.treatment:
            rows["treatment"] = model.inputs.arm_of(cohort.covariates)  # as the training rows spell it
            return rows.join(under_every_arm(model, cohort, self.times))
        return rows

    def typed(self, rows: pd.DataFrame) -> SurvivalPredictions:
        return SurvivalPredictions(rows, self.model.mean_horizon if np.isfinite(self.model.mean_horizon) else None)

    def censoring_of(self, cohort: Cohort) -> Censoring:
        model = CensoringModel.fit(cohort, self.times)
        return lambda patients: model.columns(patients.covariates)

    def why_no_calculator(self) -> str:
        return "" if self.estimand.relative else why_no_calculator(self.model)

    def about_borrowing(self, splits: Collection[SurvivalPredictions]) -> str:
        """Return the sentence that names the strata of these predictions whose curves borrow."""
        if not self.model.inputs.known_strata or any(each.strata is None for each in splits):
            return ""
        strata = as_known(pd.concat([each.strata for each in splits]), self.model.inputs.known_strata)
        entries = [each.outcome.entry for each in splits if each.outcome.entry is not None]
        return self._borrowed(strata, np.concatenate(entries) if entries else None)

    def _columns(self, prediction: Prediction, cohort: Cohort, curves: dict[str, Floats]) -> dict[str, np.ndarray]:
        if self.estimand.causes is not None and not prediction.causes:  # no training row had a competing event
            curves = (
                dict(zip(incidence_columns(self.times), (1 - own for own in curves.values()), strict=True)) | curves
            )
        return {
            "risk": prediction.risk,
            **curves,
            "risk_group": self.risk_cuts.groups_of(prediction, self.model.inputs.strata_of(cohort.covariates)),
        }


def curve_columns(prediction: Prediction, times: Floats) -> dict[str, Floats]:
    """Return the columns S_<time>, and under competing risks F_<time> and F_<time>_<cause> before them."""
    if not prediction.causes:
        return dict(zip(survival_columns(times), prediction.survival(times).T, strict=True))
    return _incidence_table(prediction.incidence(times), prediction.causes, times)


def _incidence_table(incidence: Floats, causes: list[str], times: Floats) -> dict[str, Floats]:
    """Return the same columns from the `incidence`, [causes, patients, times]."""
    columns: dict[str, Floats] = {}
    if causes:
        for suffix, own in zip(["", *(f"_{cause}" for cause in causes)], incidence, strict=True):
            columns |= {name + suffix: column for name, column in zip(incidence_columns(times), own.T, strict=True)}
    return columns | dict(zip(survival_columns(times), (1 - incidence.sum(0)).clip(0).T, strict=True))


def check_treatment(treatment: str | None, outcome: Outcome, cure: str) -> None:
    """Refuse to recommend treatments where the arm of lowest risk need not be the best, or cannot be shown to be.

    An arm can lower an incidence by causing a competing event, and patients who enter late were treated before.
    """
    if treatment:
        outcome.require_support(frozenset({Feature.WEIGHTS}), "recommending a treatment (data.treatment)", cure)


def under_every_arm(model: SurvivalModel, patients: Cohort, times: Floats, follow_up: float = np.inf) -> pd.DataFrame:
    """Return the columns `recommended`, the arm of lowest risk, then `risk_<arm>` and `S_<time>_<arm>`."""
    arms, columns = model.inputs.arms, {}
    for arm in arms:
        given = pd.Categorical.from_codes(np.zeros(len(patients), int), [arm])
        treated = replace(patients, covariates=patients.covariates.assign(**{str(model.inputs.treatment): given}))
        prediction = model.predict(treated)
        columns[f"risk_{arm}"] = prediction.risk
        if patients.survived is None:
            curves = prediction.survival(times)
        else:
            curves = 1 - remaining(model, treated, times, follow_up).incidence.sum(1)
        for name, survival in zip(survival_columns(times), curves.T, strict=True):
            columns[f"{name}_{arm}"] = survival
    best = np.argmin([columns[f"risk_{arm}"] for arm in arms], axis=0)
    return pd.DataFrame({"recommended": np.array(arms)[best], **columns})


def _about_borrowing(column: str | None, strata: list[str]) -> str:
    if not strata:
        return ""
    named = listing((f'"{name}"' for name in strata), 5)
    return (
        f'The curves where "{column}" is {named} borrow from the other strata, because of short follow-up or fewer '
        f"than {FEWEST_EVENTS} events of a kind. Where a stratum cannot tell its hazard, it is taken to be "
        "proportional to the others'."
    )


def _about_contributions(variables: list[Variable], is_sampled: bool) -> str:
    reference = listing((f"{each.name} {each.fill:{'' if each.levels else '.6g'}}" for each in variables), 20)
    sampled = " The sum is exact, and its division is estimated from a fixed sample of orders." if is_sampled else ""
    return f"The contributions add up to risk − reference_risk. The reference patient has {reference}.{sampled}"
