"""Table 1's medians, the scores of an existing score and of a subgroup, and the correction for optimism."""

from functools import cache

import numpy as np

from survcli.analyses.refits import bootstrap_refits
from survcli.analyses.subgroups import subset_scores
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.compare import compare_predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from tests.support import scores_of
from tests.truth.cohorts import EVERY_TRAIT, INTERVALS, SCALE, TIMES, Trait
from tests.truth.regression import cohort_of, config_of, fitted
from tests.truth.scores import EVERYONE, PATIENTS, SETTINGS
from tests.truth.suite import covers, error, study

FROM_ZERO = (EVERY_TRAIT | INTERVALS) - {Trait.ENTRY, Trait.FOLDS, Trait.DEPENDENT_CENSORING}
NUISANCE = [f"z{number}" for number in range(8)]


@cache
def potential_follow_up(design):
    """Return the median time for which patients would be followed if none had an event."""
    rows = design.observed(design.patients(EVERYONE, 0).assign(time=np.inf, event=1), 0)
    return (rows["time"] - rows.get("entry", 0)).median()


@study(INTERVALS | {Trait.WEIGHTS, Trait.ENTRY, Trait.STRATA}, cohorts=100, quick=2, slow=10)
def medians_of_table_one(design, seed):
    """A median that is given as a gap counts by its middle."""
    rows = design.cohort(1000, seed, effect=0)
    table = describe(cohort_of(rows), {"all": np.arange(len(rows))}).set_index("characteristic")["all"]
    follow_up, survival = (table.filter(like=f"median {name}").item() for name in ("follow-up", "survival"))
    yield error("the median follow-up, as a ratio", float(follow_up) / potential_follow_up(design), 1, 0.03)
    if Trait.STRATA not in design and survival != "not reached":
        middle = np.mean([float(word) for word in survival.split() if word[0].isdigit()])
        yield error("the median survival, as a ratio", middle / (SCALE * np.log(2)), 1, 0.03)


def scored(design, cohort):
    return SurvivalPredictions(design.predictions(cohort, design.probabilities(cohort)))


@cache
def uncensored(design):
    """Return the true probabilities' scores, those of x1 alone, and those within the half that has a higher x2."""
    patients = design.lifetimes(design.patients(EVERYONE, 0), 0)
    everyone = scored(design, patients)
    each = everyone, everyone.ranked_by(patients["x1"].to_numpy()), everyone[(patients["x2"] > 0).to_numpy()]
    return [scores_of(own.rows, TIMES) for own in each]


@study(FROM_ZERO, cohorts=200, slow=4)
def an_existing_score_and_a_subgroup(design, seed):
    cohort, settings = design.cohort(PATIENTS, seed), SETTINGS.replace(seed=seed)
    own, (of_model, of_score, of_half) = scored(design, cohort), uncensored(design)
    found = compare_predictions([own, own.ranked_by(cohort["x1"].to_numpy())], ["auc"], settings, reference=1)
    theirs, gain = found.scores["auc"][1][-1], found.differences["auc"][0][-1]
    yield covers("the score's AUC", theirs.lower, theirs.upper, of_score["auc"][-1])
    yield error("the score's AUC", theirs.value, of_score["auc"][-1], 0.005)
    yield covers("the gain in AUC", gain.lower, gain.upper, of_model["auc"][-1] - of_score["auc"][-1])
    half = subset_scores(own[(cohort["x2"] > 0).to_numpy()], TIMES[-1:], [], settings)
    for name, truth in (("auc", of_half["auc"][-1]), ("observed_expected", 1), ("calibration_slope", 1)):
        yield covers(f"a subgroup's {name}", half[f"{name}_lower"], half[f"{name}_upper"], truth)


def with_nuisance(design, size, seed):
    rows = design.cohort(size, seed)
    rows[NUISANCE] = np.random.default_rng([seed, 3]).standard_normal((len(rows), len(NUISANCE)))
    return rows


@study(FROM_ZERO - {Trait.CROSSING}, cohorts=40, slow=4)
def scores_corrected_for_optimism(design, seed):
    """The truth is how the regression scores on many fresh patients."""
    cohort, fresh = cohort_of(with_nuisance(design, 200, seed)), with_nuisance(design, 5000, seed + 10**9)
    model, settings = fitted(cohort), SETTINGS.replace(seed=seed, refits=30)
    table = bootstrap_refits(model, cohort, TIMES, config_of("model=linear", "loss=cox").recipe, settings)
    prediction = model.predict(cohort_of(fresh))
    rows = design.predictions(fresh, prediction.incidence(TIMES)[0]).assign(risk=prediction.risk)
    truth, table = scores_of(rows, TIMES), table.tables["optimism_corrected"].set_index("metric")
    last = {"c_index": table.iloc[0], "auc": table.filter(like="AUC", axis=0).iloc[-1]}
    for name, row in (last | {"brier": table.filter(regex="^Brier", axis=0).iloc[-1]}).items():
        yield error(f"the corrected {name}", row["corrected"], np.ravel(truth[name])[-1], 0.01)
