"""This is the analysis of a model that gives each visit a survival curve."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, VisitCohort
from survcli.data.table.predictions import outcome_columns
from survcli.data.visits.labels import remaining_follow_up
from survcli.errors import InputError
from survcli.evaluation.landmarks import scores
from survcli.evaluation.landmarks.censoring import with_shared_censoring
from survcli.evaluation.landmarks.columns import Window
from survcli.evaluation.landmarks.cox import LandmarkCox
from survcli.evaluation.narrative import landmarks as narrative
from survcli.evaluation.predictor import ComparisonMetrics, Predictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, check_times
from survcli.evaluation.survival.columns import curve_columns
from survcli.findings import note
from survcli.losses.prediction import LossPrediction
from survcli.models.recurrent.estimator import RecurrentModel
from survcli.stats.landmarks import last_visits, usual_landmarks
from survcli.stats.sums import ratio

PATIENTS_AT_ONCE = 64  # each has times of its own, and all their curves are computed at all of those


@dataclass(frozen=True)
class LandmarkPredictor(Predictor[RecurrentModel]):
    """This reports each visit's curve, and scores the curves at landmarks beside a Cox model on the last visit."""

    times: Floats  # after a visit, and after a landmark
    landmarks: Floats
    baselines: list[LandmarkCox]  # one for each landmark that enough training events follow
    follow_up: float  # the longest after any training visit
    last_time: float  # of the training patients, on the scale of the visits

    @classmethod
    def with_defaults(cls, settings: Evaluation, train: Cohort, time_unit: str | None) -> Evaluation:
        visits = train.of_kind(VisitCohort)
        if visits.horizon and not settings.times:
            check_times(np.array([visits.horizon]), remaining_follow_up(visits).time.max(), "data.horizon")
            settings = settings.replace(times=(visits.horizon,))
        times = settings.horizons(remaining_follow_up(visits), time_unit)
        landmarks = np.unique(settings.landmarks) if settings.landmarks else usual_landmarks(visits.visit)
        first, last = visits.visit.min(), visits.time.max()
        for landmark in settings.landmarks:
            if not first <= landmark < last:
                raise InputError(
                    f"evaluation.landmarks asks for {landmark:g}, but the training patients are followed from "
                    f"{first:g} to {last:g}.\nGive times between those, in the unit of data.visit."
                )
        return settings.replace(times=tuple(times.tolist()), landmarks=tuple(landmarks.tolist()))

    @classmethod
    def fit(cls, model: RecurrentModel, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        learning = model.learning_set
        assert learning is not None
        x = model.visit_inputs(learning)
        fits = [LandmarkCox.fit(learning, x, landmark, settings.seed) for landmark in settings.landmarks]
        follow_up = float(remaining_follow_up(train).time.max())
        times, landmarks = np.array(settings.times), np.array(settings.landmarks)
        return cls(model, times, landmarks, list(filter(None, fits)), follow_up, float(learning.time.max()))

    def state(self) -> dict[str, Any]:
        return {
            "times": self.times,
            "landmarks": self.landmarks,
            "baselines": [each.model_dump(mode="json") for each in self.baselines],
            "follow_up": self.follow_up,
            "last_time": self.last_time,
        }

    @classmethod
    def restore(cls, model: RecurrentModel, state: dict[str, Any]) -> Self:
        baselines = [LandmarkCox(**each) for each in state["baselines"]]
        times, landmarks = np.array(state["times"]), np.array(state["landmarks"])
        return cls(model, times, landmarks, baselines, state["follow_up"], state["last_time"])

    def at_times(self, times: Floats, asked_by: str) -> Self:
        check_times(times, self.follow_up, asked_by)
        return replace(self, times=np.unique(times))

    def predict(self, patients: Cohort) -> pd.DataFrame:
        prediction = self.model.predict(patients)
        return self._visits(patients).assign(**self._curves(prediction), median_survival=prediction.median())

    def prediction_notes(self, patients: Cohort) -> Section:
        extrapolated = narrative.extrapolated(patients.of_kind(VisitCohort).visit, self.times, self.last_time)
        return Section([note(narrative.predicted_columns(self.model.causes)), note(extrapolated)])

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        model = self.model
        prediction = model.out_of_fold if role == "val" and model.out_of_fold is not None else model.predict(cohort)
        rows = self._visits(cohort).join(outcome_columns(cohort.outcome))
        rows.insert(1, "split", role)
        if model.causes and "competing" not in rows:  # the blank column marks the predictions as incidences
            rows["competing"] = None
        rows = rows.assign(**self._curves(prediction), cost=prediction.costs(remaining_follow_up(cohort)))
        # The Cox models have learned from Tr and Vl, so only the test patients can compare them with the network.
        return rows.join(self._from_landmarks(cohort.of_kind(VisitCohort), prediction, with_cox=role == "test"))

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
        return scores.evaluate_landmarks(by_split, settings, self.model.estimator.label, self.model.causes)

    def comparison_metrics(self) -> ComparisonMetrics:
        outcome = ["visit", "time", "event"]
        if self.model.causes:
            outcome.append("competing")
        return ComparisonMetrics(
            scores.COMPARED, outcome, scores.mean_statistics, scores.describe_scored, with_shared_censoring
        )

    def _visits(self, visits: Cohort) -> pd.DataFrame:
        return pd.DataFrame({"id": visits.ids, "visit": visits.of_kind(VisitCohort).visit})

    def _curves(self, prediction: LossPrediction) -> dict[str, Floats]:
        return {"risk": prediction.risk, **curve_columns(prediction, self.times)}

    def _from_landmarks(self, visits: VisitCohort, prediction: LossPrediction, with_cox: bool) -> pd.DataFrame:
        """Return the columns of every window. They are blank where the training patients say too little of it."""
        x, baselines = self.model.visit_inputs(visits), {each.landmark: each for each in self.baselines}
        columns = {}
        for landmark in self.landmarks.tolist():
            network, cox = np.full((2, len(visits), len(self.times)), np.nan)
            rows = last_visits(visits.visit, visits.time, visits.patient_codes, landmark)
            if landmark in baselines and len(rows):
                baseline = baselines[landmark]
                at_risk = replace(prediction, outputs=prediction.outputs[rows])
                network[rows] = incidence_after(landmark - visits.visit[rows], at_risk, self.times)
                cox[rows] = baseline.incidence(x[rows], self.times)
                beyond = self.times > baseline.loss.horizon
                network[:, beyond] = cox[:, beyond] = np.nan
            for number, length in enumerate(self.times.tolist()):
                window = Window(landmark, length)
                columns[window.network_column] = network[:, number]
                if with_cox:
                    columns[window.cox_column] = cox[:, number]
        return pd.DataFrame(columns)


def incidence_after(elapsed: Floats, prediction: LossPrediction, windows: Floats) -> Floats:
    """Return the probability of the event within each window, [patients, windows].

    A patient's windows start `elapsed` after their visit, and they have had no event since. The probability is
    (F(elapsed + window) − F(elapsed)) / S(elapsed).
    """
    found = np.empty((len(elapsed), len(windows)))
    for first in range(0, len(elapsed), PATIENTS_AT_ONCE):
        block = slice(first, first + PATIENTS_AT_ONCE)
        own_times = elapsed[block, None] + np.append(0, windows)
        times = np.unique(own_times)
        curves = replace(prediction, outputs=prediction.outputs[block]).incidence(times)
        incidence = np.take_along_axis(curves, np.searchsorted(times, own_times)[None], 2)
        free_of_events = 1 - incidence[:, :, :1].sum(0)
        found[block] = ratio(incidence[0, :, 1:] - incidence[0, :, :1], free_of_events, otherwise=1)
    return found.clip(0, 1)
