"""A model can learn where a patient was treated. This measures how well that alone predicts the outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.identifiers import barcode_sites
from survcli.data.table.predictions import outcome_of, units_of
from survcli.data.table.reported import SITE
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import folds as narrative
from survcli.evaluation.scoring import estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, caveat, note
from survcli.stats.concordance import Concordance
from survcli.stats.risk_sets import RiskSets

PRIOR_EVENTS = 5  # are added to a site's observed and expected events, as a gamma frailty with an sd of 0.45 does
RANDOM_FOLDS = 5
FEWEST_EVENTS = 10
ROWS = ("site alone", "the model", "the model, within sites")


def by_site(by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
    """Score site alone on the test patients, having learned the sites' risks from the model's own patients.

    If those are not known, or are from other sites, the risks are learned in random folds of the test patients.
    """
    test = by_split.get("test")
    if test is None or (sites := _sites(test)).nunique() < 2 or test["event"].sum() < FEWEST_EVENTS:
        return Section()
    outcome, units = outcome_of(test), units_of(test)
    learning = [rows for role, rows in by_split.items() if role != "test"]
    if (folds := test.get("fold")) is not None:
        alone = _out_of_fold(test, sites, pd.factorize(folds)[0])
    elif learning:
        rows = pd.concat(learning, ignore_index=True)
        alone = sites.map(_site_risks(rows, _sites(rows))).to_numpy(float)
    else:
        alone = np.full(len(test), np.nan)
    is_held_out, paired = bool(np.isnan(alone).all() and ("fold" in test or learning)), outcome
    if np.isnan(alone).all():
        drawn = np.random.default_rng(settings.seed).permutation(units.max() + 1)[units] % RANDOM_FOLDS
        alone, paired, folds = _out_of_fold(test, sites, drawn), outcome_of(test.assign(fold=drawn)), pd.Series(drawn)
    same_site = pd.Categorical(outcome.stratum_codes * (len(sites) + 1) + pd.factorize(sites)[0] + 1)
    risk = test["risk"].to_numpy(float)
    scores = [
        Concordance(paired, np.nan_to_num(alone)),
        Concordance(outcome, risk),
        Concordance(replace(outcome, strata=same_site), risk),
    ]

    def compute(weights: Floats) -> dict[str, Floats]:
        return {name: each.harrell(weights) for name, each in zip(ROWS, scores, strict=True)}

    found = estimates(compute, units, settings)
    found |= cross_validated({ROWS[0]: found[ROWS[0]]}, compute, folds)  # it is compared with chance
    table = pd.DataFrame([{"predictor": name, **found[name].within(0, 1).columns("c_index")} for name in ROWS])
    table = table.astype(dict.fromkeys(table.columns[1:], float))
    first, last = table.iloc[0], table.iloc[-1]
    if np.isnan(first["c_index"]):
        return Section()
    sentence = narrative.site_alone(first, last, sites.nunique(), is_held_out)
    findings = [note(sentence)]
    standing = Standing.of(*(first[["c_index", "c_index_lower", "c_index_upper"]] - 0.5))
    if standing is Standing.BETTER and not is_held_out:
        findings = [caveat(sentence, Claim.SITE_PREDICTS), note(narrative.hold_out_sites(settings.site or "barcode"))]
    summary = {
        "count": sites.nunique(),
        "held_out": is_held_out,
        "c_index": first["c_index"],
        "c_index_ci": [first["c_index_lower"], first["c_index_upper"]],
        "model_within_sites": last["c_index"],
    }
    return Section(
        findings, scoring_methods=[narrative.SITE_METHODS], metrics={"sites": summary}, tables={"sites": table}
    )


def _sites(rows: pd.DataFrame) -> pd.Series:
    return (rows[SITE] if SITE in rows else barcode_sites(rows["id"])).astype(object)


def _out_of_fold(rows: pd.DataFrame, sites: pd.Series, folds: Indices) -> Floats:
    """Return the risk of each row's site in the other folds, which is missing if they lack that site."""
    risks = np.empty(len(rows))
    for own in (folds == fold for fold in np.unique(folds)):
        risks[own] = sites[own].map(_site_risks(rows[~own], sites[~own]))
    return risks


def _site_risks(rows: pd.DataFrame, sites: pd.Series) -> pd.Series:
    """Return the log of each site's observed over expected events, with Nelson and Aalen's hazard in each stratum."""
    outcome = outcome_of(rows.drop(columns="fold", errors="ignore"))
    sets, weights = RiskSets(outcome, outcome.event), outcome.weights / outcome.weights.mean()
    expected = sets.while_at_risk(sets.ending(weights, outcome.event) / sets.at_risk(weights))
    counts = pd.DataFrame({"observed": weights * outcome.event, "expected": weights * expected})
    totals = counts.groupby(sites.to_numpy()).sum() + PRIOR_EVENTS
    return np.log(totals["observed"] / totals["expected"]).round(9)
