"""The decision curve: the net benefit of treating the patients whose predicted risk is above a threshold."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import BLUE, ORANGE, by_horizon, panel_grid
from survcli.arrays import LARGE_COHORT, Floats
from survcli.data.table.predictions import time_key
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation, round_times
from survcli.findings import note
from survcli.outcomes import FROM_TIME_ZERO, OF_A_COHORT
from survcli.process import in_threads
from survcli.stats.bootstrap import wald
from survcli.stats.net_benefit import NetBenefit, WeightedNetBenefit

NET_BENEFIT = (
    "Net benefit is true positives less false positives weighted by the threshold's odds, per patient. The model is "
    "useful at thresholds where it beats both treating all and treating none, which has a net benefit of 0. "
)
CURVE_POINTS = 50
HIGHEST_THRESHOLD = 0.95
MOST_PANELS = 5
TOO_FEW_TREATED = (
    f"The model's net benefit is blank at thresholds where it would treat fewer than {FEWEST_SHOWN} patients."
)
Benefit = NetBenefit | WeightedNetBenefit


def decision_curves(predictions: SurvivalPredictions, settings: Evaluation) -> Section:
    """Tabulate the net benefit at every horizon. The figure has the horizons that the user chose, or else the last."""
    if not len(times := predictions.scored_times):
        return Section()
    outcome, units, tables, curves = predictions.outcome, predictions.units, [], []
    drawn = times[-MOST_PANELS:] if settings.times else times[-1:]
    is_weighted = outcome.censoring_risk is not None
    benefits: Iterable[Benefit] = (NetBenefit(outcome, time, units) for time in times)
    if is_weighted:
        benefits = (WeightedNetBenefit(status, units) for status in predictions.horizons.statuses())
    for time, risk, benefit in zip(times, predictions.probabilities(times).T, benefits, strict=True):
        top = _highest_threshold(risk)
        table = _net_benefits(benefit, risk, settings.thresholds or round_times(0, top)[1:].tolist(), time)
        tables.append(table if settings.thresholds else table.dropna())
        if time in drawn:
            grid = np.linspace(0, max([top, *settings.thresholds]), CURVE_POINTS + 1)
            curves.append(_net_benefits(benefit, risk, grid.tolist(), time))
    table = pd.concat(tables, ignore_index=True)
    return Section(
        findings=[note(TOO_FEW_TREATED if table["model"].isna().any() else "")],
        scoring_methods=[_net_benefit_methods(outcome.competing is not None, is_weighted)],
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

    def at(level: float) -> tuple[float, float]:
        return benefit(risk > level, level)

    model = list(in_threads([partial(at, level) for level in levels], len(risk) >= LARGE_COHORT))
    shown = np.array([not 0 < np.count_nonzero(risk > level) < FEWEST_SHOWN for level in levels])
    columns = wald(*np.where(shown, np.transpose(model), np.nan)).columns("model")
    columns |= wald(*benefit.of_treating_all(levels)).columns("treat_all")
    return pd.DataFrame({"time": time_key(time), "threshold": levels, **columns})


def _net_benefit_methods(has_competing: bool, is_weighted: bool) -> str:
    estimate = "censoring-weighted" if is_weighted else "Aalen-Johansen" if has_competing else "Kaplan-Meier"
    return (
        f"Net benefit uses the {estimate} estimate of risk among the patients whose predicted risk is above each "
        "threshold, with infinitesimal-jackknife intervals."
    )


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, panels = panel_grid(points["time"].nunique(), shared=False)
    for panel, (time, curve) in zip(panels, points.groupby("time", sort=False), strict=True):
        threshold = curve["threshold"]
        panel.plot(threshold, curve["model"], color=BLUE, linewidth=1.5, label="Treat by the model", zorder=3)
        panel.fill_between(threshold, curve["model_lower"], curve["model_upper"], color=BLUE, alpha=0.15, lw=0)
        panel.plot(threshold, curve["treat_all"], color=ORANGE, linewidth=1.2, linestyle="--", label="Treat all")
        panel.axhline(0, color="black", linewidth=0.8, label="Treat none")
        top = 1.05 * curve["model_upper"].iloc[0] if curve["model_upper"].iloc[0] > 0 else 0.01
        bottom = max(-top, min(-0.15 * top, 1.1 * curve["model"].min()))
        panel.set(title=by_horizon(time, time_unit), xlim=(0, threshold.max()), ylim=(bottom, top))
    figure.supylabel("Net benefit", fontsize="medium")
    figure.supxlabel("Threshold: the risk above which to treat", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


ANALYSIS = Analysis(
    label="the decision curve",
    run=lambda given: decision_curves(given.scored, given.settings),
    needs=Scored,
    supports=OF_A_COHORT & FROM_TIME_ZERO,
    tables={
        "net_benefit": Exhibit("Net benefit", NET_BENEFIT + "Intervals are 95%. " + SCORED, Heading.USEFULNESS),
    },
    figures={
        "net_benefit": Exhibit(
            "Decision curve", NET_BENEFIT + "The band is 95%. " + SCORED, Heading.USEFULNESS, draw=draw
        ),
    },
)
