"""Smoothed scaled Schoenfeld residuals show how each log hazard ratio changes with time, as `plot.cox.zph` does."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.drawing import BLUE, GREY, RED, p_value_text, panel_grid, shortened
from survcli.arrays import Floats
from survcli.cohort import Cohort, Sample
from survcli.data.transformations import spline_basis
from survcli.evaluation.section import Section
from survcli.losses.cox import as_cox
from survcli.models.linear import LinearModel
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Z_95
from survcli.stats.cox import scaled_schoenfeld_residuals, share_of_follow_up
from survcli.time_units import TimeScale

MAX_PANELS = 12
FEWEST_EVENTS = 20
KNOTS = [0.05, 0.35, 0.65, 0.95]  # quantiles of the events' times
GRID = np.linspace(0.02, 0.98, 49)


def schoenfeld_curves(model: LinearModel, learning: Cohort, tests: pd.DataFrame | None) -> Section:
    """Return a curve for each term that the `tests` of proportional hazards doubt most."""
    outcome = replace(learning.stratified_by(model.inputs.strata), competing=None)
    if tests is None or not model.estimable.any() or outcome.event.sum() < FEWEST_EVENTS:
        return Section()
    names, x = model.hazard_terms(model.encode(learning))
    cox = as_cox(model.loss.of_interest)
    scales = np.array([column.scale for column in model.design.columns])[model.estimable]
    groups, terms = pd.factorize(np.array(names))
    is_spline = np.bincount(groups) > 1

    # As in R, a spline is one term: its part of the linear predictor, whose coefficient is 1.
    coef = Solver(cox).fit(Sample(x, outcome)).coef
    merged = np.zeros((len(names), len(terms)))
    merged[np.arange(len(names)), groups] = np.where(is_spline[groups], coef, 1)
    units = np.where(is_spline, 1, np.bincount(groups, scales))
    constant = np.where(is_spline, 1, np.bincount(groups, coef))
    residuals = scaled_schoenfeld_residuals(x @ merged, constant, outcome, cox.efron) / units

    times = np.unique(np.quantile(outcome.time[outcome.event], GRID, method="lower"))
    events, grid = (share_of_follow_up(outcome, each) for each in (outcome.time[outcome.event], times))
    if len(times) < 2:
        return Section()
    smooth, error = _smoothed(events, residuals, outcome.weights[outcome.event], grid)
    p = tests["p"].to_numpy()[: len(terms)]
    curves = [
        pd.DataFrame({"term": terms[i], "time": times, "coef": smooth[:, i]}).assign(
            lower=smooth[:, i] - Z_95 * error[:, i],
            upper=smooth[:, i] + Z_95 * error[:, i],
            constant=constant[i] / units[i],
            is_spline=is_spline[i],
            p=p[i],
        )
        for i in np.sort(np.argsort(p, kind="stable")[:MAX_PANELS])
    ]
    return Section(figures={"schoenfeld": pd.concat(curves, ignore_index=True)})


def _smoothed(places: Floats, values: Floats, weights: Floats, grid: Floats) -> tuple[Floats, Floats]:
    """Fit a spline to each column of `values` by least squares. Return the fits on the grid, with robust errors."""
    knots = np.unique(np.quantile(places, KNOTS)).tolist()

    def basis(at: Floats) -> Floats:
        return np.column_stack([np.ones(len(at)), at, *(spline_basis(at, knots, i) for i in range(len(knots) - 2))])

    root = np.sqrt(weights)
    to_coefficients = np.linalg.pinv(basis(places) * root[:, None]) * root
    left_over = values - basis(places) @ (to_coefficients @ values)
    influence = basis(grid) @ to_coefficients
    return influence @ values, np.sqrt(influence**2 @ left_over**2)


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    scale = TimeScale.of(time_unit, points["time"].max())
    terms = list(points.assign(time=points["time"] / scale.size).groupby("term", sort=False))
    figure, panels = panel_grid(len(terms), shared=False)
    for panel, (term, curve) in zip(panels, terms, strict=True):
        p = curve["p"].iloc[0]
        panel.axhline(0, color=GREY, linewidth=0.6)
        panel.axhline(curve["constant"].iloc[0], color=RED, linewidth=0.9, linestyle="--")
        panel.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.15, lw=0)
        panel.plot(curve["time"], curve["coef"], color=BLUE)
        panel.locator_params(nbins=4)
        kind = "spline; " if curve["is_spline"].iloc[0] else ""
        panel.set_title(f"{shortened(str(term), 20)}\n{kind}{p_value_text(p)}")
    figure.supxlabel(scale.label(), fontsize="medium")
    figure.supylabel("Log hazard ratio", fontsize="medium")
    return figure
