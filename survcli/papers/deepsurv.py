"""The experiments of Katzman et al. (2018).

The paper is "DeepSurv: personalized treatment recommender system using a Cox proportional hazards deep neural network".
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from survcli.analyses.treatments import GROUPS, NOT_CAUSAL, evaluate_policy
from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.examples import Published
from survcli.data.prepared import Partition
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
SURFACE_POINTS = 4000


def details(model: SurvivalModel, part: Partition, study: Study, source: Published) -> dict[str, Any]:
    """Return what each fit of the paper's plan stores beside a benchmark's scores, as rows of the paper's tables."""
    test, arrays = part.test, source.arrays()
    assert test is not None
    risk, found = model.predict(test).risk, dict[str, Any]()
    found["concordance"] = _concordance(test, risk, study)
    if "hr" in arrays["test"]:
        found["true risk"] = _concordance(test, _true_risk(arrays["test"], source), study)
    new = ~np.isin(test.row_digests(), part.learning_set.row_digests())
    if new.mean() < 0.9:
        found["without repeats"] = _concordance(test[new], risk[new], study)
        found["about repeats"] = _repeated_test_rows(test.event, new)
    if test.treatment:
        found["recommender"], found["policy"] = _recommender(model, test, study)
    if "viz" in arrays:
        found["surface"] = _surface(arrays["viz"], source, model)
    return found


def beside_the_paper(fits: list[dict[str, Any]], search: Search) -> Results:
    """Tabulate each model's test scores on each data set's published split, beside the paper's."""
    notes, scores, recommenders, policies, surfaces = [], [], [], [], []
    for name, group in groupby(fits, itemgetter("cohort")):
        models = {fit["method"]: fit for fit in group}
        first, published = next(iter(models.values())), dict(zip(PUBLISHED_MODELS, PUBLISHED[name], strict=True))
        named = {label: {"data": name, "model": label} for label in models}
        scores += [named[m] | fit["concordance"] | {"published": published.get(m)} for m, fit in models.items()]
        if "true risk" in first:
            scores.append({"data": name, "model": "true risk"} | first["true risk"])
        if "without repeats" in first:
            notes.append(note(f"{name}: {first['about repeats']}"))
            scores += [
                {"data": f"{name} without repeats", "model": m} | f["without repeats"] for m, f in models.items()
            ]
        if "recommender" in first:
            recommenders += [named[label] | fit["recommender"] for label, fit in models.items()]
            policies += [named[label] | row for label, fit in models.items() for row in fit["policy"]]
        if "surface" in first:
            points = pd.DataFrame(first["surface"])[["x0", "x1"]]
            risks = {"true": first["surface"]["true"]} | {m: fit["surface"]["risk"] for m, fit in models.items()}
            surfaces += [points.assign(data=name, model=label, risk=risk) for label, risk in risks.items()]

    table = pd.DataFrame(scores)
    tables = {"deepsurv_concordance": table}
    if recommenders:
        tables |= {"deepsurv_recommender": pd.DataFrame(recommenders), "deepsurv_policy": pd.DataFrame(policies)}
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


def _true_risk(part: dict[str, np.ndarray], source: Published) -> Floats:
    """Return the simulated log hazard. The file stores a treatment's effect for controls too, who do not get it."""
    risk = part["hr"].ravel().astype(float)
    return risk * part["x"][:, -1] if source.file.startswith("treatment/") else risk


def _concordance(test: Cohort, risk: Floats, study: Study) -> dict[str, float]:
    found = compare([harrell_of(test.outcome, risk)], test.ids, None, study.evaluation).scores["c_index"]
    return {"n": len(test)} | {name: values[0] for name, values in found.columns("c_index").items()}


def _recommender(model: SurvivalModel, test: Cohort, study: Study) -> tuple[dict, list[dict]]:
    """Return the model's row of the paper's recommender table, and the evaluation of its treatment policy."""
    rows = SurvivalPredictor.fit(model, study.partition.train, study.times, study.evaluation).rows(test, "test")
    rows = rows.assign(**CensoringModel.fit(test, study.times).columns(test.covariates))
    adjusted = rows.join(adjust(SurvivalPredictions(rows), test, test.treatment))
    found = evaluate_policy(SurvivalPredictions(adjusted), "test", study.evaluation)
    groups = pd.Categorical.from_codes(1 * (rows["treatment"] != rows["recommended"]), GROUPS)
    table, _, log_rank = survival_by_group(test.outcome, groups)  # without weights, as in the paper
    medians = table.set_index("group")["median_survival"]
    summary = found.metrics["treatment"]
    row = medians.add_prefix("median ").to_dict() | {"p": log_rank["p"]}
    policy = [{"up_to": f"{summary['tau']:g}"} | each for each in found.tables["policy"].to_dict("records")]
    return row | {"personalising_gains": "yes" if summary["personalising_gains"] else "no"}, policy


def _surface(part: dict[str, np.ndarray], source: Published, model: SurvivalModel) -> dict[str, np.ndarray]:
    """Return centred log hazards, or with a treatment each patient's log hazard ratio between the arms."""
    covariates = source.covariates(part["x"][:SURFACE_POINTS])
    points = Cohort(covariates.index, covariates, Unknown.in_order(len(covariates)))
    true = part["hr"].ravel()[:SURFACE_POINTS].astype(float)
    if source.treatment:
        arms = under_every_arm(model, points, np.empty(0))
        risk = (arms["risk_1"] - arms["risk_0"]).to_numpy()
    else:
        true, risk = (each - each.mean() for each in (true, model.predict(points).risk))
    return {"x0": covariates["x0"].to_numpy(), "x1": covariates["x1"].to_numpy(), "true": true, "risk": risk}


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
        f"test patients. The forest has its default settings. DeepSurv is the best of {trials} random settings by "
        f"{folds}-fold cross-validation, averaged over its folds. Intervals come from resampling test patients."
    )


def _repeated_test_rows(event: Flags, is_new: Flags) -> str:
    return (
        f"{(~is_new).sum()} of its {len(event)} test rows repeat training rows. The rest are no random "
        f"sample: {event[is_new].mean():.0%} of them are events, against {event.mean():.0%} of all."
    )
