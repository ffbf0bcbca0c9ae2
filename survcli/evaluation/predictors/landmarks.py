"""The predictor of a model that gives each visit a survival curve, beside a Cox model at each landmark."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Sample, VisitCohort
from survcli.data.table.predictions import outcome_columns
from survcli.data.visits.history import carried_forward
from survcli.data.visits.labels import remaining_follow_up
from survcli.errors import InputError, counted
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.estimand import with_competing
from survcli.evaluation.predictions.landmarks import LandmarkPredictions, Window, censoring_column
from survcli.evaluation.predictors.base import Censoring, Predictor
from survcli.evaluation.predictors.survival import curve_columns
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, check_times
from survcli.findings import note
from survcli.losses.competing import StoredLoss, learn_loss
from survcli.losses.cox import Cox
from survcli.losses.prediction import LossPrediction, prediction_of
from survcli.models.recurrent.estimator import RecurrentModel
from survcli.settings import Settings
from survcli.solvers.solver import Solver
from survcli.stats.landmarks import last_visits, usual_landmarks
from survcli.stats.sums import ratio
from survcli.time_units import HALF_A_YEAR, TimeScale

FEWEST_EVENTS = 5  # after the landmark, among the patients that it is fitted to
PATIENTS_AT_ONCE = 64  # each has times of its own, and all their curves are computed at all of those


class LandmarkCox(Settings):
    """A Cox model of the patients at risk at the landmark, with time counted from there (van Houwelingen 2007).

    Its terms are what the network reads of the last visit, so that the two differ in the model and not in the inputs.
    Cross-validation chooses its ridge penalty, which is negligible when the events are many. Under competing risks,
    each cause has a hazard of its own.
    """

    landmark: float
    coef: list[list[float]]  # [inputs, causes]
    loss: StoredLoss

    @classmethod
    def fit(cls, visits: Cohort, x: Floats, landmark: float, seed: int) -> Self | None:
        """Fit to the `visits`, whose inputs are `x`. Return None if too few events follow the landmark for that."""
        rows = last_visits(visits.of_kind(VisitCohort).visit, visits.time, visits.patient_codes, landmark)
        if visits.event[rows].sum() < FEWEST_EVENTS:
            return None
        sample = Sample(x[rows], replace(visits.outcome[rows], time=visits.time[rows] - landmark))
        loss = learn_loss(Cox(ties="efron"), sample.outcome)
        solution = Solver(loss, Solver(loss).best_penalty(sample, visits[rows], seed)).fit(sample)
        if not solution.converged:
            return None
        coef = solution.coef.reshape(-1, x.shape[1]).T
        return cls(landmark=landmark, coef=coef.tolist(), loss=loss.calibrate(sample.x @ coef, sample.outcome))

    def incidence(self, x: Floats, windows: Floats) -> Floats:
        """Return the probability of the event within each window, [patients, windows]."""
        return prediction_of(self.loss, x @ np.array(self.coef), None).incidence(windows)[0]


@dataclass(frozen=True)
class LandmarkCensoring:
    """At each landmark, the censoring weights follow the covariates of the last visit, if censoring does."""

    models: dict[float, CensoringModel]  # by landmark

    @classmethod
    def fit(cls, visits: Cohort, landmarks: Floats, windows: Floats) -> "LandmarkCensoring":
        models = {}
        for landmark in landmarks.tolist():
            rows, known = _known_at(visits, landmark)
            if len(rows):
                outcome = replace(visits.outcome[rows], time=visits.time[rows] - landmark)
                models[landmark] = CensoringModel.of(known, outcome, windows.max())
        return cls(models)

    def columns(self, visits: Cohort) -> dict[str, Floats]:
        """Return a column for each landmark after which censoring depends on anything."""
        columns = {}
        for landmark, model in self.models.items():
            rows, known = _known_at(visits, landmark)
            for risk in model.columns(known).values():
                columns[censoring_column(landmark)] = column = np.full(len(visits), np.nan)
                column[rows] = risk
        return columns


def _known_at(visits: Cohort, landmark: float) -> tuple[Indices, pd.DataFrame]:
    """Return the last visits of the patients at risk, and the covariates as they then stood."""
    rows = last_visits(visits.of_kind(VisitCohort).visit, visits.time, visits.patient_codes, landmark)
    return rows, carried_forward(visits).iloc[rows]


@dataclass(frozen=True)
class LandmarkPredictor(Predictor[RecurrentModel]):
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
        first, last = visits.visit.min(), visits.time.max()
        landmarks = np.unique(settings.landmarks) if settings.landmarks else usual_landmarks(visits.visit)
        if not settings.landmarks and TimeScale.of(time_unit, last).unit != time_unit:
            later = np.ceil(np.ceil(landmarks / HALF_A_YEAR) * HALF_A_YEAR)
            landmarks = np.unique(np.where((landmarks > HALF_A_YEAR) & (later < last), later, landmarks))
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
        extrapolated = _extrapolated(patients.of_kind(VisitCohort).visit, self.times, self.last_time)
        return Section([note(_predicted_columns(self.model.causes)), note(extrapolated)])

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

    def typed(self, rows: pd.DataFrame) -> LandmarkPredictions:
        return LandmarkPredictions(rows)

    def censoring_of(self, cohort: Cohort) -> Censoring:
        return LandmarkCensoring.fit(cohort, self.landmarks, self.times).columns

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


def _predicted_columns(causes: list[str]) -> str:
    """Say what the columns of `predict` mean, and where their times start."""
    rows = "Each row is a visit, predicted from the patient's visits up to it. Times count from that visit:"
    if not causes:
        return (
            f"{rows} S_<t> is the probability of no event in the next t, and median_survival is the time that remains."
        )
    return (
        f"{rows} F_<t> is the cumulative incidence of the event in the next t, {with_competing(causes)}. S_<t> and "
        "median_survival are of freedom from every event."
    )


def _extrapolated(visit: Floats, times: Floats, last_time: float) -> str:
    """Count the visits whose curves are reported beyond the end of every training patient's follow-up."""
    late = int((visit + times.max(initial=0) > last_time).sum())
    if not late:
        return ""
    return (
        f"No training patient was followed beyond {last_time:g}. The reported times pass that point for "
        f"{counted(late, 'visit')}, where they are extrapolations."
    )
