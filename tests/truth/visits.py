"""Survival curves from visits, scored at landmarks, and phenotypes of visits."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from survcli.analyses.landmarks import evaluate_landmarks
from survcli.analyses.phenotypes import phenotype_table
from survcli.cohort import VisitCohort
from survcli.data.visits.labels import Labels
from survcli.evaluation.predictions.landmarks import LandmarkPredictions, Window
from survcli.evaluation.predictions.phenotypes import PhenotypePredictions
from survcli.evaluation.predictors.landmarks import LandmarkCensoring
from survcli.findings import Claim
from survcli.models.phenotypes.model import observed
from survcli.outcomes import Outcome
from tests.support import configured, trained
from tests.truth.cohorts import COVARIATES, SCALE, Trait
from tests.truth.suite import covers, error, falsely, rightly, study
from tests.visits import FOLLOW_UP, visits

PHENOTYPE_TRAITS = {Trait.CROSSING, Trait.TIES, Trait.DEPENDENT_CENSORING, Trait.FOLDS}
LANDMARK_TRAITS = PHENOTYPE_TRAITS | {Trait.COMPETING}
LANDMARKS, LENGTHS = np.array([0.0, 1, 2]), np.array([1.0, 3])
WINDOWS = [Window(landmark, length) for landmark in LANDMARKS for length in LENGTHS]
ON_NOISE = (Claim.PREDICTS, Claim.WORSE_THAN_CHANCE, Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE)
RECURRENT = (
    "model.hidden=4",
    "model.folds=2",
    "trainer.max_epochs=12",
    "evaluation.landmarks=[0,1]",
    "evaluation.times=[3]",
)
ACTPC = ("data.horizon=2", "model.hidden=[8]", "model.restarts=2", "trainer.max_epochs=6", "optimizer.lr=0.02")


def with_visits(cohort, seed):
    """Give each patient a visit at time 0 and then about once a year. `marker` is drawn afresh, and has no effect."""
    rng = np.random.default_rng([seed, 3])
    days = np.pad(rng.uniform(0.5, 1.5, (len(cohort), 5)), ((0, 0), (1, 0))).cumsum(1)
    patient, number = np.nonzero(days < cohort[["time"]].to_numpy())
    rows = cohort.iloc[patient].reset_index(drop=True)
    return rows.assign(id=patient, day=days[patient, number], marker=rng.standard_normal(len(rows)))


def risk_after(design, patients, start, length):
    """Return the true probability of the event within `length`, for patients who are free of events at `start`."""
    before, after = design.probabilities(patients, np.array([start, start + length])).T
    rate, shape, other = design._hazards(patients, 1.0)
    free = np.exp(-rate * (start / SCALE) ** shape - other * start * (Trait.COMPETING in design))
    return (after - before) / free


def landmark_table(design, rows, network, cox):
    """Return test predictions at every landmark, by two models that see the patients `network` and `cox`."""
    table = rows[["id", "time"]].assign(visit=rows["day"], event=1 * (rows["event"] == 1), cost=0.0)
    if Trait.COMPETING in design:
        table["competing"] = pd.Categorical(np.where(rows["event"] == 2, "2", None))
    for window in WINDOWS:
        table[window.network_column] = risk_after(design, network, *window)[rows["id"]]
        table[window.cox_column] = risk_after(design, cox, *window)[rows["id"]]
    censoring = LandmarkCensoring.fit(as_cohort(rows), LANDMARKS, LENGTHS).columns(as_cohort(rows))
    return table.assign(**censoring, **({"fold": rows["id"] % 5} if Trait.FOLDS in design else {}))


def as_cohort(rows):
    causes = pd.Categorical(np.where(rows["event"] == 2, "2", None))
    outcome = Outcome(rows["time"].to_numpy(), rows["event"].to_numpy() == 1, competing=causes)
    return VisitCohort(pd.Index(rows["id"]), rows[[*COVARIATES, "marker"]], outcome, visit=rows["day"].to_numpy())


@cache
def settings():
    return configured("evaluation.resamples=60").evaluation


def at_landmarks(design, table):
    return evaluate_landmarks(
        {"test": LandmarkPredictions(table)}, settings(), "the model", ["2"] * (Trait.COMPETING in design)
    )


@cache
def uncensored_scores(design):
    """Return the mean AUC and Brier score of the true probabilities, in a large cohort that is followed to the end."""
    lives, found = design.lifetimes(design.patients(60_000, 0), 0), []
    for landmark, length in WINDOWS:
        at_risk = lives[lives["time"] > landmark]
        risk = risk_after(design, at_risk, landmark, length)
        is_case = (at_risk["event"] == 1) & (at_risk["time"] <= landmark + length)
        found.append([roc_auc_score(is_case, risk), np.mean((is_case - risk) ** 2)])
    return dict(zip(["mean_auc", "mean_brier"], np.mean(found, 0), strict=True))


@study(LANDMARK_TRAITS, [Claim.WRONG_ON_AVERAGE, Claim.DEPENDENT_CENSORING], cohorts=40, slow=4)
def true_risks_at_landmarks(design, seed):
    """The rival sees x1 with an error."""
    cohort = design.cohort(700, seed)
    rival = cohort.assign(x1=cohort["x1"] + 1.5 * np.random.default_rng([seed, 4]).standard_normal(len(cohort)))
    section = at_landmarks(design, landmark_table(design, with_visits(cohort, seed), cohort, rival))
    found = section.metrics["test"]
    for name, truth in (uncensored_scores(design) | {"mean_observed_expected": 1}).items():
        yield covers(name, *found[f"{name}_ci"], truth)
        yield error(name, found[name], truth, tolerance=0.02 if truth == 1 else 0.005)
    yield falsely(Claim.WRONG_ON_AVERAGE, section)
    yield (rightly if Trait.DEPENDENT_CENSORING in design else falsely)(Claim.DEPENDENT_CENSORING, section)
    yield from (rightly(claim, section) for claim in (Claim.PREDICTS, Claim.BEATS_BASELINE))


@study([Trait.FOLDS], [Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE, Claim.WRONG_ON_AVERAGE], cohorts=50, quick=2)
def equal_models_at_landmarks(design, seed):
    """In a small cohort, both models see x1 with a slight error of their own. Then one's risks are halved."""
    cohort, rng = design.cohort(200, seed), np.random.default_rng([seed, 4])
    one, other = (cohort.assign(x1=cohort["x1"] + 0.3 * rng.standard_normal(len(cohort))) for _ in range(2))
    table = landmark_table(design, with_visits(cohort, seed), one, other)
    section = at_landmarks(design, table)
    for claim in (Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE, Claim.WRONG_ON_AVERAGE):
        yield falsely(claim, section)
    if Trait.FOLDS not in design:
        halved = table.assign(**{each.network_column: table[each.network_column] / 2 for each in WINDOWS})
        yield rightly(Claim.WRONG_ON_AVERAGE, at_landmarks(design, halved))


@study(PHENOTYPE_TRAITS - {Trait.FOLDS}, cohorts=200, quick=3)
def true_phenotypes(design, seed):
    """The phenotypes are thirds of the true risk within two years of each visit, whose mean is known in each."""
    rows = with_visits(design.cohort(1000, seed), seed)
    if Trait.TIES in design:  # the true risks are those from whole years
        rows = rows.assign(day=rows.groupby("id").cumcount() * 1.0).query("day < time").reset_index(drop=True)
    rate, shape, _ = design._hazards(rows, 1.0)
    risk = -np.expm1(-rate * (((rows["day"] + 2) / SCALE) ** shape - (rows["day"] / SCALE) ** shape))
    labels = Labels(classes={"event": ["0", "1"]})
    table = observed(replace(as_cohort(rows), horizon=2.0), labels)
    table = table.assign(id=rows["id"], risk=risk, cluster=pd.qcut(risk, 3, labels=False) + 1)
    for row in phenotype_table(PhenotypePredictions(table, labels), settings()).iloc[[0, -1]].itertuples():
        name = f"observed risk of phenotype {row.phenotype}"
        yield covers(name, row.observed_risk_lower, row.observed_risk_upper, row.predicted_risk)
        yield error(name, row.observed_risk, row.predicted_risk, tolerance=0.01)


def fitted(design, seed, size, effect, *keys):
    rows = with_visits(design.cohort(size, seed, effect), seed)
    split = ("split=kfold", "split.folds=3") if Trait.FOLDS in design else ()
    return trained(*visits(rows, *FOLLOW_UP), *split, "trainer.batch_size=64", "evaluation.resamples=60", *keys)


@study([Trait.FOLDS], ON_NOISE, cohorts=12, slow=1)
def recurrent_network_on_noise(design, seed):
    results = fitted(design, seed, 200, 0, *RECURRENT)
    yield from (falsely(claim, results) for claim in ON_NOISE)
    if Trait.FOLDS not in design:
        yield error("mean AUC on the validation patients", results.metrics["val"]["mean_auc"], 0.5, tolerance=0.01)


@study([Trait.FOLDS], [*ON_NOISE, Claim.PHENOTYPES_DIFFER], cohorts=12, slow=1)
def actpc_on_noise(design, seed):
    results = fitted(design, seed, 200, 0, *ACTPC)
    yield from (falsely(claim, results) for claim in (*ON_NOISE, Claim.PHENOTYPES_DIFFER))
    yield falsely("several clusters", not results.predictor.model.is_one_group)


@study(cohorts=6, slow=1)
def models_of_visits_with_effects(design, seed):
    yield rightly(
        f"the recurrent network {Claim.PREDICTS}", Claim.PREDICTS in fitted(design, seed, 600, 1, *RECURRENT).claims
    )
    phenotypes = fitted(design, seed, 600, 1, *ACTPC)
    yield from (rightly(claim, phenotypes) for claim in (Claim.PREDICTS, Claim.PHENOTYPES_DIFFER))
