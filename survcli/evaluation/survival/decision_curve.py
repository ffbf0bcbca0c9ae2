"""This is the decision curve: the net benefit of treating the patients whose predicted risk is above a threshold."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import event_probabilities, outcome_of, time_key, units_of
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.narrative import validation as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, round_times
from survcli.findings import note
from survcli.stats.bootstrap import wald
from survcli.stats.horizons import Horizons
from survcli.stats.net_benefit import NetBenefit, WeightedNetBenefit

CURVE_POINTS = 50
HIGHEST_THRESHOLD = 0.95
MOST_PANELS = 5

Benefit = NetBenefit | WeightedNetBenefit


def decision_curves(predictions: pd.DataFrame, times: Floats, settings: Evaluation) -> Section:
    """Tabulate the net benefit at every horizon. The figure has the horizons that the user chose, or else the last."""
    outcome, units, tables, curves = outcome_of(predictions), units_of(predictions), [], []
    drawn = times[-MOST_PANELS:] if settings.times else times[-1:]
    is_weighted = outcome.censoring_risk is not None
    benefits: Iterable[Benefit] = (NetBenefit(outcome, time, units) for time in times)
    if is_weighted:
        benefits = (WeightedNetBenefit(status, units) for status in Horizons(outcome, times).statuses())
    for time, risk, benefit in zip(times, event_probabilities(predictions, times).T, benefits, strict=True):
        top = _highest_threshold(risk)
        table = _net_benefits(benefit, risk, settings.thresholds or round_times(0, top)[1:].tolist(), time)
        tables.append(table if settings.thresholds else table.dropna())
        if time in drawn:
            grid = np.linspace(0, max([top, *settings.thresholds]), CURVE_POINTS + 1)
            curves.append(_net_benefits(benefit, risk, grid.tolist(), time))
    table = pd.concat(tables, ignore_index=True)
    return Section(
        findings=[note(narrative.too_few_treated(FEWEST_SHOWN) if table["model"].isna().any() else "")],
        scoring_methods=[narrative.net_benefit_methods(outcome.competing is not None, is_weighted)],
        tables={"net_benefit": table},
        figures={"net_benefit": pd.concat(curves, ignore_index=True)},
    )


def _highest_threshold(risk: Floats) -> float:
    """Return a whole percentage that all but the highest few of the risks are below."""
    highest = np.quantile(risk, np.clip(1 - FEWEST_SHOWN / len(risk), 0.5, 0.99))
    return float(np.clip(np.ceil(highest * 100) / 100, 0.01, HIGHEST_THRESHOLD))


def _net_benefits(benefit: Benefit, risk: Floats, thresholds: Sequence[float], time: float) -> pd.DataFrame:
    """Return a row for each threshold. The model's is blank where it would treat only a few patients."""
    levels = np.unique(thresholds)
    model = [benefit(risk > level, level) for level in levels]
    shown = np.array([not 0 < (risk > level).sum() < FEWEST_SHOWN for level in levels])
    columns = wald(*np.where(shown, np.transpose(model), np.nan)).columns("model")
    columns |= wald(*benefit.of_treating_all(levels)).columns("treat_all")
    return pd.DataFrame({"time": time_key(time), "threshold": levels, **columns})
