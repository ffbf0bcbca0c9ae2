"""Studies that are not plain cohorts: the line that is offered must never lead to a wrong answer."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sksurv.util import Surv

from survcli.errors import InputError
from survcli.sklearn import SurvivalEstimator
from tests import designed
from tests.support import COX, QUICK, ROOT, clean, invoked, prepared, refused, saved, shared, survcli, table, trained

DESIGNS = ROOT / "tests/designs"
CASES = json.loads((DESIGNS / "cases.json").read_text())
NESTED = *table(DESIGNS / "nested_case_control.csv", "years", "case"), "data.strata=set"
RNG = np.random.default_rng(0)


def refusal(*arguments):
    with pytest.raises(InputError) as caught:
        prepared(*arguments)
    return str(caught.value)


def guess(message):
    return shlex.split(message.partition("If that is right, add: ")[2].partition("\n")[0])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_following_the_advice_gives_the_truth_or_no_answer(case):
    keys, risk = ["data=table", f"data.path={DESIGNS / case['file']}", *case["args"]], case.get("risk")
    keys += [*COX, *([f"evaluation.times=[{risk['time']}]"] if risk else [])]
    results, messages = None, []
    while results is None and len(messages) < 3 and all(map(guess, messages)):
        try:
            results = trained(*keys, *(key for message in messages for key in guess(message)))
        except InputError as error:
            messages.append(str(error))
    assert all(word in messages[0] for word in case.get("mentions", []))
    assert messages or not case.get("refused")
    if results is None:
        assert not {"trains", "n", "most_terms"} & set(case)
        return
    metrics, terms = results.metrics["train"], results.tables["coefficients"]["term"]
    assert (metrics["n"], metrics["events"]) == (case.get("n", metrics["n"]), case.get("events", metrics["events"]))
    assert len(terms) <= case.get("most_terms", len(terms))
    assert terms.str.startswith(case.get("keeps_or_asks", "")).any()
    if risk and "where" not in risk and f"S_{risk['time']}" in results.predictions:
        found = results.predictions.get(f"F_{risk['time']}", 1 - results.predictions[f"S_{risk['time']}"])
        assert found.mean() == approx(risk["truth"], abs=risk["within"])


@pytest.mark.parametrize("study", designed.STUDIES, ids=lambda study: study.__name__)
@settings(max_examples=2)
@given(st.integers(0, 24))
def test_a_design_is_named_from_its_values_alone(study, seed):
    assert designed.verdict(study, seed) == "named"


def test_matched_sets_give_hazard_ratios_and_no_absolute_risk_anywhere():
    survcli("train", *NESTED, *COX, *QUICK, "evaluation.regression_details=true", "evaluation.by=sex", "--out", "run")
    survcli("evaluate", "run/predictions.csv", "tracking.enabled=false", "evaluation.resamples=20", "--out", "file")
    coefficients = pd.read_csv("run/tables/coefficients.csv", index_col="term")
    assert coefficients.loc["marker", "coef"] == approx(np.log(1.65), abs=2 * coefficients.loc["marker", "se"])
    absolute = {"calculator", "equation", "risk_groups", "survival_by", "calibration", "decision_curve"}
    assert not absolute & {file.stem for folder in ("run", "file") for file in Path(folder).rglob("*")}
    assert "median survival" not in Path("run/tables/cohort.csv").read_text()
    predicted = invoked("predict", "run", DESIGNS / "nested_case_control.csv")
    for rows in (pd.read_csv(io.StringIO(predicted.stdout)), pd.read_csv("run/predictions.csv")):
        assert rows["risk"].notna().all()
        assert rows.filter(regex="S_|F_|median|squared|expected").empty
    assert "not a cohort" in refused("predict", "run", DESIGNS / "nested_case_control.csv", "--times", "5")


@pytest.mark.parametrize("keys", [["loss=weibull"], ["data.treatment=sex"]])
def test_what_needs_a_cohort_refuses_matched_sets(keys):
    with pytest.raises(InputError, match="not a cohort"):
        trained(*NESTED, *COX, *keys)


@pytest.mark.parametrize("key", ["data.drop=[wt]", "data.features=[age,marker]", "model.formula=marker"])
def test_a_weight_that_is_passed_over_takes_the_absolute_risks_with_it(key):
    results = trained(*table(DESIGNS / "case_cohort.csv", "years", "stroke"), *COX, key)
    assert "That assumes that the rows are a whole cohort" in results.conclusion
    assert results.predictions.filter(like="S_").empty


def test_a_dropped_entry_is_named_as_an_assumption_until_it_is_trusted():
    source = *saved(designed.delayed_entry(RNG)), "data.time=t", "data.event=e", "data.drop=[v]"
    assert "observed from time zero" in prepared(*source).remarks.alerts[0]
    assert not prepared(*source, "data.trust=[v]").remarks.alerts


def test_an_entry_in_another_unit_comes_with_its_factor():
    frame = designed.delayed_entry(np.random.default_rng(1))
    source = *saved(frame.assign(v=frame["v"] * 7)), "data.time=t", "data.event=e"
    line = refusal(*source).partition("(delayed entry), add ")[2].partition("\n")[0]
    assert prepared(*source, *shlex.split(line)).cohort.entry == approx(frame["v"])


def test_the_strata_and_clusters_of_a_survey_are_no_covariates():
    source = *table(DESIGNS / "survey_weights.csv", "permth_exm", "mortstat"), "data.weight=WTMEC2YR"
    found = prepared(*source, *guess(refusal(*source)))
    assert list(found.cohort.covariates) == ["RIDAGEYR", "RIAGENDR", "LBXCRP_z"]
    assert "the intervals are too narrow" in found.remarks.alerts[0]


@pytest.mark.parametrize("name", ["weight", "wt", "tumour_weight"])
def test_a_body_weight_is_a_covariate(name):
    assert name in prepared(*saved(clean().assign(**{name: RNG.normal(75, 18, 200).round(1)}))).cohort.covariates


@pytest.mark.parametrize(("time", "event"), [("icu_los", "dead"), ("days", "hospital_expire_flag")])
def test_discharge_is_asked_about_under_other_names(time, event):
    source = *saved(clean().rename(columns={"time": time, "event": event})), f"data.time={time}", f"data.event={event}"
    assert guess(refusal(*source)) == ["data.competing=[0]"]
    assert prepared(*source, "data.competing=[]").cohort.outcome.competing is None


def test_discharge_competes_beside_a_transfer():
    frame = clean().assign(event=np.where(clean()["event"], "Expired", np.resize(["Alive", "Transferred"], 200)))
    source = *saved(frame.rename(columns={"time": "los"})), "data.time=los", "data.event_value=Expired"
    assert prepared(*source, *guess(refusal(*source))).cohort.outcome.any_event.all()


def test_a_time_that_is_only_a_bound_is_named():
    assert "left-censored" in refusal(*saved(clean().assign(time=["<6", "<6", *clean()["time"][2:]])))


def test_an_entry_with_a_few_blanks_is_no_leak():
    frame = designed.delayed_entry(np.random.default_rng(1))
    message = refusal(*saved(frame.assign(v=frame["v"].mask(frame.index % 40 == 0))), "data.time=t", "data.event=e")
    assert "data.entry=v" in message
    assert not guess(message)


@pytest.mark.parametrize(
    ("name", "labels", "mentions"),
    [
        ("cens", [-1, 0, 1], "left-censored"),
        ("kind", ["Interval", "Exact", "Right"], "interval-censored"),
        ("kind", ["left censored", "event", "lost"], "left-censored"),
        ("kind", ["none", "right"], "unclear"),
        ("kind", ["A", "B", "kind"], "unclear"),
    ],
)
def test_no_event_is_guessed_without_evidence(name, labels, mentions):
    frame = clean().drop(columns="event").assign(**{name: np.resize(labels, 200)})
    message = refusal(*saved(frame), f"data.event={name}")
    assert mentions in message
    assert "data.event_value=" not in message


def test_the_siblings_of_a_follow_up_form_are_asked_about():
    frame, relapsed = clean(), RNG.random(200) < 0.4
    frame = frame.assign(
        new_tumor_event_dx_days_to=(frame["time"] * RNG.random(200)).round().where(relapsed),
        new_tumor_event_site=np.where(relapsed & (RNG.random(200) < 0.5), RNG.choice(["Lung", "Bone"], 200), None),
        where_found=np.where(relapsed & (RNG.random(200) < 0.5), RNG.choice(["scan", "clinic"], 200), None),
        treatment_outcome_first_course=RNG.choice(["Complete Remission/Response", "Progressive Disease"], 200),
    )
    source = *saved(frame), "data.drop=[new_tumor_event_dx_days_to]"
    assert list(prepared(*source, *guess(refusal(*source))).cohort.covariates) == ["age", "sex", "stage", "marker"]


def test_columns_outside_the_formula_never_block_or_alarm():
    frame = clean().assign(months=clean()["time"] / 30, coded=clean()["age"].mask(clean().index < 4, 999))
    frame = frame.assign(cause=np.where(frame["event"], "C50", None), size=["?x", *RNG.normal(size=199).round(2)])
    found = prepared(*saved(frame), "model=linear", "model.formula=sex")
    assert not found.remarks.alerts
    assert list(found.cohort.covariates) == ["age", "sex", "stage", "marker"]
    assert "data.drop=[months" in refusal(*saved(frame), "model=linear", "model.formula=sex + months")


def simulated(frame, *keys):
    return *saved(frame), "data.time=t", "data.event=e", *keys


def closed_cohort():
    """Return a cohort whose censored patients are all followed to the end, so that no case was expected to leave."""
    frame, failure = designed.population(np.random.default_rng(2), 1500, 0.015)
    end = frame["t"].max()
    return frame.assign(t=np.minimum(failure, end).round(3), e=1 * (failure < end))


@pytest.mark.parametrize("share", [0.3, 0.75])
def test_a_large_subcohort_is_never_a_covariate_or_a_leak(share):
    frame, drawn = closed_cohort(), np.random.default_rng(0).random(1500) < share
    kept, weight = drawn | (frame["e"] == 1), round(1 / share, 2)
    assert guess(refusal(*simulated(frame.assign(v=np.where(frame["e"], 1, weight))[kept]))) == ["data.weight=v"]
    for flag in (1 * drawn, np.where(drawn, weight, 1)):  # as a weight, the second would count some cases many times
        message = refusal(*simulated(frame.assign(v=flag)[kept]))
        assert "case-cohort" in message
        assert "data.weight=v" not in message


@pytest.mark.parametrize(
    "source",
    [
        (*table(DESIGNS / "case_cohort_flag.csv", "years", "stroke"), "data.trust=[subcohort]"),
        (*NESTED[:-1], "data.trust=[years]"),
    ],
)
def test_taking_the_values_as_they_are_makes_no_cohort(source):
    assert prepared(*source).cohort.outcome.outcome_sampled.all()


def test_matched_sets_that_lost_some_rows_are_still_no_cohort():
    frame = pd.read_csv(DESIGNS / "nested_case_control.csv").sample(frac=0.85, random_state=0)
    source = *saved(frame), "data.time=years", "data.event=case"
    assert prepared(*source, *guess(refusal(*source))).cohort.outcome.outcome_sampled.all()


def test_a_row_for_each_transition_is_no_matched_set():
    frame = clean().assign(id=range(200), start=0)
    rows = pd.concat([frame.assign(to=2), frame.assign(to=3, event=1 - frame["event"])])
    for keys in ([], ["data.entry=start"]):
        message = refusal(*saved(rows), *keys)
        assert "multi-state" in message
        assert not guess(message)


def test_the_estimator_gives_matched_sets_no_curves():
    frame = pd.read_csv(DESIGNS / "nested_case_control.csv")
    columns, outcome = frame[["marker", "set"]], Surv.from_arrays(frame["case"] == 1, frame["years"])
    model = SurvivalEstimator("linear", settings=["data.strata=set"]).fit(columns, outcome)
    assert model.score(columns, outcome) > 0.55
    with pytest.raises(ValueError, match="not a cohort"):
        model.predict_survival_function(columns)


def test_a_survey_is_recognised_by_its_clusters_and_keeps_one_weight():
    frame = pd.read_csv(DESIGNS / "survey_weights.csv")
    keys = "data.time=permth_exm", "data.event=mortstat"
    message = refusal(*saved(frame.drop(columns="WTMEC2YR")), *keys)
    assert "data.weight" in message
    assert not guess(message)
    source = *saved(frame.assign(WTINT2YR=frame["WTMEC2YR"] * 0.9)), *keys, "data.weight=WTMEC2YR"
    assert list(prepared(*source, *guess(refusal(*source))).cohort.covariates) == ["RIDAGEYR", "RIAGENDR", "LBXCRP_z"]


@pytest.mark.parametrize("fault", ["some are after the end", "some are blank", "it is in weeks"])
def test_an_untidy_entry_is_still_offered(fault):
    frame = pd.read_csv(DESIGNS / "left_truncated.csv")
    entry, rows = frame.pop("months_dx_to_sequencing"), frame.index
    entry = {
        "some are after the end": entry.mask(rows % 100 == 0, frame["os_months"] + 1),
        "some are blank": entry.mask(rows % 7 == 0),
        "it is in weeks": (entry * 4.348).round(1),
    }[fault]
    message = refusal(*saved(frame.assign(v=entry)), "data.time=os_months", "data.event=died")
    assert "data.entry=v" in message
    assert not guess(message)


@pytest.mark.parametrize("waiting", ["Still in hospital", "Inpatient"])
def test_those_who_are_still_in_hospital_are_censored(waiting):
    frame = clean().assign(event=np.where(clean()["event"], "Died", np.resize(["Recovered", waiting], 200)))
    assert guess(refusal(*saved(frame), "data.event_value=Died")) == ["data.competing=[Recovered]"]


@pytest.mark.parametrize("event", ["death_after_discharge", "nursing_home"])
def test_an_event_outside_hospital_has_no_competing_discharge(event):
    assert not prepared(*saved(clean().rename(columns={"event": event})), f"data.event={event}").remarks.alerts


@pytest.mark.parametrize("code", [0, np.inf])
def test_an_open_interval_is_named_under_any_code(code):
    frame = pd.read_csv(DESIGNS / "interval.csv").rename(columns={"left": "v", "right": "time"})
    assert "interval-censored" in refusal(*saved(frame.assign(time=frame["time"].where(frame["event"] == 1, code))))


def test_bounds_are_named_where_every_patient_has_the_event():
    assert "interval-censored" in refusal(*saved(pd.read_csv(DESIGNS / "interval.csv").dropna()), "data.time=right")


def test_the_time_of_the_event_in_another_unit_is_no_bound():
    frame = clean().assign(hours=(24 * clean()["time"]).where(clean()["event"] == 1))
    assert list(prepared(*saved(frame)).remarks.left_out) == ["hours"]


def test_left_censoring_is_named_in_a_column_of_its_own():
    message = refusal(*saved(clean().assign(left_censored=clean()["event"] * (np.arange(200) % 9 == 0))))
    assert "left-censored" in message
    assert not guess(message)


def test_the_first_of_close_landmarks_is_offered():
    frame = closed_cohort().assign(patient=range(1500))
    steps = dict(zip(["start", "early", "late"], [0, *frame["t"].quantile([0.01, 0.02])], strict=True))
    stack = [
        frame[frame["t"] > step].assign(v=label, t=lambda rows, step=step: rows["t"] - step)
        for label, step in steps.items()
    ]
    assert guess(refusal(*simulated(pd.concat(stack)))) == ["data.where=[v=start]"]


def test_a_term_that_often_is_the_lifetime_is_asked_about():
    rng = np.random.default_rng(0)
    term, censoring = rng.choice([6, 12, 24, 36, 48], 200), rng.integers(1, 120, 200)
    failure = term + (rng.random(200) < 0.4) * rng.integers(1, 30, 200)
    message = refusal(
        *saved(clean().assign(term=term, time=np.minimum(failure, censoring), event=1 * (failure <= censoring)))
    )
    assert "known from the start" in message
    assert not guess(message)


def test_tables_of_r():
    def source(name, time, event):
        return table(shared(f"r-tables/{name}.csv"), time, event)

    assert not prepared(*source("myeloid", "futime", "death"), "model=linear", "model.formula=trt").remarks.alerts
    assert "alk.phos" in prepared(*source("pbc_trial", "time", "status"), "data.event_value=2").cohort.covariates
    nafld = prepared(*source("nafld_caseid", "futime", "status")).cohort
    assert nafld.id_column == "id"
    assert "case.id" not in nafld.covariates
    states = *source("multistate", "tstop", "event"), "data.entry=tstart", "data.event_value=relapse"
    assert all("multi-state" in refusal(*states, f"data.competing={causes}") for causes in ("[]", "[death,transplant]"))
    periods = *source("veteran_split", "time", "status"), "data.entry=tstart", "data.categorical=[period]"
    found = prepared(*periods, "model=linear", "model.formula=trt + karno:period")
    assert "period" in found.cohort.covariates
    assert not found.remarks.alerts
