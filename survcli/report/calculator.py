"""calculator.html is one page that predicts for one patient and needs no other file."""

from pathlib import Path

import numpy as np

from survcli.data.table.layout import Layout
from survcli.errors import counted
from survcli.evaluation.predictors.calculator import calculator_values, has_ranges, why_no_calculator
from survcli.evaluation.predictors.intervals import BETWEEN_VISITS
from survcli.evaluation.predictors.remaining import takes_entry
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Results
from survcli.findings import Circumstance, Claim, Code
from survcli.report.page import render
from survcli.report.wording import Wording
from survcli.time_units import TimeScale, duration
from survcli.version import __version__

SCRIPTS = ("calculator_model.js", "calculator_form.js", "calculator_chart.js", "calculator_page.js")
PLAIN_EVENTS = ("", "event", "status", "e")  # names that say nothing
CAUTIONS: dict[Code | None, str] = {
    Circumstance.KEPT_LEAK: "One of these fields may be known only after the event, so the risks may mislead.",
    Circumstance.NOT_CONVERGED: "The fit of this model failed, so its risks are unreliable.",
    Claim.WRONG_ON_AVERAGE: "When it was checked, its risks were too high or too low on average.",
    Claim.WRONG_SPREAD: "When it was checked, its risks were too far apart or too close together.",
}
FEW_UNSEEN = 0.1  # of the page's times
UNTESTED = "It has not been tested on patients other than those that it learned from."
NO_BETTER_THAN_CHANCE = "In its test, it did not clearly tell patients apart better than chance. Do not rely on it."


def write_calculator(folder: Path, title: str, results: Results, wording: Wording) -> None:
    """Write the page, if the run has a model that it supports."""
    predictor, layout = results.predictor, results.layout
    if not isinstance(predictor, SurvivalPredictor) or why_no_calculator(predictor.model):
        return
    model, estimand = predictor.model, predictor.estimand
    if estimand.relative or layout is None or layout.schema_ is None or not has_ranges(model, layout.schema_):
        return
    scale = TimeScale.of(wording.time_unit, predictor.follow_up)
    values = calculator_values(predictor, layout.schema_, scale.size)
    unseen = predictor.intervals.between_visits(None, np.array(values["times"]))
    times = predictor.times.tolist() or values["times"]
    values |= {
        "labels": [wording.labels.get(variable.name, variable.name) for variable in model.inputs.encoder.variables],
        "strata_label": wording.labels.get(model.inputs.strata, model.inputs.strata),
        "horizon_labels": [duration(time, wording.time_unit) for time in predictor.times],
        "first_time": times[len(times) // 2],
        "time_unit": scale.unit,
        "time_size": scale.size,
        "axis": scale.label() if scale.unit or not layout.time else f"Time ({wording.label(layout.time)})",
        "has_entry": estimand.first_entry is not None,
        "can_start_late": takes_entry(model),
    }
    page = render(
        "calculator",
        title=title,
        values=values,
        scripts=[(Path(__file__).parent / name).read_text(encoding="utf-8") for name in SCRIPTS],
        label=model.estimator.label,
        event=_event(layout, wording),
        competes=estimand.causes is not None,
        scaled=layout.scale,
        is_log_hazard=len(model.loss.of_each_cause) == 1 or RiskFunction(model).is_linear_predictor,
        is_averaged=model.loss.varies_with_time,
        why_no_intervals=predictor.intervals.why_none.partition(". ")[0],  # the rest is for whoever trains it
        cautions=_cautions(results) + [BETWEEN_VISITS] * bool(unseen.mean() > FEW_UNSEEN),
        about=_about(results),
        version=__version__,
    )
    (folder / "calculator.html").write_text(page, encoding="utf-8")


def _event(layout: Layout, wording: Wording) -> str:
    """Return what completes "Risk of"."""
    column = layout.event
    if column and (label := wording.labels.get(column, column)) != column:
        return label
    return "the event" if layout.event_name.lower() in PLAIN_EVENTS else f"the event ({layout.event_name})"


def _cautions(results: Results) -> list[str]:
    """Return what someone at a bedside must know. How the data were read is for the report."""
    cautions = list(dict.fromkeys(CAUTIONS[each.code] for each in results.findings if each.code in CAUTIONS))
    if not results.metrics.get("test"):
        return [UNTESTED, *cautions]
    return cautions if Claim.PREDICTS in results.claims else [NO_BETTER_THAN_CHANCE, *cautions]


def _about(results: Results) -> list[str]:
    """Say how well the model did, and where the rest is."""
    sentences = []
    if (test := results.metrics.get("test")) and test.get("c_index_ci") and np.isfinite(test["c_index"]):
        lower, upper = test["c_index_ci"]
        sentences.append(
            f"It was tested on patients that it had not learned from, who had {counted(test['events'], 'event')}. Of "
            f"two such patients, it gave the higher risk to the one who had the event first {test['c_index']:.0%} of "
            f"the time (95% interval: {lower:.0%} to {upper:.0%}), where chance gives 50%."
        )
    doubts = f", and {counted(len(results.alerts), 'remark')} on the data to check" if results.alerts else ""
    return [*sentences, f"The report that was written with this page has the methods and the full results{doubts}."]
