"""calculator.html, filled in by a real browser and compared with `predict`."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.api import SavedModel
from survcli.commands.train import Train
from survcli.evaluation.predictors import refits
from survcli.evaluation.predictors.calculator import whole_numbers
from survcli.report.calculator import write_calculator
from survcli.report.wording import Wording
from survcli.store.preparation import prepare
from survcli.validation.recalibration import recalibrate
from tests import follow_up
from tests.support import COX, QUICK, configured, saved, survcli
from tests.truth.cohorts import DESIGNS
from tests.truth.regression import cohort_of, fitted

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
)
MARKUP = "</script><b>&amp;"  # a level, and a part of a column's name
SINGLE, COMPETING, BRIEF = "data.competing=[]", "data.competing=[2]", "trainer.max_epochs=12"
REFITS, SURVIVED = "evaluation.refits=3", "Already free of events for"
COMPLETE = "data.features=[x1,x3,nodes,smokes,centre,year]"  # a regression with many blanks has no intervals
INTERVALS = "data.current_status=true"
MODELS = {
    "cox": ("model=linear", COMPLETE, SINGLE, "data.strata=centre"),
    "formula": ("model=linear", SINGLE, "model.formula=. + rcs(x1, 4) * centre + log(nodes + 1):x2 + pmin(x3, 1)^2"),
    "ridge": ("model=linear", COMPLETE, REFITS, SINGLE, "model.penalty=50"),
    "weibull": ("model=linear", COMPLETE, "loss=weibull", SINGLE),
    "breslow": ("model=linear", COMPLETE, REFITS, "loss.ties=breslow", COMPETING),
    "recalibrated": ("model=linear", "loss=concordance", COMPETING),
    "fine_gray": ("model=linear", COMPLETE, REFITS, "loss=fine_gray", COMPETING),
    "entry": ("model=linear", COMPLETE, SINGLE, "data.entry=entry"),
    "smooth_causes_from_entry": ("model=linear", COMPLETE, REFITS, "loss=weibull", COMPETING, "data.entry=entry"),
    "ensemble": (REFITS, SINGLE, BRIEF, "model.folds=2", "model.temperature=1000", "data.strata=centre"),
    "ensemble_of_causes": (REFITS, COMPETING, BRIEF, "model.folds=2", "data.strata=centre"),
    "large_ensemble": (REFITS, SINGLE, BRIEF, "model.folds=2", "model.many_rows=50"),
    "ensemble_under_cox": (SINGLE, BRIEF, "model.folds=2", "loss=cox"),
    "ensemble_from_entry": (REFITS, SINGLE, BRIEF, "model.folds=2", "data.entry=entry"),
    "recalibrated_ensemble": (COMPETING, BRIEF, "model.folds=2"),
    "mlp_over_time": ("model=mlp", "loss=time_varying", SINGLE, BRIEF, "model.restarts=1"),
    "mlp": ("model=mlp", "loss=exponential", SINGLE, BRIEF, "model.folds=2"),
    "gated": ("model=gated", "loss=time_varying", COMPETING, BRIEF, "model.restarts=1"),
    "deepsurv": ("model=deepsurv", SINGLE, BRIEF, "model.restarts=1", "data.drop=[x5,x6]"),
    "intervals": (REFITS, INTERVALS, BRIEF, "model.folds=2"),
    "regression_of_intervals": ("model=linear", COMPLETE, INTERVALS),
    "selu": ("model=deepsurv", "model.activation=selu", COMPETING, BRIEF, "model.restarts=1"),
}
# This fills in each page's form as a user would, by the labels, and reports what the page then shows.
USER = """<body><script>
const answers = {};
function fillIn(page, patient) {
  for (const label of page.querySelectorAll("label")) {
    const value = patient[label.textContent], input = label.control;
    if (value === undefined) continue;
    input.value = value ?? (input.options ? "not known" : "");
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }
  if (patient.keep) page.getElementById("keep").click();
  const all = (selector, read) => [...page.querySelectorAll(selector)].map(read);
  return {
    incidence: all("#risks tr", (row) => Number(row.dataset.incidence)),
    bounds: all("#risks tr", (row) => [row.dataset.lower, row.dataset.upper]),
    answers: all(".answer strong", (cell) => cell.textContent),
    remarks: all(".answer .remark", (cell) => cell.textContent),
    axis: all("#chart > text:not(.reading)", (cell) => cell.textContent),
    percent: all("#risks .own", (cell) => cell.textContent),
    contributions: Object.fromEntries(all("#drivers tr", (tr) => [tr.cells[0].textContent, +tr.dataset.contribution])),
    risk: Number(page.getElementById("score").dataset.risk),
    refused: all("[aria-invalid=true]", (input) => input.labels[0].textContent),
    refusal: page.getElementById("refusal").textContent,
    markup: all("b", String).length,
  };
}
for (const [name, [source, patients]] of Object.entries(PAGES)) {
  const frame = Object.assign(document.createElement("iframe"), { srcdoc: source });
  frame.onload = () => {
    answers[name] = patients.map((patient) => fillIn(frame.contentDocument, patient));
    document.title = JSON.stringify(answers);
  };
  document.body.append(frame);
}
</script>"""


def patients():
    frame, rng = follow_up.two_causes(240, 0), np.random.default_rng(1)
    return frame.assign(
        x2=frame["x2"].mask(rng.random(240) < 0.15),  # enough blanks for a term of their own
        x3=frame["x3"].mask(frame.index == 1),
        nodes=rng.poisson(3, 240),
        smokes=rng.integers(0, 2, 240),
        centre=rng.choice(["north", "south"], 240),
        entry=np.where(frame["time"] > 2, rng.choice([0, 1, 2], 240), 0),
        time=np.ceil(frame["time"] * 20) / 20,
        year=rng.integers(1980, 1994, 240),
        **{f"type {MARKUP}": rng.choice(["a", MARKUP, None], 240)},
    ).rename(index=str)


def calculator(frame, settings, is_recalibrated):
    """The page and the saved model, without the rest of a run folder."""
    frame = frame if "entry" in str(settings) else frame.drop(columns="entry")
    frame = frame.assign(event=frame["event"].clip(upper=1)) if INTERVALS in settings else frame
    config = configured(*saved(frame), "data.event_value=1", "split=none", "evaluation.times=[3,5.5,8]", *settings)
    config = replace(config, evaluation=config.evaluation.replace(saves_model_=True))
    results = Train().fit_and_evaluate(config, prepare(config), None)
    if is_recalibrated:
        others = prepare(config).prepared.cohort[np.arange(150)]
        updated = recalibrate(results.predictor, results.training_patients[:0], others, "slope", config.evaluation)
        results = replace(updated, layout=results.layout)
    write_calculator(Path(), MARKUP, results, Wording())
    return Path("calculator.html").read_text(), SavedModel(results.predictor, results.layout)


def values_in(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page)[1])


def in_browser(pages):
    given = json.dumps(pages).replace("<", r"\u003c")
    Path("user.html").write_text(f"<!doctype html><meta charset=utf-8><script>const PAGES = {given}</script>{USER}")
    command = [BROWSER, *FLAGS, f"--user-data-dir={Path('profile').resolve()}", "--dump-dom"]
    done = subprocess.run([*command, Path("user.html").resolve().as_uri()], capture_output=True, text=True, timeout=300)
    title = re.search("<title>({.*?)</title>", done.stdout)
    assert title, done.stderr[-2000:]
    return json.loads(html.unescape(title[1]))


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None, reason="needs chromium")
@pytest.mark.filterwarnings("ignore::survcli.errors.InputWarning")
def test_a_browser_gives_the_numbers_of_predict_and_refuses_the_rest(monkeypatch):
    monkeypatch.setattr(
        refits, "STEPS", 1
    )  # Asked for the page's times, predict then integrates the refits over those.
    frame = patients()
    extremes = [frame[name].idxmax() for name in ("x1", "nodes")] + [frame["x2"].idxmin()]
    new = frame.loc[list(dict.fromkeys([*frame.index[:8], *extremes]))].drop(columns=["time", "event"])
    new.loc["2", "smokes"] = np.nan
    typed = json.loads(
        new.rename(columns={"entry": "Free of events at"}).to_json(orient="records", double_precision=15)
    )
    pages, expected = {}, {}
    for name, settings in MODELS.items():
        page, model = calculator(frame, settings, name.startswith("recalibrated"))
        pages[name], expected[name] = (page, typed), model.predict(new, contributions=True)
        if "lower_F_3" in expected[name]:
            on_its_times = model.predict(new, times=[time for time in values_in(page)["times"] if time])
            expected[name].update(on_its_times.filter(regex="^(lower|upper)_"))
        if name in ("cox", "weibull", "breslow"):
            pages[f"{name} from now"] = page, [patient | {SURVIVED: "1,0"} for patient in typed]
            expected[f"{name} from now"] = model.predict(new.assign(so_far=1), survived="so_far", times=[3, 5.5])
        if name == "cox":
            at_another_time = 1 - model.predict(new[:1], times=[4])["S_4"].item()
    wrong = [{"nodes": each} for each in (int(frame["nodes"].max()) + 1, -1, "2.5", "2,5", "0x2", 2)]
    steps = [typed[0] | {"By time": "4", "keep": True}, {"x1": "-1,5"}, {"x1": -1.5}, {"year": 1993}, {"year": 2020}]
    steps += [{"x3": None}, {"By time": "400"}]
    answers = in_browser(pages | {"wrong": (pages["cox"][0], wrong), "steps": (pages["cox"][0], steps)})

    for name, table in expected.items():
        incidence = table.filter(regex=r"^F_[\d.]+$") if "F_3" in table else 1 - table.filter(regex="^S_")
        found, parts = pd.DataFrame(answers[name]), table.filter(like="contribution_")
        is_interpolated = name.endswith("from now")  # the page may hold neither the time survived nor the end
        reached = slice(incidence.shape[1])
        assert np.array(found["incidence"].tolist())[:, reached] == approx(
            incidence, abs=0.03 if is_interpolated else 1e-6
        ), name
        assert found["risk"].to_numpy() == approx(table["risk"], abs=1e-6), name
        contributions = pd.DataFrame(found["contributions"].tolist()).add_prefix("contribution_")
        assert contributions[parts.columns].to_numpy() == approx(parts.to_numpy(), abs=1e-6), name
        assert found["percent"][0][-1] == f"{found['incidence'][0][-1]:.1%}"
        assert not found["markup"].any()
        bounds = np.array(found["bounds"].tolist(), float)[:, reached]
        assert (
            np.isfinite(bounds).any() == ("lower_S_3" in table) == bool({REFITS, COMPLETE} & {*MODELS[name.split()[0]]})
        )
        if "lower_S_3" in table:
            own = (
                table.filter(regex=f"^(lower|upper)_{'F' if 'F_3' in table else 'S'}").to_numpy().reshape(bounds.shape)
            )
            own = own if "F_3" in table else 1 - own[..., ::-1]
            assert bounds == approx(own, abs=0.06 if is_interpolated else 5e-4, nan_ok=True), name

    *refused, corrected = answers["wrong"]
    assert all(each["refused"] == ["nodes"] and each["refusal"] and not each["incidence"] for each in refused)
    assert corrected["incidence"]
    assert not corrected["refusal"]

    kept, comma, point, last_year, later_year, blank, too_late = answers["steps"]
    assert kept["answers"] == [f"{at_another_time:.1%}"] * 2
    assert comma["answers"] == point["answers"] != kept["answers"]
    assert (comma["answers"][1], comma["axis"]) == (kept["answers"][1], kept["axis"])
    assert later_year["answers"] == last_year["answers"]
    assert "year is taken as 1993" in later_year["remarks"][0]
    assert "x3 is blank" in blank["remarks"][0]
    assert "as they were at the start" in answers["cox from now"][0]["remarks"][-1]
    assert too_late["refused"] == ["By time"]


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None, reason="needs chromium")
def test_four_results_print_on_one_sheet():
    page, _ = calculator(patients(), ("model=linear", SINGLE), False)
    user = """<script>
    for (const input of document.querySelectorAll("#form input[id^=covariate]")) input.value = 1;
    [...document.querySelectorAll("label")].find((each) => each.textContent === "year").control.value = 2020;
    update();
    for (const _ of KEPT) byId("keep").click();
    </script>"""
    Path("kept.html").write_text(page + user)
    command = [BROWSER, *FLAGS, f"--user-data-dir={Path('profile').resolve()}", "--print-to-pdf=kept.pdf"]
    subprocess.run([*command, Path("kept.html").resolve().as_uri()], capture_output=True, check=True, timeout=300)
    assert len(re.findall(rb"/Type\s*/Page\b", Path("kept.pdf").read_bytes())) == 1


def test_the_page_stands_alone_and_has_no_patients_values():
    frame = follow_up.two_causes(200, 0).assign(id=lambda frame: "patient-" + frame.index.astype(str))
    survcli("train", *saved(frame), "data.event_value=1", *COX, *QUICK, "report.labels=[x1=<Age>]", "--out", "run")
    page = Path("run/calculator.html").read_text()
    assert not re.search(r"https?:|\b(src|href)=|url\(|patient-\d|<Age>", page)
    assert "data." not in page.partition("<script")[0].replace("data. ", "")  # its reader sets no keys
    assert "Risk of the event (event = 1)" in page
    assert "cohort.csv: event = 1 by" in page
    values = values_in(page)
    assert values["labels"][0] == "<Age>"
    low, high = values["fields"][0]["range"]
    assert frame["x1"].min() - 0.1 < low < frame["x1"].min() < frame["x1"].max() < high < frame["x1"].max() + 0.1
    numbers = np.array(re.findall(r"-?\d+\.\d{9,}", page), float)
    assert not np.isclose(numbers[:, None], frame.drop(columns="id").to_numpy().ravel(), rtol=1e-12, atol=0).any()


def test_a_fraction_in_the_last_row_of_a_long_table_is_seen():
    rows = DESIGNS[0].cohort(12_000, 0).round({"x2": 0, "x3": 0})
    rows.loc[11_999, "x2"] = 0.5
    assert whole_numbers(fitted(cohort_of(rows[:200])), cohort_of(rows)) == ["x3"]


@pytest.mark.parametrize("settings", [("model=beran",), ("model=linear", "loss=logistic_hazard")], ids=str)
def test_an_unsupported_model_gets_a_note_and_no_page(settings):
    config = configured(*saved(follow_up.two_causes(80, 0)), "data.event_value=1", SINGLE, "split=none", *settings)
    results = Train().fit_and_evaluate(config, prepare(config), None)
    write_calculator(Path(), "", results, Wording())
    assert not Path("calculator.html").exists()
    assert any("no calculator.html" in note for note in results.notes)
