"""calculator.html is one page that predicts for one patient and needs no other file."""

from pathlib import Path

from survcli.evaluation.predictors.calculator import calculator_values, has_ranges, why_no_calculator
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Results
from survcli.findings import Severity
from survcli.report.page import render
from survcli.report.wording import Wording
from survcli.time_units import duration
from survcli.version import __version__

SCRIPTS = ("calculator_model.js", "calculator_page.js")


def write_calculator(folder: Path, title: str, results: Results, wording: Wording) -> None:
    """Write the page, if the run has a model that it supports."""
    predictor, layout = results.predictor, results.layout
    if not isinstance(predictor, SurvivalPredictor) or why_no_calculator(predictor.model):
        return
    model, estimand = predictor.model, predictor.estimand
    if estimand.relative or layout is None or layout.schema_ is None or not has_ranges(model, layout.schema_):
        return
    values = calculator_values(model, predictor.times, layout.schema_)
    values |= {
        "labels": [wording.labels.get(variable.name, variable.name) for variable in model.inputs.encoder.variables],
        "strata_label": wording.labels.get(model.inputs.strata, model.inputs.strata),
        "horizon_labels": [duration(time, wording.time_unit) for time in predictor.times],
        "time_unit": wording.time_unit,
        "has_entry": estimand.first_entry is not None,
        "competes": estimand.causes is not None,
    }
    page = render(
        "calculator",
        title=title,
        values=values,
        scripts=[(Path(__file__).parent / name).read_text(encoding="utf-8") for name in SCRIPTS],
        label=model.estimator.label,
        event=layout.event,
        scaled=layout.scale,
        is_log_hazard=len(model.loss.of_each_cause) == 1 or RiskFunction(model).is_linear_predictor,
        is_averaged=model.loss.varies_with_time,
        performance=results.sentences(Severity.HEADLINE, Severity.CAVEAT),
        alerts=results.alerts,
        version=__version__,
    )
    (folder / "calculator.html").write_text(page, encoding="utf-8")
