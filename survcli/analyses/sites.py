"""A model can learn where a patient was treated. This measures how well that alone predicts the outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.analyses.base import Analysis, Exhibit, Heading, Scored
from survcli.arrays import Floats, Indices
from survcli.data.table.identifiers import barcode_sites
from survcli.data.table.reported import SITE
from survcli.evaluation.compare import estimates, widened
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, caveat, note
from survcli.outcomes import RIGHT_CENSORED
from survcli.stats.concordance import Concordance
from survcli.stats.risk_sets import RiskSets

PRIOR_EVENTS = 5  # are added to a site's observed and expected events, as a gamma frailty with an sd of 0.45 does
RANDOM_FOLDS = 5
FEWEST_EVENTS = 10
ROWS = ("site alone", "the model", "the model, within sites")
SITE_METHODS = (
    "Site alone was scored by each site's ratio of observed to expected events among other patients, shrunk towards 1."
)


def by_site(given: Scored[SurvivalPredictions]) -> Section:
    """Score site alone on the test patients, having learned the sites' risks from the model's own patients.

    If those are not known, or are from other sites, the risks are learned in random folds of the test patients.
    """
    test, settings = given.scored, given.settings
    if (sites := _sites(test)).nunique() < 2 or test.event_count < FEWEST_EVENTS:
        return Section()
    outcome, units = test.outcome, test.units
    learning = [own.rows for role, own in given.splits.items() if role != "test"]
    if (folds := test.folds) is not None:
        alone = _out_of_fold(test, sites, test.fold_codes)
    elif learning:
        own = SurvivalPredictions(pd.concat(learning, ignore_index=True))
        alone = sites.map(_site_risks(own, _sites(own))).to_numpy(float)
    else:
        alone = np.full(len(test), np.nan)
    is_held_out, paired = bool(np.isnan(alone).all() and (folds is not None or learning)), outcome
    if np.isnan(alone).all():
        drawn = np.random.default_rng(settings.seed).permutation(units.max() + 1)[units] % RANDOM_FOLDS
        alone, paired, folds = _out_of_fold(test, sites, drawn), test.assign(fold=drawn).outcome, pd.Series(drawn)
    same_site = pd.Categorical(outcome.stratum_codes * (len(sites) + 1) + pd.factorize(sites)[0] + 1)
    risk = test.risk
    scores = [
        Concordance(paired, np.nan_to_num(alone)),
        Concordance(outcome, risk),
        Concordance(replace(outcome, strata=same_site), risk),
    ]

    def compute(weights: Floats) -> dict[str, Floats]:
        return {name: each.harrell(weights) for name, each in zip(ROWS, scores, strict=True)}

    found = estimates(compute, units, settings)
    found |= widened({ROWS[0]: found[ROWS[0]]}, compute, folds)  # it is compared with chance
    table = pd.DataFrame([{"predictor": name, **found[name].within(0, 1).cells("c_index")} for name in ROWS])
    first, last = table.iloc[0], table.iloc[-1]
    if np.isnan(first["c_index"]):
        return Section()
    sentence = _site_alone(first, last, sites.nunique(), is_held_out)
    findings = [note(sentence)]
    standing = Standing.of(*(first[["c_index", "c_index_lower", "c_index_upper"]] - 0.5))
    if standing is Standing.BETTER and not is_held_out:
        column = settings.site or "barcode"
        cure = f"To test on sites that the model has not seen, use split=kfold split.group={column}."
        findings = [caveat(sentence, Claim.SITE_PREDICTS), note(cure)]
    summary = {
        "count": sites.nunique(),
        "held_out": is_held_out,
        "c_index": first["c_index"],
        "c_index_ci": [first["c_index_lower"], first["c_index_upper"]],
        "model_within_sites": last["c_index"],
    }
    return Section(findings, scoring_methods=[SITE_METHODS], metrics={"sites": summary}, tables={"sites": table})


def _sites(predictions: SurvivalPredictions) -> pd.Series:
    rows = predictions.rows
    return (rows[SITE] if SITE in rows else barcode_sites(rows["id"])).astype(object)


def _out_of_fold(predictions: SurvivalPredictions, sites: pd.Series, folds: Indices) -> Floats:
    """Return the risk of each row's site in the other folds, which is missing if they lack that site."""
    risks = np.empty(len(predictions))
    for own in (folds == fold for fold in np.unique(folds)):
        risks[own] = sites[own].map(_site_risks(predictions[~own], sites[~own]))
    return risks


def _site_risks(predictions: SurvivalPredictions, sites: pd.Series) -> pd.Series:
    """Return the log of each site's observed over expected events, with Nelson and Aalen's hazard in each stratum."""
    outcome = predictions.assign(fold=0).outcome
    sets, weights = RiskSets(outcome, outcome.event), outcome.weights / outcome.weights.mean()
    expected = sets.while_at_risk(sets.ending(weights, outcome.event) / sets.at_risk(weights))
    counts = pd.DataFrame({"observed": weights * outcome.event, "expected": weights * expected})
    totals = counts.groupby(sites.to_numpy()).sum() + PRIOR_EVENTS
    return np.log(totals["observed"] / totals["expected"]).round(9)


def _site_alone(alone: pd.Series, within: pd.Series, sites: int, is_held_out: bool) -> str:
    """State how well site predicts the outcome, from the rows of the table of sites."""
    score = interval(alone["c_index"], alone["c_index_lower"], alone["c_index_upper"], against=0.5)
    start = f"Site alone ({sites:,} sites) has a concordance of {score}"
    if is_held_out:
        return f"{start} in random folds of these patients, but the model was tested on sites that it had not seen."
    if pd.isna(within["c_index"]):
        return f"{start}."
    return f"{start}, and between patients of the same site the model has {within['c_index']:.3f}."


ANALYSIS = Analysis(
    label="the check of sites",
    run=by_site,
    needs=Scored,
    supports=RIGHT_CENSORED,
    when=lambda given: given.is_test,
    tables={
        "sites": Exhibit(
            "Does site predict the outcome?",
            "Concordance on the test patients, with 95% intervals. Within sites, only patients of the same site are "
            "compared, so recognising a site cannot help the model.",
            Heading.COMPARISON,
        ),
    },
)
