"""McLernon et al. (2023): a Cox model from the Rotterdam cohort, validated at five years on GBSG's."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.section import Results, Section
from survcli.findings import headline
from survcli.models.base import SurvivalModel

DEVELOPMENT, VALIDATION = "rotterdam_5y.csv", "gbsg_5y.csv"
WHERE_FROM = "them; docs/papers.md says how to make them in R"
HORIZON, THRESHOLDS, NODE_KNOTS = 5, [0.23, 0.4, 0.5, 0.6], [0, 1, 9]
KEYS = {
    "data": "table",
    "data.time": "time",
    "data.event": "event",
    "data.time_unit": "years",
    "model": "linear",
    "loss": "cox",
    "split": "none",
    "evaluation.times": f"[{HORIZON}]",
    "evaluation.thresholds": str(THRESHOLDS),
}
MODEL = f"size + rcs(nodes, knots={NODE_KNOTS}) + grade"
FORMULAS = {
    "linear": "age + size + grade + nodes",
    "spline": "rcs(age, knots=[35, 48, 61, 77]) + size + grade + nodes",
    "interaction": "age + size * nodes + grade",
}
# These are from R's survival package, 3.8, in the order of the table's rows.
IN_R = {
    "coefficient of size 20-50": 0.3418422895651,
    "coefficient of size >50": 0.5735549074099,
    "coefficient of ns(nodes) 1": 1.715472671642,
    "coefficient of ns(nodes) 2": 0.8850262803668,
    "coefficient of grade": 0.3617100718161,
    "log partial likelihood": -9596.922441223707,
    "Harrell's C": 0.6524007561437,
    "observed / expected": 1.017390182421,
    "calibration slope": 1.056203953268,
    "its standard error": 0.1226128278955,
    "ICI": 0.03012883562206,
    "E50": 0.02619961950306,
    "E90": 0.07459371943722,
    "net benefit at 0.23": 0.3615001684493,
    "net benefit at 0.4": 0.1885776997555,
    "net benefit at 0.5": 0.1317404733654,
    "net benefit at 0.6": 0.06515027419689,
    "net benefit of treating all at 0.23": 0.3615001684493,
    "net benefit of treating all at 0.4": 0.1805918828433,
    "net benefit of treating all at 0.5": 0.01671025941199,
    "net benefit of treating all at 0.6": -0.229112175735,
    "log partial likelihood, linear formula": -9626.94764973242,
    "log partial likelihood, spline formula": -9617.01053183483,
    "log partial likelihood, interaction formula": -9621.027039611892,
}


def log_likelihood(model: SurvivalModel, cohort: Cohort) -> float:
    return -float(model.predict(cohort).costs(cohort.outcome).sum())


def beside_the_paper(
    model: SurvivalModel, development: Cohort, validated: Results, formulas: dict[str, float]
) -> Results:
    """Add to the external validation a table of its figures beside R's. `formulas` has each one's log likelihood."""
    scores, benefit, time = validated.metrics["test"], validated.tables["net_benefit"], str(HORIZON)
    found: dict[str, Any] = {
        "coef": _coefficients(model, development),
        "loglik": log_likelihood(model, development),
        "c_index": scores["c_index"],
        "observed_expected": scores["observed_expected"].get(time, np.nan),
        "calibration_slope": scores["calibration_slope"],
        "calibration_slope_se": scores["calibration_slope_se"],
        "smooth_calibration": {name: scores[name].get(time, np.nan) for name in ("ici", "e50", "e90")},
        "net_benefit": {name: benefit[name].tolist() for name in ("model", "treat_all")},
    }
    ours = _flattened(found, formulas)
    table = pd.DataFrame({"metric": list(IN_R), "survcli": ours, "R": list(IN_R.values())})
    table["difference"] = table["survcli"] - table["R"]
    found["net_benefit"]["thresholds"] = THRESHOLDS
    section = Section(
        [headline(_result(len(table), table["difference"].abs().max(skipna=False)))],
        methods=[model.description],
        metrics={
            "mclernon": {"formula": MODEL, "horizon": HORIZON} | found,
            "formulas": {name: {"formula": FORMULAS[name], "loglik": value} for name, value in formulas.items()},
        },
        tables={"mclernon": table},
    )
    return validated.preceded_by(section)


def _flattened(*parts: Any) -> list[float]:
    """Return the numbers of nested dictionaries and lists, in order."""
    numbers = []
    for part in parts:
        if isinstance(part, dict | list):
            numbers += _flattened(*(part.values() if isinstance(part, dict) else part))
        else:
            numbers.append(part)
    return numbers


def _coefficients(model: SurvivalModel, cohort: Cohort) -> dict[str, float]:
    """Return the coefficients as R has them. Its spline of the nodes is the same curve as ours, in another basis."""
    sizes = ["<=20", "20-50", ">50", "<=20", "<=20", "<=20"]
    changes = {"size": pd.Categorical(sizes), "nodes": [0.0, 0, 0, *NODE_KNOTS[1:], 0], "grade": [2.0, 2, 2, 2, 2, 3]}
    risk = model.predict(replace(cohort[np.zeros(len(sizes), int)], covariates=pd.DataFrame(changes))).risk
    middle, large, *nodes, grade = risk[1:] - risk[0]
    first, second = np.linalg.solve(_natural_basis()[1:], nodes)
    spline = "splines::ns(nodes, knots = 1, Boundary.knots = c(0, 9))"
    return {"size20-50": middle, "size>50": large, f"{spline}1": first, f"{spline}2": second, "grade": grade}


def _natural_basis() -> Floats:
    """Return the two columns of R's `ns` at the knots: cubic B-splines, combined so as to be straight at both ends."""
    from scipy.interpolate import BSpline

    low, middle, high = NODE_KNOTS
    splines = BSpline([low] * 4 + [middle] + [high] * 4, np.eye(5)[:, 1:], 3)
    straight = np.linalg.qr(splines([low, high], nu=2).T, mode="complete")[0][:, 2:]
    return splines(NODE_KNOTS) @ straight


def _result(figures: int, largest: float) -> str:
    return (
        "McLernon et al.'s Cox model was developed on the Rotterdam cohort and validated on GBSG's. "
        f"Its {figures} figures differ from R's by at most {largest:.1g}."
    )
