"""The Cox table of a paper: each level against its reference, and each number between its quartiles.

Every ratio compares two patients who differ in one covariate, so it is also right for splines and interactions.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from survcli.analyses.drawing import BLUE, GREY, LABEL_LENGTH, WIDTH, p_value_text
from survcli.analyses.regression.contrasts import INTERACTIONS, NONLINEARITY, ROUNDING, Contrasts
from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Sample
from survcli.data.design import Design
from survcli.data.encoder import Variable
from survcli.data.inputs import Inputs
from survcli.data.table.labels import BLANK
from survcli.disclosure import FEWEST_SHOWN, hidden_counts
from survcli.evaluation.section import Section
from survcli.evaluation.wording import interval
from survcli.findings import Finding, headline, note
from survcli.models.coefficients import Estimates, filled, fit_pooled, kind_of_hazard
from survcli.solvers.newton import aliased_terms, compared_rows, covariance_within
from survcli.solvers.solver import Solver
from survcli.stats.risk_sets import RiskSets

MAX_ROWS_FITTED = 2_000_000  # summed over the univariable regressions
CURVE_POINTS = 50  # at which a curve must be flat, for the test that its covariate has no effect
TESTS = {NONLINEARITY: "p_nonlinear", INTERACTIONS: "p_interaction"}  # the joint tests that the table repeats
NO_RATIO = np.nan, np.nan, np.nan
Value = float | str
REFERENCE = "reference"
NOT_ESTIMABLE = "not estimable"
NO_UNIVARIABLE = "The cohort is too large to fit each covariate alone, so the univariable hazard ratios are left out."
PENALISED = "The ridge penalty shrinks the adjusted hazard ratios, so they have no intervals and no joint tests."
FOREST_ROWS = 60
WIDEST_RATIO = 20  # on either side of 1; an interval that goes further ends in an arrow
TICKS = {  # by the highest ratio over the lowest, up to which their labels fit
    1.7: [0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5],
    5: [0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5],
    40: [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20],
    np.inf: [0.1, 0.3, 1, 3, 10],
}


class Level(NamedTuple):
    """One row of the table: the patients whom it counts, and the two values whose hazards it compares."""

    label: str
    rows: Flags
    value: Value
    against: Value

    @property
    def is_reference(self) -> bool:
        return self.value == self.against

    @property
    def is_blank(self) -> bool:
        return self.value == BLANK or pd.isna(self.value)


class Setting(NamedTuple):
    """Values of the covariates that modify a hazard ratio, and the rows that have the discrete ones."""

    values: dict[str, Value]
    rows: Flags


def hazard_ratios(estimates: Estimates, inputs: Inputs, adjusted: Contrasts, joint_tests: pd.DataFrame) -> Section:
    """Tabulate the univariable and the adjusted hazard ratios of the event of interest."""
    design, cohort, loss = estimates.design, estimates.cohort, estimates.solver.loss
    variables = design.encoder.variables
    levels = {variable.name: list(_levels(variable, cohort)) for variable in variables}
    usual = {variable.name: _usual(variable, levels[variable.name]) for variable in variables}
    is_small = len(cohort) * sum(len(_imputations(name, estimates)) for name in levels) <= MAX_ROWS_FITTED
    sets, everyone = compared_rows(cohort.stratified_by(inputs.strata), loss), Setting({}, np.ones(len(cohort), bool))
    tested = joint_tests.set_index(["covariate", "test"])["p"].to_dict()
    rows = []
    for name, own in levels.items():
        column, pairs = cohort.covariates[name], [(level.value, level.against) for level in own]
        univariable = [NO_RATIO] * len(own)
        if is_small and (alone := _univariable(name, estimates, inputs)):
            univariable = [alone.ratio(each) for each in _differences(name, pairs, [{}], alone.design)[0]]
        tests = {heading: tested[name, test] for test, heading in TESTS.items() if (name, test) in tested}
        has_ratios = _are_compared(column, own, everyone.rows, sets).any()
        settings = _settings(name, levels, usual, estimates) if has_ratios else [everyone]
        held = [usual | setting.values for setting in settings]
        differences = _differences(name, pairs + _curve(name, own[0], estimates), held, design)
        for setting, contrasts, counts in zip(settings, differences, _counts(cohort, own, settings), strict=True):
            are_compared, curve = _are_compared(column, own, setting.rows, sets), contrasts[len(own) :]
            for at, level in enumerate(own):
                row = {"covariate": name, "level": level.label, **counts[at]}
                ratio = adjusted.ratio(contrasts[at]) if are_compared[at] else NO_RATIO
                row |= _columns("univariable", univariable[at]) | _columns("adjusted", ratio)
                is_curve = at == 0 and len(curve) > 0
                if not np.isnan(ratio[1]):
                    row["p"] = adjusted.test(curve if is_curve else contrasts[[at]]).p
                    row |= {} if level.is_blank else tests
                rows.append(row | {"note": _note(level, setting, row, is_curve)})
    table = pd.DataFrame(rows).astype({"n": "Int64", "events": "Int64"})
    last = ["p", *(name for name in TESTS.values() if name in table), "note"]
    table = table.reindex(columns=[*table.columns.difference(last, sort=False), *last])
    table = table[~(table.duplicated() & (table["note"] == REFERENCE))].reset_index(drop=True)
    findings = [] if is_small else [note(NO_UNIVARIABLE)]
    if adjusted.solution.covariance is None:
        findings.append(note(PENALISED))
    if loss.competing_causes:
        table["hazard"] = kind_of_hazard(loss)
    if len(design.columns) == 1:
        findings += _only_ratio(table)
    figures = {"forest": table} if table["adjusted"].notna().any() else {}
    return Section(findings, tables={"hazard_ratios": table}, figures=figures)


def _only_ratio(table: pd.DataFrame) -> Iterator[Finding]:
    """State the hazard ratio of a regression with one term, which is what it was fitted for."""
    for row in table.dropna(subset="adjusted_lower").itertuples():
        compared = " vs ".join([row.level, *table["level"][table["note"] == REFERENCE]])
        ratio = interval(row.adjusted, row.adjusted_lower, row.adjusted_upper, 2, against=1)
        kind = f"{row.hazard} hazard" if "hazard" in table else "hazard"
        text = f'The {kind} ratio of "{row.covariate}", {compared}, is {ratio}, with no other term in the model.'
        yield headline(text, topic="Hazard ratio")


def _levels(variable: Variable, cohort: Cohort) -> Iterator[Level]:
    column = cohort.covariates[variable.name]
    known = column.notna().to_numpy()
    if variable.levels is not None:
        codes, _ = variable.codes(column)
        for code, label in enumerate(variable.levels):
            yield Level(label, (codes == code) & (known | (label == BLANK)), label, variable.levels[0])
        return
    values = column.to_numpy(float)
    distinct = np.unique(values[known])
    if len(distinct) == 2:
        yield from (Level(f"{value:g}", values == value, value, distinct[0]) for value in distinct)
    elif len(distinct) > 2:
        low, high = _compared_values(cohort.values_held(variable.name).to_numpy(float))
        yield Level(_between(high, low), known, high, low)
    if any(term.level == BLANK for term in variable.terms):
        yield Level(f"{BLANK} vs {_short(float(variable.fill))}", ~known, np.nan, variable.fill)


def _compared_values(values: Floats) -> tuple[float, float]:
    """Return the quartiles. If they are the same value, return that value and the median of those beyond it."""
    low, high = np.quantile(values, [0.25, 0.75]).tolist()
    if low < high:
        return low, high
    above, below = values[values > low], values[values < low]
    return (low, float(np.median(above))) if len(above) >= len(below) else (float(np.median(below)), high)


def _usual(variable: Variable, levels: list[Level]) -> Value:
    """Return the value at which a covariate is held: its reference level, or else its median."""
    return levels[0].value if levels[0].is_reference else variable.fill


def _settings(
    name: str, levels: dict[str, list[Level]], usual: dict[str, Value], estimates: Estimates
) -> list[Setting]:
    """Return each level of a covariate's modifiers, or their quartiles. Separate interactions are varied in turn."""
    everyone = np.ones(len(estimates.cohort), bool)
    columns = [column for column in estimates.design.columns if name in column.variables]
    interactions = dict.fromkeys(frozenset(column.variables) - {name} for column in columns)
    modifiers = [other for other in levels if any(other in partners for partners in interactions)]
    choices: dict[str, dict[Value, Flags]] = {}
    for other in modifiers:
        if levels[other][0].is_reference:
            choices[other] = {each.value: each.rows for each in levels[other] if not each.is_blank}
        else:
            low, high = levels[other][0].against, levels[other][0].value
            choices[other] = dict.fromkeys([low, usual[other], high], everyone)
    found: dict[tuple[Value, ...], Setting] = {}
    for partners in interactions:
        if not any(partners < others for others in interactions):
            for values in product(*(choices[other] if other in partners else [usual[other]] for other in modifiers)):
                held = dict(zip(modifiers, values, strict=True))
                rows = [choices[other][held[other]] for other in partners]
                found.setdefault(values, Setting(held, np.all([everyone, *rows], 0)))
    return list(found.values())


def _curve(name: str, level: Level, estimates: Estimates) -> list[tuple[Value, Value]]:
    """Return comparisons that span a number's range, if its effect has several terms, as a spline has."""
    factors = {each for column in estimates.design.columns for each in column.factors if each.variable == name}
    if level.is_reference or sum(factor.level is None for factor in factors) < 2:
        return []
    values = np.quantile(
        estimates.cohort.covariates[name].dropna().unique(), np.linspace(0, 1, CURVE_POINTS), method="lower"
    )
    return [(value, level.against) for value in values.tolist()]


def _differences(name: str, pairs: list[tuple[Value, Value]], others: list[dict[str, Value]], design: Design) -> Floats:
    """Return what each pair of a covariate's values changes, given each of the `others`, [others, pairs, columns]."""
    patients = pd.DataFrame([{**held, name: value} for held in others for pair in pairs for value in pair])
    x = design.expand(design.encoder.transform(patients)).reshape(len(others), len(pairs), 2, -1)
    differences = x[:, :, 0] - x[:, :, 1]
    return np.where(np.abs(differences) < ROUNDING, 0, differences)


def _are_compared(column: pd.Series, levels: list[Level], rows: Flags, sets: RiskSets) -> Flags:
    """Flag the levels that risk sets link with the reference, among the `rows`. A number must vary within them.

    A formula can give a ratio even where they do not, as for the period of a start/stop row in `karno:period`.
    """
    if levels[0].is_blank:  # a constant, of which only the blanks have a term
        return np.ones(1, bool)
    if not levels[0].is_reference:
        values = column.to_numpy(float)
        x = np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))
        (is_constant,), _ = aliased_terms(covariance_within(sets, x[:, None], rows & levels[0].rows))
        return np.array([not is_constant, *[True] * len(levels[1:])])
    x = np.column_stack([level.rows for level in levels]).astype(float)
    _, unlinked = aliased_terms(covariance_within(sets, x, rows & x.any(1)))
    return np.append(False, np.isclose(unlinked[1:], unlinked[0], atol=1e-6).all(1))


def _note(level: Level, setting: Setting, row: dict[str, Any], is_curve: bool) -> str:
    if level.is_reference:
        return REFERENCE
    where = _held_at(setting.values)
    if np.isnan(row["adjusted"]):
        return f"{NOT_ESTIMABLE} {where}".strip()
    shape = _shape(row.get(TESTS[NONLINEARITY], np.nan)) if is_curve else ""
    return "; ".join(filter(None, [where, shape]))


def _columns(name: str, ratio: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_lower", f"{name}_upper"), ratio, strict=True))


def _counts(cohort: Cohort, levels: list[Level], settings: list[Setting]) -> list[list[dict[str, Any]]]:
    """Count the patients and events of each setting's levels, leaving out what would give away a count below five."""
    people, cells = cohort.people, [[level.rows & setting.rows for level in levels] for setting in settings]
    patients = np.array([[len(pd.unique(people[rows])) for rows in own] for own in cells])
    are_shown = (hidden_counts(patients.T).T == "") & (patients >= FEWEST_SHOWN)
    return [
        [
            {"n": count, "events": cohort.event[rows].sum()} if is_shown else {"n": pd.NA, "events": pd.NA}
            for rows, count, is_shown in zip(*own, strict=True)
        ]
        for own in zip(cells, patients, are_shown, strict=True)
    ]


def _imputations(name: str, estimates: Estimates) -> list[pd.DataFrame]:
    """Return each imputation of a covariate, or just one if it has no blanks to impute."""
    return [table[[name]] for table in estimates.completed if name in table] or [pd.DataFrame()]


def _univariable(name: str, estimates: Estimates, inputs: Inputs) -> Contrasts | None:
    """Fit one covariate's own terms, if any, unpenalised, on the adjusted model's rows, strata and imputations."""
    cohort, design, loss = estimates.cohort, estimates.design, estimates.solver.loss
    own = [column.factors for column, _ in design.against_references if column.variables == (name,)]
    if not own:
        return None
    encoder = design.encoder.replace(variables=[each for each in design.encoder.variables if each.name == name])
    outcome = loss.by_cause(cohort.stratified_by(inputs.strata))[0]
    solver, design = Solver(loss.of_interest), Design.standardised(own, encoder, cohort.covariates)
    samples = [
        design.sample(Sample(encoder.transform(filled(cohort, columns).covariates), outcome))
        for columns in _imputations(name, estimates)
    ]
    solution = fit_pooled(solver, samples) if len(samples) > 1 else solver.fit(samples[0], cohort.patient_codes)
    return Contrasts(design, solution)


def _between(high: float, low: float) -> str:
    """Return a phrase such as '65 vs 45', with enough digits to tell the two apart."""
    digits = next((digits for digits in range(4, 16) if f"{high:.{digits}g}" != f"{low:.{digits}g}"), 16)
    return " vs ".join(_short(value, digits) for value in (high, low))


def _held_at(values: Mapping[str, float | str]) -> str:
    """Return the values of the covariates that modify a hazard ratio, as in 'at size = <=20, nodes = 1'."""
    pairs = (f"{name} = {value if isinstance(value, str) else _short(value)}" for name, value in values.items())
    return f"at {', '.join(pairs)}" if values else ""


def _shape(p_nonlinear: float) -> str:
    """Say whether a curve departs from a line. Without a test, just warn that it may."""
    if math.isnan(p_nonlinear):
        return "a curve"
    return "not linear" if p_nonlinear < 0.05 else "may be linear"


def _short(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):.15g}"


def draw_forest(points: pd.DataFrame, time_unit: str | None) -> Figure:
    shown = points[:FOREST_ROWS].reset_index(drop=True)
    names = [f"{_cut(row.covariate, 32)}: {_cut(row.level)}" for row in shown.itertuples()]
    estimates = [_estimate(row) for _, row in shown.iterrows()]
    characters = max(map(len, names)) + max(map(len, estimates))
    figure = Figure((max(WIDTH, 2.1 + 0.066 * characters), 0.7 + 0.22 * len(shown)))
    axes = figure.subplots()
    bounds = shown[["adjusted", "adjusted_lower", "adjusted_upper"]].clip(1 / WIDEST_RATIO, WIDEST_RATIO)
    low, high = min(bounds.min(axis=None), 1 / 1.1), max(bounds.max(axis=None), 1.1)
    margin = (high / low) ** 0.04
    axes.set(xscale="log", xlim=(low / margin, high * margin), ylim=(len(shown) - 0.5, -0.5))
    for number, (_, rows) in enumerate(shown.groupby("covariate", sort=False)):
        if number % 2 == 0:
            axes.axhspan(rows.index[0] - 0.5, rows.index[-1] + 0.5, color=GREY, alpha=0.1, lw=0)
    axes.axvline(1, color=GREY, linewidth=0.6)
    axes.hlines(shown.index, bounds["adjusted_lower"], bounds["adjusted_upper"], color=BLUE, lw=1.2)
    _mark(axes, shown["adjusted"].between(low, high), shown["adjusted"], "s")
    _mark(axes, shown[["adjusted", "adjusted_lower"]].min(axis=1) < low, pd.Series(low, shown.index), "<")
    _mark(axes, shown[["adjusted", "adjusted_upper"]].max(axis=1) > high, pd.Series(high, shown.index), ">")
    references = shown.index[shown["note"] == "reference"]
    axes.plot(np.ones(len(references)), references, "s", color=GREY, markerfacecolor="white", markersize=4)

    axes.set_yticks(shown.index, names)
    right = axes.secondary_yaxis("right")
    right.set_yticks(shown.index, estimates)
    for each, side in ((axes, "left"), (right, "right")):
        each.tick_params(axis="y", length=0)
        each.spines[side].set_visible(False)
    axes.xaxis.set(
        major_locator=FixedLocator(next(ticks for widest, ticks in TICKS.items() if high / low < widest)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_locator=NullLocator(),
    )
    axes.set_xlabel(f"Adjusted {shown['hazard'][0]} hazard ratio" if "hazard" in shown else "Adjusted hazard ratio")
    if len(points) > len(shown):
        axes.set_title(f"The first {len(shown)} of {len(points)} rows", loc="left")
    return figure


def _mark(axes: Axes, wanted: pd.Series, places: pd.Series, marker: str) -> None:
    axes.plot(places[wanted], places.index[wanted], marker, color=BLUE, markersize=4.5)


def _cut(label: str, length: int = LABEL_LENGTH // 2) -> str:
    return label if len(label) <= length else f"{label[: length - 1]}…"


def _estimate(row: pd.Series) -> str:
    note = "" if pd.isna(row["note"]) else row["note"]  # a stored table reads an empty note as missing
    if pd.isna(row["adjusted"]):
        return _cut(note, LABEL_LENGTH)
    ratio, lower, upper = (
        f"{value:.2f}" if 0.1 <= value < 100 else f"{value:.3g}"
        for value in row[["adjusted", "adjusted_lower", "adjusted_upper"]]
    )
    interval = "" if pd.isna(row["adjusted_lower"]) else f" ({lower} to {upper})"
    curve = f"; whole curve {p_value_text(row['p'])}" if pd.notna(row.get("p_nonlinear")) else ""
    return f"{ratio}{interval} {_cut(note, LABEL_LENGTH)}{curve}".strip()
