"""The scores within each subgroup of patients."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import BLUE, GREY, WIDTH, by_horizon
from survcli.arrays import Floats
from survcli.data.table.labels import in_order
from survcli.data.table.predictions import time_key
from survcli.data.table.reported import SUBGROUP
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import counted, listing
from survcli.evaluation.calibration import slope_of
from survcli.evaluation.compare import score
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.wording import no_such_column
from survcli.findings import note
from survcli.outcomes import ANY_OUTCOME
from survcli.stats import calibration
from survcli.stats.bootstrap import wald
from survcli.stats.curves import FEW_AT_RISK

MOST_LEVELS = 20
FEWEST_EVENTS = 5  # for the scores of a subgroup, and for the intervals of a fold
BLANK = "missing"
AT_HORIZON = ("auc", "brier", "observed_expected")
BLANK_SCORES = (
    f"A subgroup's score is blank where it has too few patients: a concordance needs {FEWEST_EVENTS} events, a "
    f"calibration slope {calibration.FEWEST_EVENTS}, and a horizon {FEW_AT_RISK} patients at risk."
)


def by_subgroup(given: Scored[SurvivalPredictions]) -> Section:
    """Score each level of each column of subgroups, at the last horizon that the whole table is scored at."""
    predictions, settings = given.scored, given.settings.with_resamples_for(len(given.scored))
    names = [name for name in settings.subgroups if SUBGROUP + name in predictions.rows]
    section, lines = Section([note(no_such_column(name)) for name in settings.subgroups if name not in names]), []
    for name in names:
        labels = predictions.rows[SUBGROUP + name].astype(object).fillna(BLANK)
        sizes = predictions.ids.groupby(labels.to_numpy()).nunique()
        shown = sizes[sizes >= FEWEST_SHOWN].nlargest(MOST_LEVELS).index
        section += Section([note(_levels_left_out(name, len(sizes) - len(shown)))])
        for level in sorted(in_order(shown), key=lambda label: label == BLANK):
            own = predictions[(labels == level).to_numpy()]
            lines.append({"covariate": name, "level": level, "n": own.patient_count, "events": own.event_count})
            if own.event_count >= FEWEST_EVENTS:
                lines[-1] |= subset_scores(own, predictions.scored_times[-1:], ["c_index"], settings)
    if not lines:
        return section
    table = pd.DataFrame(lines).dropna(axis=1, how="all")
    methods = (
        f"Performance was also measured within the levels of {listing(names, 20)}, without adjusting the intervals."
    )
    return section + Section(
        [note(BLANK_SCORES if table.isna().any(axis=None) else "")],
        scoring_methods=[methods],
        tables={"performance_by_subgroup": table},
        figures={"performance_by_subgroup": table} if "c_index" in table else {},
    )


def subset_scores(
    subset: SurvivalPredictions, times: Floats, overall: Sequence[str], settings: Evaluation
) -> dict[str, Any]:
    """Return a table's columns: the `overall` metrics, calibration, and the scores at the last of the `times`.

    Those last are left out if the subset has only a handful of patients at risk then.
    """
    times = np.intersect1d(times, subset.scored_times)
    found = score(subset.scored_on(times), settings, [*overall, "observed_expected_events", *AT_HORIZON])
    found["calibration_slope"] = wald(*slope_of(subset)[:2])
    columns: dict[str, Any] = {}
    for name in (*overall, "calibration_slope", "observed_expected_events"):
        if name in found:
            columns |= found[name].cells(name)
    if len(times):
        columns["time"] = time_key(times[-1])
        for name in AT_HORIZON:
            columns |= found[name][-1].columns(name)
    return columns


def _levels_left_out(name: str, count: int) -> str:
    if not count:
        return ""
    return (
        f'The subgroups of "{name}" leave out {counted(count, "level")}. Only the {MOST_LEVELS} largest are shown, '
        f"and none of fewer than {FEWEST_SHOWN} patients."
    )


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw a forest plot of each subgroup's concordance, and of its calibration if it has one."""
    labels = {"c_index": "Concordance", "calibration_slope": "Calibration\nslope"}
    labels["observed_expected_events"] = "Observed /\nexpected events"
    if "time" in points:
        labels["observed_expected"] = (
            f"Observed /\nexpected\n{by_horizon(points['time'].dropna().iloc[0], time_unit).lower()}"
        )
    shown, places = [name for name in labels if name in points], range(len(points))
    figure = Figure((WIDTH, 1.0 + 0.34 * len(points)))
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, shown, strict=True):
        panel.axvline(0.5 if name == "c_index" else 1, color=GREY, linewidth=0.6)
        lower, upper = (points.get(f"{name}_{side}", points[name]) for side in ("lower", "upper"))
        panel.hlines(places, lower, upper, color=BLUE, linewidth=1.2)
        panel.plot(points[name], places, "o", color=BLUE, markersize=4)
        panel.set_xlabel(labels[name])
        panel.locator_params("x", nbins=3)
    names = [
        textwrap.fill(f"{name}: {level}", 22, max_lines=2, placeholder="…")
        for name, level in zip(points["covariate"], points["level"], strict=True)
    ]
    panels[0].set_yticks(places, names)
    panels[0].set_ylim(len(points) - 0.4, -0.6)
    return figure


ANALYSIS = Analysis(
    label="the scores by subgroup",
    run=by_subgroup,
    needs=Scored,
    supports=ANY_OUTCOME,
    key="subgroups",
    tables={
        "performance_by_subgroup": Exhibit(
            "Performance by subgroup",
            "With 95% intervals, which are not adjusted for their number. C is lower where patients are more alike, "
            "even if the model is as good for them. " + SCORED,
            Heading.SUBGROUPS,
        ),
    },
    figures={
        "performance_by_subgroup": Exhibit(
            "Performance by subgroup", "With 95% intervals. " + SCORED, Heading.SUBGROUPS, draw=draw
        ),
    },
)
