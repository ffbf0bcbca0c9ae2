"""This is the analysis of a model that predicts survival."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, SlideCohort
from survcli.data.table.labels import as_known
from survcli.data.table.predictions import incidence_columns, outcome_columns
from survcli.errors import InputError
from survcli.evaluation.estimand import Estimand
from survcli.evaluation.narrative import development
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.narrative import explanation as about_explanation
from survcli.evaluation.narrative import risk_groups as about_groups
from survcli.evaluation.narrative import strata as about_strata
from survcli.evaluation.narrative import survival as narrative
from survcli.evaluation.narrative.treatments import WITHOUT_TREATMENT
from survcli.evaluation.predictor import Predictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, check_times
from survcli.evaluation.survival import contributions, explanation, importance
from survcli.evaluation.survival.arms import as_treated, check_treatment, under_every_arm
from survcli.evaluation.survival.assumption import check_assumption
from survcli.evaluation.survival.calculator import why_no_calculator
from survcli.evaluation.survival.columns import curve_columns
from survcli.evaluation.survival.intervals import Intervals
from survcli.evaluation.survival.refits import bootstrap_refits
from survcli.evaluation.survival.regression.summary import describe_regression
from survcli.evaluation.survival.risk_function import RiskFunction
from survcli.evaluation.survival.risk_groups import RiskCuts
from survcli.evaluation.survival.sample_size import check_sample_size
from survcli.evaluation.survival.scores import estimand_of, evaluate_predictions
from survcli.findings import caveat, note
from survcli.losses.prediction import Prediction, borrowing_rows
from survcli.models.base import LossModel, SurvivalModel
from survcli.models.linear import LinearModel
from survcli.outcomes import Feature

M = TypeVar("M", bound=SurvivalModel)


@dataclass(frozen=True)
class SurvivalPredictor(Predictor[M]):
    times: Floats
    risk_cuts: RiskCuts
    follow_up: float  # the last training time
    estimand: Estimand
    intervals: Intervals = field(default_factory=Intervals)

    @classmethod
    def check_training(cls, train: Cohort) -> None:
        cure = "Add data.treatment=null to use the treatment as a covariate, without recommendations."
        check_treatment(train.treatment, train.outcome, cure)

    @classmethod
    def fit(cls, model: M, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        outcome, patients = replace(train.outcome, strata=model.inputs.strata_of(train.covariates)), train.patient_codes
        narrow, narrowed = model.narrowed(train, learned=True)
        prediction = narrow.predict(narrowed)
        if isinstance(train, SlideCohort):  # Wulczyn et al. cut each cancer on its own
            cuts = RiskCuts.fit(prediction.risk, outcome, patients, settings.risk_groups)
        else:
            cuts = RiskCuts.of_cohort(prediction, outcome, patients, times, settings.risk_groups)
        return cls(model, times, cuts, float(train.time.max()), Estimand.of(outcome, patients))

    def with_intervals(self, learning: Cohort) -> Self:
        return replace(self, intervals=Intervals.fit(self.model, learning, self.times))

    def state(self) -> dict[str, Any]:
        state = {"times": self.times, "risk_cuts": self.risk_cuts.model_dump(), "follow_up": self.follow_up}
        state["intervals"] = self.intervals.model_dump()
        return state if self.estimand == Estimand() else state | {"estimand": self.estimand.model_dump()}

    @classmethod
    def restore(cls, model: M, state: dict[str, Any]) -> Self:
        cuts, estimand = RiskCuts(**state["risk_cuts"]), Estimand(**state.get("estimand", {}))
        return cls(
            model, np.array(state["times"]), cuts, state["follow_up"], estimand, Intervals(**state.get("intervals", {}))
        )

    def at_times(self, times: Floats, asked_by: str) -> Self:
        if self.estimand.relative:
            raise InputError(f"{about_estimand.NOT_A_COHORT}\nLeave out {asked_by}.")
        check_times(times, self.follow_up, asked_by, self.estimand.first_entry or 0)
        return replace(self, times=np.unique(times))

    def check_external(self, cohort: Cohort) -> None:
        outcome, estimator = cohort.outcome, self.model.estimator
        self.estimand.check_scores(Estimand.of(outcome, cohort.patient_codes))
        cure = "Validate it on patients who are followed from time zero."
        check_treatment(self.model.inputs.treatment, outcome, cure)
        scorable = estimator.supports | {Feature.WEIGHTS}  # weights change the scores, and no prediction
        outcome.require_support(scorable, estimator.label, cure)

    def predict(self, patients: Cohort) -> pd.DataFrame:
        arms = under_every_arm(self.model, patients, self.times) if self.model.inputs.treatment else pd.DataFrame()
        patients = self.as_predicted(patients, arms)
        prediction = self.model.predict(patients)
        entry = {} if patients.entry is None else {"entry": patients.entry}
        columns = {
            "id": patients.ids,
            **entry,
            **self._columns(prediction, patients),
            "median_survival": prediction.median(),
        }
        if self.estimand.relative:
            del columns["median_survival"]
        return pd.concat([pd.DataFrame(columns), arms], axis=1)

    def as_predicted(self, patients: Cohort, predictions: pd.DataFrame) -> Cohort:
        treatment = self.model.inputs.treatment
        if not treatment:
            return patients
        filled = pd.Categorical(patients.covariates[treatment].astype(object).fillna(predictions["recommended"]))
        return replace(patients, covariates=patients.covariates.assign(**{treatment: filled}))

    def interval_columns(self, patients: Cohort) -> tuple[pd.DataFrame, Section]:
        if self.estimand.relative:
            return pd.DataFrame(), Section()
        said = Section(methods=[about_explanation.intervals(self.intervals.why_none)])
        if self.intervals.why_none:
            return pd.DataFrame(), said
        return self.intervals.columns(self.model, patients, self.times), said

    def contributions(self, patients: Cohort, is_asked_for: bool) -> tuple[pd.DataFrame, Section]:
        model, patients = self.model.narrowed(patients)
        if isinstance(patients, SlideCohort):
            return super().contributions(patients, is_asked_for)
        risk = RiskFunction(model)
        if not is_asked_for and not contributions.fit_the_budget(risk, len(patients)):
            return pd.DataFrame(), Section(methods=[about_explanation.CONTRIBUTIONS_LEFT_OUT])
        sentence = about_explanation.contributions(risk.variables, contributions.are_sampled(risk))
        return contributions.contribution_columns(risk, patients), Section(methods=[sentence])

    def prediction_notes(self, patients: Cohort) -> Section:
        treatment = self.model.inputs.treatment
        sentences = about_estimand.predicted_columns(self.estimand, patients.entry, self.times)
        if treatment and patients.covariates[treatment].isna().any():
            sentences.append(WITHOUT_TREATMENT)
        if (strata := self.model.inputs.strata_of(patients.covariates)) is not None:
            sentences.append(self._borrowed(strata, patients.entry))
        return Section(list(map(note, sentences)))

    def _borrowed(self, strata: pd.Categorical, entry: Floats | None) -> str:
        """Return the sentence that names the strata whose curves borrow, for these rows and the reported times."""
        if not isinstance(self.model, LossModel):
            return ""
        borrows = borrowing_rows(self.model.loss, strata, entry, max(self.times, default=self.follow_up))
        return about_strata.borrowed(self.model.inputs.strata, list(strata[borrows].unique().sort_values()))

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
        columns = {"id": cohort.ids, "split": role, **outcome_columns(outcome), **self._columns(prediction, cohort)}
        rows = pd.DataFrame(columns | {"cost": prediction.costs(spelled)})
        if self.estimand.relative or outcome.outcome_sampled is not None:
            rows = rows.drop(columns=list(curve_columns(prediction, self.times)))
        elif outcome.entry is not None:
            rows["expected_events"] = prediction.expected_events(outcome)
        elif outcome.competing is None:
            rows["squared_error"] = prediction.squared_errors(outcome)
        if outcome.strata is not None:
            rows["stratum"] = outcome.strata
        if cohort.clustered:
            rows["clustered"] = 1
        if model.inputs.treatment:
            return rows.join([as_treated(model, cohort), under_every_arm(model, cohort, self.times)])
        return rows

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
        horizon = self.model.mean_horizon if np.isfinite(self.model.mean_horizon) else None
        section = evaluate_predictions(by_split, settings, self.model.estimator.label, horizon)
        cuts = self.risk_cuts
        section += Section(scoring_methods=[about_groups.cuts(cuts.time, settings.time_unit_, bool(cuts.strata))])
        if self.model.inputs.known_strata and all("stratum" in each for each in by_split.values()):
            rows = pd.concat([each.filter(["stratum", "entry"]) for each in by_split.values()])
            strata = as_known(rows["stratum"], self.model.inputs.known_strata)
            borrowed = self._borrowed(strata, rows["entry"].to_numpy() if "entry" in rows else None)
            section += Section([caveat(borrowed)], scoring_methods=[borrowed])
        if list(by_split) != ["test"]:
            return section
        return section + Section([caveat(about_estimand.differences(self.estimand, estimand_of(by_split["test"])))])

    def diagnose(self, train: Cohort, settings: Evaluation) -> Section:
        model, train = self.model.narrowed(train, learned=True)
        section = check_assumption(model, train) if isinstance(model, LossModel) else Section()
        if isinstance(self.model, LinearModel) and settings.regression_details:
            details = describe_regression(self.model, train, self.times, section.tables.get("proportional_hazards"))
            section += details.made_by("regression_details")
        return section

    def check_development(self, learning: Cohort, is_tested: bool, settings: Evaluation) -> Section:
        model = self.model
        terms = len(model.design.columns if isinstance(model, LinearModel) else model.inputs.encoder.terms)
        if not terms or self.estimand.relative:
            return Section()
        section = check_sample_size(learning, terms, self.times, settings.anticipated_r2, is_tested)
        section = section.made_by("anticipated_r2")
        refits = 0 if settings.refits is None and is_tested else settings.refits
        if refits == 0:
            return section
        if not isinstance(model, LinearModel):
            return section + Section([note(development.ONLY_REGRESSIONS)] if refits else [])
        return section + bootstrap_refits(model, learning, self.times, settings).made_by("refits")

    def explain(self, learning: Cohort, settings: Evaluation) -> Section:
        about_calculator = Section([] if self.estimand.relative else [note(why_no_calculator(self.model))])
        model, learning = self.model.narrowed(learning, learned=True)
        if isinstance(learning, SlideCohort) or not settings.effects:
            return about_calculator
        return explanation.explain(model, learning, settings.seed).made_by("effects") + about_calculator

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        if not settings.importance:
            return Section()
        narrowed = [each.model.narrowed(cohort) for each, cohort in tested]
        if len(narrowed[0][0].inputs.encoder.variables) > importance.MAX_COLUMNS:
            return Section([note(narrative.too_wide_for_importance(importance.MAX_COLUMNS))]).made_by("importance")
        drops = [importance.shuffled_drops(model, cohort, settings.seed) for model, cohort in narrowed]
        table = importance.importance_table(drops)
        return Section(tables={"importance": table}, figures={"importance": table}).made_by("importance")

    def _columns(self, prediction: Prediction, cohort: Cohort) -> dict[str, np.ndarray]:
        risk, curves = prediction.risk, curve_columns(prediction, self.times)
        if (
            self.estimand.causes is not None and not prediction.causes
        ):  # no competing event fell among the training rows
            curves = (
                dict(zip(incidence_columns(self.times), prediction.incidence(self.times)[0].T, strict=True)) | curves
            )
        return {
            "risk": risk,
            **curves,
            "risk_group": self.risk_cuts.groups_of(prediction, self.model.inputs.strata_of(cohort.covariates)),
        }
