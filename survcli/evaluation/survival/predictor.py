"""The analysis of a model that predicts survival."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.evaluation.narrative import survival as narrative
from survcli.evaluation.predictor import Predictor
from survcli.evaluation.section import Section, note
from survcli.evaluation.settings import Evaluation, check_times
from survcli.evaluation.survival import importance
from survcli.evaluation.survival.arms import as_treated, under_every_arm
from survcli.evaluation.survival.assumption import check_assumption
from survcli.evaluation.survival.risk_groups import RiskCuts
from survcli.evaluation.survival.scores import evaluate_predictions
from survcli.losses.prediction import Prediction
from survcli.models.base import LossModel, SurvivalModel

M = TypeVar("M", bound=SurvivalModel)


@dataclass(frozen=True)
class SurvivalPredictor(Predictor[M]):
    times: Floats
    risk_cuts: RiskCuts
    follow_up: float  # the last training time

    @classmethod
    def fit(cls, model: M, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        cuts = RiskCuts.fit(model.predict(train).risk, model.inputs.strata_of(train.covariates), settings.risk_groups)
        return cls(model, times, cuts, float(train.time.max()))

    def state(self) -> dict[str, Any]:
        return {"times": self.times, "risk_cuts": self.risk_cuts.model_dump(), "follow_up": self.follow_up}

    @classmethod
    def restore(cls, model: M, state: dict[str, Any]) -> Self:
        return cls(model, np.array(state["times"]), RiskCuts(**state["risk_cuts"]), state["follow_up"])

    def at_times(self, times: Floats, asked_by: str) -> Self:
        check_times(times, self.follow_up, asked_by)
        return replace(self, times=np.unique(times))

    def predict(self, patients: Cohort) -> pd.DataFrame:
        arms = []
        if treatment := self.model.inputs.treatment:
            arms, given = [under_every_arm(self.model, patients, self.times)], patients.covariates[treatment]
            filled = pd.Categorical(given.astype(object).fillna(arms[0]["recommended"]))
            patients = replace(patients, covariates=patients.covariates.assign(**{treatment: filled}))
        prediction = self.model.predict(patients)
        columns = {"id": patients.ids, **self._columns(prediction, patients), "median_survival": prediction.median()}
        return pd.concat([pd.DataFrame(columns), *arms], axis=1)

    def prediction_notes(self, patients: Cohort) -> Section:
        treatment = self.model.inputs.treatment
        if treatment and patients.covariates[treatment].isna().any():
            return Section([note(narrative.WITHOUT_TREATMENT)])
        return Section()

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        model, outcome = self.model, cohort.outcome
        prediction = model.out_of_fold if role == "val" and model.out_of_fold is not None else model.predict(cohort)
        # A stratum that training saw may be spelled otherwise here.
        spelled = replace(outcome, strata=model.inputs.spelled_strata(cohort.covariates))
        rows = pd.DataFrame(
            {
                "id": cohort.ids,
                "split": role,
                "time": cohort.time,
                "event": cohort.event.astype(int),
                **self._columns(prediction, cohort),
                "cost": prediction.costs(spelled),
                "squared_error": prediction.squared_errors(outcome),
                **({} if outcome.strata is None else {"stratum": outcome.strata}),
            }
        )
        if model.inputs.treatment:
            return rows.join([as_treated(model, cohort), under_every_arm(model, cohort, self.times)])
        return rows

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
        horizon = self.model.horizon if np.isfinite(self.model.horizon) else None
        return evaluate_predictions(by_split, settings, self.model.estimator.label, horizon)

    def diagnose(self, train: Cohort) -> Section:
        return check_assumption(self.model, train) if isinstance(self.model, LossModel) else Section()

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        if not settings.importance:
            return Section()
        if len(tested[0][0].model.inputs.encoder.variables) > importance.MAX_COLUMNS:
            return Section([note(narrative.too_wide_for_importance(importance.MAX_COLUMNS))])
        drops = [importance.shuffled_drops(each.model, cohort, settings.seed) for each, cohort in tested]
        table = importance.importance_table(drops)
        return Section(tables={"importance": table}, figures={"importance": table})

    def _columns(self, prediction: Prediction, cohort: Cohort) -> dict[str, np.ndarray]:
        risk = prediction.risk
        return {
            "risk": risk,
            **dict(zip(survival_columns(self.times), prediction.survival(self.times).T, strict=True)),
            "risk_group": self.risk_cuts.groups(risk, self.model.inputs.strata_of(cohort.covariates)),
        }
