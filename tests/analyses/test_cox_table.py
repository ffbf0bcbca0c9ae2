"""The Cox table and its tests describe the model, however it is written, and print only what can be estimated."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.analyses.regression import describe_regression
from survcli.analyses.regression.hazard_ratios import draw_forest
from survcli.report.tables import Display
from tests.support import COX, read_json, saved, shared, table, trained
from tests.truth.cohorts import DESIGNS, TIMES
from tests.truth.regression import cohort_of, fitted

DETAILS = "evaluation.regression_details=true"
SPELLINGS = [
    [["a*b"], ["b*a"], ["a", "a:b"], ["b", "b:a"], ["a:b"], ["(a + b)^2"]],
    [["c*x1"], ["c", "x1:c"], ["c", "c:I(x1 / 10)"]],
    [["x2", "x2^2"], ["I(x2 - 1)", "I((x2 - 3)^2)"]],
]


def patients(flaw=None):
    rows, rng = DESIGNS[0].cohort(300, 0), np.random.default_rng(0)
    rows = rows.assign(
        **{name: rng.choice(list(levels), 300) for name, levels in {"a": "pq", "b": "rst", "c": "uv"}.items()}
    )
    in_cell = (rows["a"] == "p") & (rows["b"] == "r")
    return {
        None: rows,
        "an empty cell": rows[~in_cell].reset_index(drop=True),
        "a cell without events": rows.assign(event=rows["event"] * ~in_cell),
    }[flaw]


def described(rows, formula, *keys, references=""):
    cohort = cohort_of(rows)
    for name in "abc":
        levels = sorted(cohort.covariates[name].cat.categories, key=lambda level: level not in references)
        cohort.covariates[name] = cohort.covariates[name].cat.reorder_categories(levels)
    model = fitted(cohort, f"model.formula={formula}", *keys)
    tables = describe_regression(model, cohort, TIMES, None).tables
    return tables["hazard_ratios"], tables.get("joint_tests"), model.predict(cohort).survival(TIMES)


def by_name(tests):
    names = tests["covariate"].map(lambda name: ":".join(sorted(name.split(":"))))
    return tests.assign(covariate=names).set_index(["covariate", "test"]).sort_index()


@cache
def as_usually_written(flaw):
    return described(patients(flaw), "a*b + c*x1 + x2 + x2^2")


@pytest.mark.parametrize("flaw", [None, "an empty cell", "a cell without events"])
@settings(max_examples=5, derandomize=True, deadline=None)
@given(
    terms=st.tuples(*map(st.sampled_from, SPELLINGS)).flatmap(
        lambda parts: st.permutations(np.concatenate(parts).tolist())
    ),
    references=st.sampled_from(["", "", "q", "s", "qtv"]),
)
def test_results_do_not_depend_on_how_the_model_is_written(flaw, terms, references):
    ratios, tests, survival = described(patients(flaw), " + ".join(terms), references=references)
    expected = as_usually_written(flaw)
    pd.testing.assert_frame_equal(by_name(tests), by_name(expected[1]), rtol=1e-5)
    assert survival == approx(expected[2], abs=1e-6)
    if not references:
        first, second = (
            each.sort_values("covariate", kind="stable", ignore_index=True) for each in (ratios, expected[0])
        )
        pd.testing.assert_frame_equal(first, second, rtol=1e-5)


def test_nor_do_they_after_imputation():
    rows = patients()
    rows = rows.assign(b=rows["b"].mask(rows.index % 5 == 0), x1=rows["x1"].mask(rows.index % 7 == 0))
    first, second = described(rows, "a*b + x1")[1], described(rows, "x1 + b + a:b", references="qt")[1]
    pd.testing.assert_frame_equal(by_name(first), by_name(second), rtol=1e-5)


@pytest.mark.parametrize("keys", [(), ("model.penalty=1",)])
def test_an_empty_cell_has_no_ratio_and_the_other_cells_have_theirs(keys):
    ratios, tests, _ = described(patients("an empty cell"), "a*b", *keys)
    of_a = ratios.query("covariate == 'a' and level == 'q'")
    assert of_a["note"].tolist() == ["not estimable at b = r", "at b = s", "at b = t"]
    assert of_a["adjusted"].isna().tolist() == [True, False, False]
    assert keys or by_name(tests).loc[("a:b", "interaction"), "df"] == 1


def test_a_category_that_another_divides_has_no_ratio_of_its_own():
    rows = patients()
    ratios, tests, _ = described(rows.assign(a=np.where(rows["b"] == "t", "q", "p")), "a + b")
    assert ratios["adjusted"].notna().tolist() == [False, False, False, True, False]
    assert tests[["covariate", "df"]].to_numpy().tolist() == [["b", 1], ["all covariates", 2]]


def r_table(name, time, event, *keys):
    return trained(*table(shared(f"r-tables/{name}.csv"), time, event), *COX, DETAILS, *keys).tables


def test_an_interaction_has_rs_test_and_rs_ratio_in_each_level():
    expected, colon = (
        read_json(shared("r-tables/expected.json"))["terms"],
        ("colon2", "time", "status", "data.reference=[rx=Obs]"),
    )
    nested = by_name(r_table(*colon, "model.formula=nodes4 + nodes4:rx")["joint_tests"])
    assert nested.loc[("nodes4:rx", "interaction")].tolist() == approx(
        list(expected["colon2_interaction_nodes4_rx"].values())
    )
    rows = r_table(*colon, "model.formula=rx*sex + node4")["hazard_ratios"].query("level == 'Lev+5FU'")
    assert rows.filter(like="adjusted").to_numpy() == approx(np.array(expected["colon2_rx_by_sex"]))
    assert rows["note"].tolist() == ["at sex = 0", "at sex = 1"]


@pytest.mark.parametrize("formula", ["trt + karno:factor(period)", "trt + karno * as.factor(period)"])
def test_an_effect_by_period_has_a_ratio_in_each_and_the_period_has_none(formula):
    keys = "data.id=id", "data.entry=tstart", "data.trust=[period]", f"model.formula={formula}"
    tables = r_table("veteran_split", "time", "status", *keys)
    expected = read_json(shared("r-tables/expected.json"))["terms"]["veteran_interaction_karno_period"]
    assert by_name(tables["joint_tests"]).loc[("karno:period", "interaction")].tolist() == approx(
        list(expected.values())
    )
    assert tables["hazard_ratios"].groupby("covariate")["adjusted"].count().to_dict() == {
        "karno": 3,
        "period": 0,
        "trt": 1,
    }


def test_a_splines_row_tests_the_whole_curve_and_says_whether_it_is_a_line():
    rows = patients()
    ratios, tests, _ = described(rows.assign(x1=np.exp(1.5 * rows["x1"])), "rcs(x1, 4) + rcs(x2, 4)")
    assert ratios["p"].tolist() == approx(tests.query("test == 'any effect'")["p"][:2].tolist())
    assert ratios["note"].tolist() == ["not linear", "may be linear"]
    assert "p tests the whole curve" in Display.of("hazard_ratios", ratios).caption
    beside = draw_forest(ratios, None).axes[0].child_axes[0].get_yticklabels()
    assert "not linear; whole curve p < 0.001" in beside[0].get_text()


def test_clusters_are_not_counted_as_patients_and_few_of_them_widen_the_intervals():
    tables = r_table("lung_centre", "time", "status", "data.event_value=2", "data.id=inst", "model.formula=sex+age")
    assert tables["hazard_ratios"]["n"].tolist() == [137, 90, 227]
    sex = tables["coefficients"].iloc[0]
    assert np.log(sex["hr_upper"]) == approx(sex["coef"] + 2.109816 * sex["se"])  # t on 17 degrees of freedom
    assert tables["joint_tests"]["p"][0] == approx(sex["p"])


def test_factor_is_another_way_to_write_a_category():
    rows = patients()
    keys = *saved(rows[["time", "event", "x1"]].assign(stage=rows["b"].map({"r": 2, "s": 10, "t": 3}))), *COX
    written = trained(*keys, "model.formula=x1 * C(stage)", "data.reference=[stage=3]")
    listed = trained(*keys, "model.formula=x1 * stage", "data.reference=[stage=3]", "data.categorical=[stage]")
    pd.testing.assert_frame_equal(written.tables["coefficients"], listed.tables["coefficients"])
    numbers = fitted(
        cohort_of(rows.assign(stage=rows["b"].map({"r": 2.0, "s": 10.0, "t": 3.0}))), "model.formula=factor(stage)"
    )
    assert numbers.design.names == ["stage=3", "stage=10"]
