"""Formulas, the Cox table, joint tests, the equation and the spline Cox rival, against rms and survival."""

import re

import numpy as np
import pandas as pd
import pytest

from survcli.analyses.regression.hazard_ratios import draw_forest
from survcli.cohort import Sample
from survcli.data.formula import parse_formula
from survcli.errors import InputError
from survcli.losses.cox import Cox
from survcli.outcomes import Outcome
from survcli.report.tables import Display
from survcli.solvers.solver import Solver
from survcli.stats.cox import scaled_schoenfeld_residuals
from tests.support import COX, QUICK, ROOT, read_json, refused, saved, shared, survcli, table, trained

R = read_json(ROOT / "tests/r/formulas.json")
COHORT = pd.read_csv(ROOT / "tests/r/formulas.csv").assign(event=lambda frame: 1 * (frame["status"] == 1))
COVARIATES = ["age", "marker", "stage", "smoker"]
DETAILS = "evaluation.regression_details=true"
FORMULA = "rcs(age, 4) + stage * log(marker) + smoker"


def close(expected):
    return pytest.approx(expected, rel=1e-6)


def data(*others, frame=COHORT):
    return saved(frame[["time", "event", *COVARIATES, *others]])


def fitted(formula, *arguments, others=(), frame=COHORT):
    return trained(*data(*others, frame=frame), *COX, f"model.formula={formula}", *arguments)


def ratio(results, covariate, kind="adjusted", note=None):
    rows = results.tables["hazard_ratios"].query("covariate == @covariate" + " and note == @note" * bool(note))
    return rows[[kind, f"{kind}_lower", f"{kind}_upper"]].iloc[-1].tolist()


def test_coefficients_tests_and_ratios_are_those_of_rms():
    results = fitted(FORMULA, DETAILS)
    assert results.metrics["log_likelihood"] == close(R["loglik"])
    assert results.tables["coefficients"]["coef"].tolist() == close(R["coef"])
    assert results.tables["coefficients"]["se"].tolist() == close(R["se"])
    expected = [row for row in R["anova"] if "NONLINEAR + INTERACTION" not in row["test"]]
    assert results.tables["joint_tests"]["chi_square"].tolist() == close([row["chi_square"] for row in expected])
    assert results.tables["joint_tests"]["df"].tolist() == [row["df"] for row in expected]
    for covariate, expected in R["adjusted"].items():
        held = {"stage": f"at marker = {COHORT['marker'].median():.4g}", "marker": "at stage = I"}.get(covariate)
        assert ratio(results, covariate, note=held) == close(expected)
    assert ratio(results, "age", "univariable") == close(R["univariable_age"])
    stages = results.tables["hazard_ratios"].query("covariate == 'stage'")
    quartiles = [f"at marker = {value:.4g}" for value in COHORT["marker"].quantile([0.25, 0.5, 0.75])]
    assert stages["note"].tolist() == ["reference", *np.repeat(quartiles, 2)]
    assert (
        stages[:3][["n", "events"]].to_numpy().tolist()
        == COHORT.groupby("stage")["event"].agg(["size", "sum"]).to_numpy().tolist()
    )


@pytest.mark.parametrize("formula", R["likelihoods"])
def test_a_formula_has_rs_likelihood(formula):
    assert fitted(formula).metrics["log_likelihood"] == close(R["likelihoods"][formula])


def test_a_formula_works_with_strata_entry_and_weights():
    keys = "data.strata=centre", "data.entry=entry", "data.weight=weight", DETAILS
    results = fitted("rcs(age, 4) + smoker * sqrt(marker)", *keys, others=["centre", "entry", "weight"])
    assert results.metrics["log_likelihood"] == close(R["everything"]["loglik"])
    assert results.tables["joint_tests"]["chi_square"][0] == close(R["everything"]["spline_test"])
    assert ratio(results, "smoker", "univariable") == close(R["everything"]["univariable_smoker"])


def test_the_likelihoods_of_rotterdam_are_rs():
    expected = read_json(shared("r-outcomes/expected.json"))
    for formula, known in {
        "rcs(age, knots=[35, 48, 61, 77]) + . - pgr": expected["formulas"]["spline"],
        "age + size * nodes + grade": expected["formulas"]["interaction"],
        "size + rcs(nodes, knots=[0, 1, 9]) + grade": expected["mclernon"],
    }.items():
        results = trained(*table(shared("r-outcomes/rotterdam_5y.csv")), *COX, f"model.formula={formula}")
        assert results.metrics["log_likelihood"] == pytest.approx(known["loglik"], abs=1e-6)


def test_a_spline_is_one_term_in_the_test_of_proportional_hazards():
    results = fitted("rcs(age, 4) + log(marker) + smoker", DETAILS)
    assert results.tables["proportional_hazards"]["chi_square"].tolist() == close(R["zph"])
    constants = results.figures["schoenfeld"].groupby("term", sort=False)["constant"].first()
    assert constants.tolist() == close([1, *results.tables["coefficients"]["coef"][3:]])


def test_scaled_schoenfeld_residuals_are_those_of_cox_zph():
    x, strata = COHORT[["age", "smoker"]].to_numpy(float), pd.Categorical(COHORT["centre"])
    outcome = Outcome(COHORT["time"].to_numpy(), COHORT["event"].to_numpy(bool), strata)
    coef = Solver(Cox(ties="efron")).fit(Sample(x, outcome)).coef
    assert np.sort(scaled_schoenfeld_residuals(x, coef, outcome, True), 0) == close(np.array(R["schoenfeld"]))


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("~ log(a) + .", ["log(a)", "b", "ph.ecog"]),
        ("a^2 + . - b", ["a^2", "a", "ph.ecog"]),
        (". * b", ["a", "ph.ecog", "b", "a:b", "ph.ecog:b"]),
        ("`tumour size (mm)` + 'ålder':b + b:'ålder' + 5fu", ["tumour size (mm)", "5fu", "ålder:b"]),
    ],
)
def test_a_formula_expands_into_its_terms(formula, terms):
    parsed = parse_formula(formula, ["a", "b", "ph.ecog"])
    assert [":".join(effect.label for effect in term) for term in parsed] == terms


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(time, event) ~ age", "data.time"),
        ("age + strata(stage)", "data.strata"),
        ("age + __import__('os')", "cannot use __import__"),
        ("age +", "ends too soon"),
        ("age marker", 'read from "marker"'),
        ("age / 10", "inside I()"),
        ("I(age / marker)", "one covariate"),
        ("rcs(age, 2)", "from 3 to 7 knots"),
        ("rcs(age, knots=[1, 1, 2])", "all different"),
        ("agee", "Did you mean age?"),
        ("age - age", "leaves no covariate"),
        ("log(stage)", "is a category"),
        ("rcs(smoker, 3)", "too few different values"),
        ("log(smoker)", 'where "smoker" is 0'),
    ],
)
def test_a_faulty_formula_is_refused_with_its_cure(formula, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fitted(formula)


def test_a_saved_formula_predicts_as_it_was_fitted_and_refuses_values_outside_its_domain():
    survcli("train", *data(), *COX, *QUICK, DETAILS, f"model.formula={FORMULA}", "--out", "run")
    survcli("predict", "run", "cohort.csv", "--out", "again.csv")
    assert pd.read_csv("again.csv")["risk"].tolist() == close(pd.read_csv("run/predictions.csv")["risk"].tolist())
    COHORT[:3].assign(marker=[1, 0, 2]).to_csv("new.csv", index=False)
    assert 'log(marker) in model.formula is not defined for 1 row, where "marker" is 0' in refused(
        "predict", "run", "new.csv"
    )


def by_hand(text, patients):
    """Evaluate a line of the equation for each patient."""
    names = {"max": np.maximum, "log": np.log, **dict(patients.items())}
    return eval(
        re.sub(r"\[(\w+)=(\w+)\]", r'(\1 == "\2")', text.replace("'", "_")).replace("×", "*").replace("^", "**"), names
    )


@pytest.mark.parametrize(
    "keys",
    [
        ("data.strata=centre",),
        ("loss=weibull",),
        ("loss=exponential", "model.penalty=5"),
        ("loss=fine_gray", "data.event_value=1"),
    ],
)
def test_the_printed_equation_gives_the_predictions(keys):
    frame = COHORT.assign(event=COHORT["status"]) if "loss=fine_gray" in keys else COHORT
    results = fitted(FORMULA, DETAILS, "evaluation.times=[5]", *keys, others=["centre"], frame=frame)
    lines = dict(results.tables["equation"].to_numpy())
    patients = COHORT.assign(age_=by_hand(lines["age'"], COHORT), age__=by_hand(lines["age''"], COHORT))
    baseline = [float(lines.get("S0(5)") or lines[f"S0(5) if centre is {centre}"]) for centre in COHORT["centre"]]
    predicted = 1 - results.predictions["F_5"] if "F(t)" in lines else results.predictions["S_5"]
    assert (baseline ** np.exp(by_hand(lines["LP"], patients))).tolist() == pytest.approx(predicted.tolist(), abs=1e-5)


def test_under_competing_risks_the_tables_are_those_of_the_event_of_interest():
    results = fitted(FORMULA, DETAILS, "data.event_value=1", frame=COHORT.assign(event=COHORT["status"]))
    assert results.metrics["log_likelihood"] == close(R["loglik"])
    assert ratio(results, "age") == close(R["adjusted"]["age"])
    assert ratio(results, "age", "univariable") == close(R["univariable_age"])


def test_after_imputation_the_tables_agree_with_the_pooled_coefficients():
    frame = COHORT.assign(smoker=COHORT["smoker"].mask(COHORT.index % 4 == 0))
    results = fitted("rcs(age, 3) + smoker", DETAILS, frame=frame)
    pooled = results.tables["coefficients"].iloc[-1]
    assert ratio(results, "smoker") == close(pooled[["hr", "hr_lower", "hr_upper"]].tolist())
    assert results.tables["joint_tests"].query("covariate == 'smoker'")["p"].item() == close(pooled["p"])
    assert results.tables["hazard_ratios"]["n"].tolist()[1:] == frame["smoker"].value_counts().tolist()


def test_a_level_without_events_is_not_estimable_and_a_small_one_is_not_counted():
    frame = COHORT.copy()
    frame.loc[frame.query("event == 0").index[:3], "stage"] = "IV"
    results = fitted("age * stage", DETAILS, frame=frame)
    last = results.tables["hazard_ratios"].iloc[-1]
    assert last["note"].startswith("not estimable at age = ")
    assert last[["n", "events", "adjusted"]].isna().all()


def test_a_ratio_for_a_large_unit_is_not_shown_as_one():
    results = fitted("marker", DETAILS, frame=COHORT.assign(marker=COHORT["marker"] * 1e5))
    for name in ("coefficients", "hazard_ratios"):
        assert "1.000 (1.000 to 1.000)" not in Display.of(name, results.tables[name]).markdown()


def test_the_forest_plot_ends_a_clipped_interval_in_an_arrow():
    row = {"covariate": "x", "level": "1", "adjusted": 4, "adjusted_lower": 0.5, "adjusted_upper": 900, "note": ""}
    lines = draw_forest(pd.DataFrame([row]), None).axes[0].lines
    assert {line.get_marker() for line in lines if len(line.get_xdata())} & {"<", ">"} == {">"}


def test_refits_keep_the_formula():
    optimism = [
        fitted(formula, "evaluation.refits=5", frame=frame).tables["optimism_corrected"]["optimism"].tolist()
        for formula, frame in [("log(marker)", COHORT), ("marker", COHORT.assign(marker=np.log(COHORT["marker"])))]
    ]
    assert optimism[0] == pytest.approx(optimism[1], abs=1e-6)


@pytest.mark.parametrize("split", [("split=holdout",), ("split=kfold", "split.folds=2")])
def test_the_rival_is_the_regression_that_the_methods_name_on_the_same_patients(split):
    keys = *data(), *split, "evaluation.times=[2,4,6]"
    network = trained(*keys, "model=mlp", "trainer.max_epochs=1", "evaluation.spline_cox=true")
    found = network.metrics["spline_cox"]
    assert [found[name]["model"] for name in found] == close([network.metrics["test"][name] for name in found])
    assert "than a spline Cox model" in network.conclusion
    formula, penalty = re.search(r"formula (.*); ridge penalty (.*?)\)", " ".join(network.scoring_methods)).groups()
    rival = trained(*keys, "model=linear", "loss=cox", f"model.formula={formula}", f"model.penalty={penalty}")
    expected = [rival.metrics["test"][name] for name in ("c_index", "ibs")]
    assert [found[name]["spline_cox"] for name in found] == pytest.approx(expected, abs=1e-3)


def test_a_table_that_is_too_wide_gets_a_note_in_place_of_the_rival():
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 201)).round(2)).add_prefix("gene")
    keys = "model=mlp", "trainer.max_epochs=1", "evaluation.spline_cox=true"
    results = trained(*saved(genes.join(COHORT[["time", "event"]])), *keys)
    assert "spline_cox" not in results.tables
    assert any("spline Cox" in note for note in results.notes)
