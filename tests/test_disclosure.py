"""The rule of five, in Table 1, in the report and in what an MLflow server gets."""

import itertools
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from survcli.disclosure import FEW, HIDDEN, Mask, hidden_counts, in_full, is_few, private
from survcli.evaluation.cohort_table import describe
from survcli.store.formats import write_json
from survcli.store.saved_model import load_model
from survcli.tracking.contents import holds_pretrained_encoder, uploads
from survcli.validation.external import beside_development
from tests.support import QUICK, clean, prepared, saved, survcli

SECRETS = ("Vatican", "achondroplasia", "Zq-77", "doctor=JK", "doctor = JK", "13.3771")


def bounds(text, count):
    if text == FEW:
        return 0, 4
    return (0, 10**6) if text == HIDDEN else tuple(map(int, text.split(" to "))) if text else (count, count)


@settings(max_examples=150)
@given(arrays(int, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=4), elements=st.integers(0, 14)))
def test_no_small_count_can_be_recovered_by_subtraction(counts):
    """Another table has the same printed cells and sizes of groups, and a different value in each small cell."""
    if counts.sum(0).min() < 5 or (counts.sum(1) > 0).sum() < 2:
        return
    whole = np.column_stack([counts.sum(1), counts])
    texts = hidden_counts(whole, has_total=True)
    low, high = np.vectorize(bounds)(texts, whole)
    assert ((low <= whole) & (whole <= high)).all()
    movable = np.zeros(whole.shape, bool)
    for rows in itertools.permutations(range(len(counts)), 2):
        for columns in [
            *itertools.permutations(range(1, whole.shape[1]), 2),
            *((0, j) for j in range(1, whole.shape[1])),
        ]:
            move = np.zeros_like(whole)
            move[np.ix_(rows, columns)] = np.outer([1, -1], [1, -1 if columns[0] else 1])
            if ((low <= whole + move) & (whole + move <= high)).all():
                movable |= move != 0
    assert movable[is_few(whole)].all()


def test_a_tiny_group_cannot_be_described_by_subtracting_the_others():
    texts = hidden_counts(np.array([[50, 0, 20, 30], [41, 1, 20, 20], [60, 0, 30, 30]]), has_total=True)
    assert (texts != "").sum(1).tolist() == [2, 2, 2]


def test_a_mask_takes_out_labels_and_leaves_the_reports_own_words():
    mask = Mask({"stage": ["high", "T4b"], "centre": ["Vatican City"]})
    sentence = f'stage=high, "T4b", Vatican City and {private("P-17")}, but a high risk and stage=T4bis.'
    assert (
        mask.text(sentence) == 'stage=(rare 1), "(rare 2)", (rare 3) and (withheld), but a high risk and stage=T4bis.'
    )
    assert "and P-17, but" in in_full(sentence)
    table = pd.DataFrame({"covariate": ["stage", "risk"], "level": ["high", "high"], "x": [1, 2]})
    assert mask.table(table)["level"].tolist() == ["(rare 1)", "high"]


def planted():
    rng = np.random.default_rng(0)
    cohort = clean()[["time", "event"]].astype({"time": float})
    cohort = cohort.assign(x=rng.standard_normal(200), site=["north", "south"] * 100)
    cohort["disease"], cohort["ward"] = rng.choice(["asthma", "gout"], 200), rng.choice(["east", "west"], 200)
    cohort.loc[3, ["site", "time", "event"]] = "Vatican", 13.3771, 1
    cohort.loc[[5, 6, 7], "disease"] = "achondroplasia"
    cohort.loc[9, "ward"] = "Zq-77"
    cohort["doctor"] = ["AB"] * 90 + ["JK"] + ["CD"] * 109
    return cohort


def contents(path):
    for file in [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file()):
        if file.suffix == ".docx":
            yield file, zipfile.ZipFile(file).read("word/document.xml").decode()
        else:
            yield file, file.read_text(errors="replace")


@pytest.mark.parametrize(
    "keys",
    [["data.strata=site"], ["data.strata=site", "loss=weibull", "split=none"], ["split=kfold", "split.column=site"]],
    ids=["strata", "strata as a covariate", "folds"],
)
def test_nothing_that_leaves_the_machine_has_a_rare_label(keys):
    shown = ("evaluation.regression_details=true", "evaluation.effects=true", "report.word=true")
    quick = [key for key in QUICK if key.partition("=")[0] not in " ".join(shown)]
    groups = ("evaluation.by=disease", "evaluation.subgroups=[ward]")
    survcli("train", *saved(planted()), "model=linear", *quick, *shown, *groups, *keys, "--out", "run")
    secrets = SECRETS if "data.strata=site" in keys else SECRETS[:-1]  # without strata, a time is tied to no label
    names = []
    for path in itertools.chain(uploads(Path("run"), False, False), Path("run").glob("calculator.html")):
        names.append(path.name)
        for file, text in contents(path):
            assert [secret for secret in secrets if secret in text] == [], file
        if path.name == "model":
            assert "(rare 1)" in load_model(path)[0].model.inputs.columns["disease"]
    assert {"model", "calculator.html", "tables.docx"} <= set(names)
    assert "achondroplasia" in load_model(Path("run/model"))[0].model.inputs.columns["disease"]
    for name in ("cohort", "cohort_by"):
        assert not re.search(r",[1-4] \(\d+%", Path(f"run/tables/{name}.csv").read_text())


@pytest.mark.parametrize("common", ["died of cancer", "alive"], ids=["pooled", "alone"])
def test_a_rare_competing_cause_stays_on_the_machine(common):
    cohort = planted()[["time", "x"]].assign(event=["alive", "relapse", common, "relapse"] * 50)
    cohort.loc[[0, 4, 8], "event"] = "died of kuru"
    keys = "data.event_value=relapse", "model=linear", *QUICK, "evaluation.regression_details=true"
    survcli("train", *saved(cohort), *keys, "--out", "run")
    assert Path("run/tables/equation.csv").exists()
    for path in itertools.chain(uploads(Path("run"), False, False), Path("run").glob("calculator.html")):
        assert [file for file, text in contents(path) if "kuru" in text] == []
    assert "died of kuru" in load_model(Path("run/model"))[1].schema_.causes


def test_a_rare_cause_in_the_reports_own_words_is_not_hidden():
    cohort = planted()[["time", "x"]].assign(event=["alive", "relapse"] * 100)
    cohort.loc[[0, 4, 8], "event"] = "competing"
    assert not prepared(*saved(cohort), "data.event_value=relapse").schema.mask.aliases


def test_small_counts_of_a_groups_events_and_of_those_at_risk_stay_in_the_run_folders_csv_files():
    cohort = planted().assign(ward=["east"] * 188 + ["west"] * 12)
    cohort.loc[188:, ["time", "event"]] = np.column_stack([np.linspace(0, cohort["time"].max(), 13)[1:], [1, 0, 0] * 4])
    survcli("train", *saved(cohort), "model=linear", "split=none", *QUICK, "evaluation.by=ward", "--out", "run")
    assert pd.read_csv("run/tables/survival_by.csv")["events"].iloc[-1] == 4
    assert "| west | 12 | \\<5 |" in Path("run/tables/survival_by.md").read_text()
    sent = {
        path.name: pd.read_csv(path / "survival_by.csv", dtype=str)
        for path in uploads(Path("run"), False, False)
        if path.name in ("tables", "figures")
    }
    assert " to " in sent["tables"]["events"].iloc[0]
    assert sent["tables"]["events"].iloc[1] == FEW
    assert set(sent["figures"]["at_risk"]) & {FEW, *"1234"} == {FEW}


@pytest.mark.parametrize(
    ("encoder", "weights", "stays"),
    [("uni_v1", "pretrained", True), ("resnet18", "mine.safetensors", True), ("resnet18", "random", False)],
)
def test_a_pretrained_encoder_stays_on_the_machine_even_with_consent_for_patients(encoder, weights, stays):
    estimator = {"encoder": encoder, "weights": weights}
    assert holds_pretrained_encoder({"image": estimator}) == stays
    Path("model").mkdir()
    write_json(Path("model/model.json"), {"estimator": estimator})
    assert list(uploads(Path(), True, False)) == ([] if stays else [Path("model")])
    assert list(uploads(Path(), True, True)) == [Path("model")]


def test_a_weighted_table_has_weighted_means_and_shares():
    frame = planted().assign(w=lambda rows: np.exp(rows["x"] / 2))
    cohort = prepared(*saved(frame), "data.weight=w", "split=none").cohort
    lines = describe(cohort, {"train": np.arange(200)}).set_index("characteristic")["train"]
    assert lines["x, weighted mean (SD)"].startswith(f"{np.average(frame['x'], weights=frame['w']):.3g} (")
    share = np.average(frame["event"], weights=frame["w"])
    assert lines["events"] == f"{frame['event'].sum()} ({share:.0%} weighted)"


def test_a_number_is_described_alike_in_two_cohorts():
    frame = clean()[["time", "event"]].assign(
        edema=np.arange(200) % 3 / 2, flag=np.arange(200) % 2, x=np.sin(range(200))
    )
    cohort = prepared(*saved(frame), "split=none").cohort
    new = cohort[((frame["edema"] < 1) & (frame["flag"] == 0)).to_numpy()]
    table = beside_development(describe(cohort, {"train": np.arange(200)}), new, "test").set_index("characteristic")
    assert table.filter(regex="edema|flag", axis=0)["test"].to_dict() == {
        "edema, median (IQR)": "0.0 (0.0 to 0.5)",
        "flag = 1": "0 (0%)",
    }
