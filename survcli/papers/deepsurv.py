"""The experiments of Katzman et al. (2018).

The paper is "DeepSurv: personalized treatment recommender system using a Cox proportional hazards deep neural network".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from survcli.analyses.treatments import GROUPS, NOT_CAUSAL, evaluate_policy
from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.console import say
from survcli.data.encoder import CovariateEncoder
from survcli.data.examples import Published
from survcli.errors import listing
from survcli.evaluation.adjustment import adjust
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.compare import compare, harrell_of
from survcli.evaluation.groups import survival_by_group
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import SurvivalPredictor, under_every_arm
from survcli.evaluation.section import Results
from survcli.findings import headline, note
from survcli.models.base import SurvivalModel
from survcli.models.linear import Linear
from survcli.outcomes import Unknown
from survcli.selection.random_search import Search
from survcli.selection.study import Study

# These are the test concordances of PUBLISHED_MODELS. They are second-hand: we have not read them in the paper.
PUBLISHED = {
    "support": (0.583, 0.619, 0.619),
    "metabric": (0.632, 0.655, 0.620),
    "gbsg": (0.659, 0.676, 0.648),
    "whas": (0.816, 0.867, 0.893),
    "sim_linear": (0.779, 0.778, 0.758),
    "sim_gaussian": (0.487, 0.652, 0.627),
    "sim_treatment": (0.517, 0.575, 0.550),
}
PUBLISHED_MODELS = ("Cox", "DeepSurv", "forest")
FOREST = {"n_estimators": 100, "min_samples_leaf": 15}
SURFACE_POINTS = 4000


@dataclass(frozen=True)
class DataSet:
    """One of the paper's data sets, with a study for each of the two neural models."""

    source: Published
    ensemble: Study
    deepsurv: Study
    search: Search


def reproduce(experiments: dict[str, DataSet]) -> Results:
    """Fit every model on each data set's published split, and tabulate its test scores beside the paper's."""
    notes, scores, recommenders, surfaces = [], [], [], []
    for name, experiment in experiments.items():
        say(f"\n{name}")
        study = experiment.ensemble
        partition, test = study.partition, study.partition.test
        assert test is not None
        models: dict[str, SurvivalModel] = {
            "Cox": Linear().fit(partition.learning_set, None, study.recipe),
            "DeepSurv": experiment.search.fit_part(partition, experiment.deepsurv),
            "ensemble": cast(SurvivalModel, study.estimator.fit(partition.train, partition.val, study.recipe)),
        }
        risks = {label: model.predict(test).risk for label, model in models.items()}
        risks["forest"] = forest_risk(models["Cox"].inputs.encoder, partition.learning_set, test, study.recipe.seed)
        arrays = experiment.source.arrays()
        if "hr" in arrays["test"]:
            risks["true risk"] = _true_risk(arrays["test"], experiment.source)

        published = dict(zip(PUBLISHED_MODELS, PUBLISHED.get(name, ()), strict=False))
        scored = _concordances(name, test, risks, study)
        scores.append(scored.assign(published=scored["model"].map(published)))
        new = ~np.isin(test.row_digests(), partition.learning_set.row_digests())
        if new.mean() < 0.9:
            notes.append(note(_repeated_test_rows(name, test.event, new)))
            unseen = {label: risk[new] for label, risk in risks.items()}
            scores.append(_concordances(f"{name} without repeats", test[new], unseen, study))
        if test.treatment:
            recommenders += [_recommender(name, label, model, test, study) for label, model in models.items()]
        if "viz" in arrays:
            surfaces.append(_surfaces(name, arrays["viz"], experiment.source, models))

    table, search = pd.concat(scores, ignore_index=True), next(iter(experiments.values())).search
    tables = {"deepsurv_concordance": table}
    if recommenders:
        tables["deepsurv_recommender"] = pd.DataFrame(row for row, _ in recommenders)
        tables["deepsurv_policy"] = pd.concat((policy for _, policy in recommenders), ignore_index=True)
        notes.append(note(NOT_CAUSAL))
    fair = _without_repeats(table)
    means = fair[fair["model"] != "true risk"].groupby("model", sort=False)["c_index"].mean()
    return Results(
        findings=[headline(_result(fair["data"].unique(), means)), *notes],
        methods=[_methods(search.trials, search.folds)],
        metrics={name: rows.set_index("model")["c_index"].to_dict() for name, rows in table.groupby("data")},
        tables=tables,
        figures={"surfaces": pd.concat(surfaces)} if surfaces else {},
    )


def forest_risk(encoder: CovariateEncoder, learning: Cohort, test: Cohort, seed: int) -> Floats:
    """Return the test patients' risks from a random survival forest that is fitted on Le."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    encode = encoder.transform
    forest = RandomSurvivalForest(**FOREST, low_memory=True, n_jobs=-1, random_state=seed % 2**32)
    forest.fit(encode(learning.covariates), Surv.from_arrays(learning.event, learning.time))
    return forest.set_params(n_jobs=1).predict(encode(test.covariates))  # threads would sum in any order


def _true_risk(part: dict[str, np.ndarray], source: Published) -> Floats:
    """Return the simulated log hazard. The file stores a treatment's effect for controls too, who do not get it."""
    risk = part["hr"].ravel().astype(float)
    return risk * part["x"][:, -1] if source.file.startswith("treatment/") else risk


def _concordances(name: str, test: Cohort, risks: dict[str, Floats], study: Study) -> pd.DataFrame:
    found = compare([harrell_of(test.outcome, risk) for risk in risks.values()], test.ids, None, study.evaluation)
    columns = found.scores["c_index"].columns("c_index")
    return pd.DataFrame({"data": name, "model": list(risks), "n": len(test), **columns})


def _recommender(name: str, label: str, model: SurvivalModel, test: Cohort, study: Study) -> tuple[dict, pd.DataFrame]:
    """Return the model's row of the paper's recommender table, and the evaluation of its treatment policy."""
    rows = SurvivalPredictor.fit(model, study.partition.train, study.times, study.evaluation).rows(test, "test")
    rows = rows.assign(**CensoringModel.fit(test, study.times).columns(test.covariates))
    adjusted = rows.join(adjust(SurvivalPredictions(rows), test, test.treatment))
    found = evaluate_policy(SurvivalPredictions(adjusted), "test", study.evaluation)
    groups = pd.Categorical.from_codes(1 * (rows["treatment"] != rows["recommended"]), GROUPS)
    table, _, log_rank = survival_by_group(test.outcome, groups)  # without weights, as in the paper
    medians = table.set_index("group")["median_survival"]
    summary, names = found.metrics["treatment"], {"data": name, "model": label}
    row = names | medians.add_prefix("median ").to_dict() | {"p": log_rank["p"]}
    policy = found.tables["policy"]
    policy = pd.DataFrame(names | {"up_to": f"{summary['tau']:g}"}, index=policy.index).join(policy)
    return row | {"personalising_gains": "yes" if summary["personalising_gains"] else "no"}, policy


def _surfaces(
    name: str, part: dict[str, np.ndarray], source: Published, models: dict[str, SurvivalModel]
) -> pd.DataFrame:
    """Return centred log hazards, or with a treatment each patient's log hazard ratio between the arms."""
    covariates = source.covariates(part["x"][:SURFACE_POINTS])
    points = Cohort(covariates.index, covariates, Unknown.in_order(len(covariates)))
    risks = {"true": part["hr"].ravel()[:SURFACE_POINTS].astype(float)}
    for label, model in models.items():
        if source.treatment:
            arms = under_every_arm(model, points, np.empty(0))
            risks[label] = (arms["risk_1"] - arms["risk_0"]).to_numpy()
        else:
            risks[label] = model.predict(points).risk
    if not source.treatment:
        risks = {label: risk - risk.mean() for label, risk in risks.items()}
    return pd.concat(covariates[["x0", "x1"]].assign(data=name, model=label, risk=risks[label]) for label in risks)


def _without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the scores of each set whose test rows repeat training rows, keeping its scores without the repeats."""
    leaky = [name.removesuffix(" without repeats") for name in table["data"] if name.endswith(" without repeats")]
    return table[~table["data"].isin(leaky)]


def _result(data_sets: Iterable[str], means: pd.Series) -> str:
    return (
        f"Over {listing(data_sets)}, the mean test concordance is "
        f"{listing(f'{mean:.3f} for {model}' for model, mean in means.items())}; differences on one set are mostly "
        "within its interval."
    )


def _methods(trials: int, folds: int) -> str:
    return (
        "All models were fitted on each set's published training and validation patients, and scored once on its "
        f"test patients. The forest is scikit-survival's, with {FOREST['n_estimators']} trees and at least "
        f"{FOREST['min_samples_leaf']} patients in a leaf. DeepSurv is the best of {trials} random settings by "
        f"{folds}-fold cross-validation, averaged over its folds. Intervals come from resampling test patients."
    )


def _repeated_test_rows(data: str, event: Flags, is_new: Flags) -> str:
    return (
        f"{data}: {(~is_new).sum()} of its {len(event)} test rows repeat training rows. The rest are no random "
        f"sample: {event[is_new].mean():.0%} of them are events, against {event.mean():.0%} of all."
    )
