"""The user's own folds, whole sites, and what is reported of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.errors import InputError
from survcli.evaluation.compare import WIDENED
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.cox import CoxRegression
from survcli.validation.comparison import Contender, compare_runs
from tests.images import arguments, embedding, outcomes
from tests.support import (
    QUICK,
    SMALL_GRID,
    analysed,
    configured,
    prepared,
    read_json,
    saved,
    selected,
    survcli,
    trained,
)
from tests.visits import FOLLOW_UP, registry, visits

LINEAR = "model=linear", "loss=cox", "data.id=id"
TWO_FOLDS = "split=kfold", "split.folds=2"
FILES = "split=kfold", "split.files=splits"


def cohort(count=240, site_effect=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x, site = rng.standard_normal(count), rng.integers(12, size=count)
    time = rng.exponential(np.exp(-0.7 * x - site_effect * (site % 2)))
    frame = pd.DataFrame({"id": 1001 + np.arange(count), "x": x, "time": time, "event": 1 * (rng.random(count) < 0.8)})
    return (
        frame.assign(id=[f"TCGA-{s:02}-{n}" for s, n in zip(site, frame["id"], strict=True)]) if site_effect else frame
    )


def write_splits(*folds):
    """As CLAM writes them: with an index, and the shorter columns padded."""
    Path("splits").mkdir(exist_ok=True)
    for number, parts in enumerate(folds):
        pd.DataFrame({name: pd.Series(list(ids)) for name, ids in parts.items()}).to_csv(f"splits/splits_{number}.csv")
        Path(f"splits/splits_{number}_bool.csv").write_text(",train,val,test\n")


def concordance(rows):
    return harrell_c(Outcome.from_frame(rows), rows["risk"].to_numpy())


def test_a_column_gives_the_folds_their_patients_and_their_names():
    frame = cohort().assign(fold=np.resize([10, 0, 2], 240))
    results = trained(*saved(frame), *LINEAR, "split=kfold", "split.column=fold")
    rows, table = results.predictions, results.tables["folds"]
    assert rows["fold"].tolist() == frame["fold"].tolist()
    assert table["fold"].tolist() == [0, 2, 10]
    each = [concordance(own) for _, own in rows.groupby("fold")]
    summary = results.metrics["folds"]
    assert (summary["mean"]["c_index"], summary["sd"]["c_index"]) == approx((np.mean(each), np.std(each, ddof=1)))
    assert f"a mean of {np.mean(each):.3f}" in results.conclusion
    split = frame.drop(columns="fold").assign(split=np.where(frame["fold"] == 2, "test", "train"))
    alone = trained(*saved(split), *LINEAR, "split=column").predictions
    assert rows.query("fold == 2")["risk"].to_numpy() == approx(alone.query("split == 'test'")["risk"].to_numpy())


def test_classes_are_scored_in_folds_that_are_named_by_text():
    frame = cohort().assign(fold=np.resize(["b", "a"], 240), high=lambda frame: np.where(frame["time"] < 0.6, "y", "n"))
    frame.drop(columns=["time", "event"]).to_csv("classes.csv", index=False)
    given = "data=table", "data.path=classes.csv", "data.target=high", "data.id=id", "model=pnn"
    results = trained(*given, "split=kfold", "split.column=fold")
    right = (results.predictions["predicted"] == results.predictions["target"]).groupby(results.predictions["fold"])
    assert results.tables["folds"].set_index("fold")["accuracy"].to_dict() == approx(right.mean().to_dict())


def test_overlapping_test_sets_are_scored_whole_and_pooled_once():
    frame, rng = cohort(), np.random.default_rng(0)
    orders = [rng.permutation(frame["id"][:-10]) for _ in range(3)]
    write_splits(*({"train": ids[90:], "val": ids[60:90], "test": ids[:60]} for ids in orders))
    output = survcli("train", *saved(frame), *LINEAR, *FILES, *QUICK, "--out", "run")
    assert "Left out 10 patients whom no file of folds lists" in output
    rows, metrics = pd.read_csv("run/predictions.csv"), read_json("run/metrics.json")
    assert [set(own["id"]) for _, own in rows.groupby("fold")] == [set(ids[:60]) for ids in orders]
    assert (metrics["train"]["n"], metrics["test"]["n"]) == (230, rows["id"].nunique())
    assert metrics["folds"]["mean"]["c_index"] == approx(np.mean([concordance(own) for _, own in rows.groupby("fold")]))
    for number, source in enumerate(["run", "run/predictions.csv"]):
        survcli("evaluate", source, *QUICK, "--out", f"again{number}")
        again = read_json(f"again{number}/metrics.json")
        assert (again["test"]["c_index"], again["folds"]["sd"]["c_index"]) == approx(
            (metrics["test"]["c_index"], metrics["folds"]["sd"]["c_index"])
        )
    second = prepared(*saved(frame), *LINEAR, *FILES).fold(2)
    assert (set(second.train.ids), set(second.val.ids)) == (
        set(map(str, orders[1][90:])),
        set(map(str, orders[1][60:90])),
    )


def test_files_of_slides_without_a_test_column_are_tested_on_val_and_follow_edits():
    slides = [f"s{number}.a" for number in range(12)]
    for name in slides:
        embedding(name, np.ones((2, 4)))
    frame = outcomes(slides).assign(case=[f"c{number // 2}" for number in range(12)], time=np.arange(12) // 2 + 1)
    given = *arguments(frame, "embeddings"), "data.id=case", *FILES
    write_splits(
        {"train": slides[4:], "val": [f"{name}.svs" for name in slides[:4]]}, {"train": ["c0", "c1"], "val": ["c2"]}
    )
    found = prepared(*given)
    assert (list(found.fold(1).test.ids), found.fold(1).val, len(found.fold(2).train)) == (["c0", "c1"], None, 2)
    survcli("prepare", *given)
    write_splits({"train": slides[3:], "val": slides[:3]})
    assert "splits_0.csv has c1 in both train and test" in survcli("prepare", *given, status=2)


@pytest.mark.parametrize(
    ("in_table", "in_files"),
    [("{:04}", "{}.0"), ("{}", "{:04}"), ("{}.0", "{}"), ("TCGA.05.{:04}.01A", "TCGA-05-{:04}-01Z-00-DX1.a1.svs")],
)
def test_ids_are_found_however_a_program_has_respelled_them(in_table, in_files):
    numbers = np.arange(980, 1020)
    listed = list(map(in_files.format, numbers))
    write_splits({"train": listed[10:], "test": listed[:10]}, {"train": listed[:25], "test": listed[25:]})
    found = prepared(*saved(cohort(40).assign(id=list(map(in_table.format, numbers)))), *LINEAR, *FILES)
    assert [rows.tolist() for rows in found.groups().values()] == [list(range(10)), list(range(25, 40))]
    assert not found.remarks.alerts


@pytest.mark.parametrize(("name", "separator"), [("splits_{}_bool.csv", ","), ("splits_{}.csv", ";")])
def test_files_of_true_and_false_give_the_same_folds(name, separator):
    frame, half = cohort(40), np.arange(40) < 20
    Path("splits").mkdir()
    for number, test in enumerate([half, ~half]):
        flags = pd.DataFrame({"train": ~test, "val": False, "test": test}, frame["id"].to_numpy())
        flags.to_csv(Path("splits", name.format(number)), sep=separator)
        flags.sum().to_frame().T.to_csv(f"splits/splits_{number}_descriptor.csv")
    assert prepared(*saved(frame), *LINEAR, *FILES).folds.tolist() == [1] * 20 + [2] * 20


def test_numbered_slides_are_not_taken_for_the_cases_with_those_numbers():
    slides = list(map(str, range(1, 9)))
    for name in slides:
        embedding(name, np.ones((2, 4)))
    cases = np.array([6, 6, 5, 5, 4, 3, 2, 1])
    given = *arguments(outcomes(slides).assign(case=cases, time=cases), "embeddings"), "data.id=case", *FILES
    write_splits({"train": slides[4:], "test": slides[:4]}, {"train": slides[:4], "test": slides[4:]})
    assert set(prepared(*given).fold(1).test.ids) == {"5", "6"}
    write_splits({"train": slides[4:6], "test": slides[:4]})
    with pytest.raises(InputError, match="one case and of another's slide"):
        prepared(*given)


def test_small_folds_and_folds_without_events_leave_the_others_scored():
    frame = cohort().assign(fold=np.repeat(["a", "b", "few", "none", "tiny"], [110, 107, 10, 10, 3]))
    frame.loc[218:236, "event"], frame.loc[217, ["time", "event"]] = 0, (0.001, 1)
    results = trained(*saved(frame), *LINEAR, "split=kfold", "split.column=fold")
    table = results.tables["folds"].set_index("fold")
    assert table["c_index"].notna().to_dict() == {"a": True, "b": True, "few": True, "none": False}
    assert table["c_index_lower"].notna().tolist() == [True, True, False, False]
    assert results.metrics["folds"]["mean"]["c_index"] == approx(table["c_index"].mean())
    assert results.metrics["test"]["n"] == 240
    assert "the 3 of 5 folds that can be scored" in results.conclusion


@pytest.mark.parametrize(
    ("keys", "mentions"),
    [
        (["split.column=two"], "one fold only, but 1001 is in two"),
        (["split.group=two", "split.folds=2"], "one fold only"),
        (["split.group=two"], "split.folds=2"),
        (["split.column=split"], "Use split=column"),
        (["split.column=kept"], "kept!=test"),
        (["split.column=minus"], "minus!=-1"),
        (["split.group=barcode"], "needs TCGA's barcodes"),
        (["split.files=splits"], "none of the train ids of splits_0.csv"),
        (["split.files=nowhere"], "splits_0.csv"),
        (["split.files=splits", "split.column=two"], "Give only one"),
    ],
)
def test_folds_that_leak_or_mean_nothing_are_refused(keys, mentions):
    frame = cohort(40).assign(two=np.resize([1, 2], 40), split=np.resize(["train", "test"], 40), start=0.0)
    frame = frame.assign(kept=np.resize(["1", "2", "test"], 40), minus=np.resize([0, 1, -1], 40))
    later = frame[:1].assign(start=frame["time"][0], time=frame["time"][0] + 1, two=2)
    frame.loc[0, "event"] = 0
    write_splits(*[{"train": ["a"], "test": ["b"]}] * 2)
    with pytest.raises(InputError, match=mentions):
        prepared(
            *saved(pd.concat([frame, later])), *LINEAR, "data.entry=start", "data.features=[x]", "split=kfold", *keys
        )


def test_site_alone_is_scored_and_whole_sites_can_be_held_out():
    frame = cohort(600, site_effect=1.5)
    site = frame["id"].str[5:7]
    truth = concordance(frame.assign(risk=site.astype(int) % 2))
    mixed = trained(*saved(frame), *LINEAR, "evaluation.resamples=100")
    assert mixed.metrics["sites"]["c_index"] == approx(truth, abs=0.04)
    assert "Site alone (12 sites)" in mixed.conclusion
    test = mixed.predictions.query("split == 'test'")
    within = Outcome(test["time"].to_numpy(), test["event"].to_numpy(bool), pd.Categorical(test["id"].str[5:7]))
    assert mixed.metrics["sites"]["model_within_sites"] == approx(harrell_c(within, test["risk"].to_numpy()))

    apart = trained(*saved(frame), *LINEAR, "split=kfold", "split.folds=4", "split.group=barcode")
    assert apart.predictions.groupby("site")["fold"].nunique().max() == 1
    assert apart.tables["folds"]["n"].to_numpy() == approx(150, abs=20)
    assert apart.metrics["sites"]["held_out"]
    assert apart.metrics["sites"]["c_index"] == approx(truth, abs=0.04)

    noise = frame.assign(id=frame.index, centre=site.sample(frac=1, random_state=0).to_numpy())
    found = trained(*saved(noise), *LINEAR, "data.features=[x]", "split=kfold", "evaluation.site=centre")
    assert found.metrics["sites"]["c_index"] == approx(0.5, abs=0.04)


def with_classes():
    frame = cohort(120).assign(high=lambda frame: np.where(frame["time"] < 0.6, "y", "n"))
    frame.drop(columns=["time", "event"]).to_csv("classes.csv", index=False)
    return trained("data=table", "data.path=classes.csv", "data.target=high", "data.id=id", "model=pnn", *TWO_FOLDS)


def with_a_score():
    frame = cohort(120, site_effect=1).assign(score=np.arange(120) * 7 % 11)
    return trained(*saved(frame), *LINEAR, *TWO_FOLDS, "evaluation.comparator=score")


def with_landmarks():
    brief = "model.hidden=2", "model.folds=2", "trainer.max_epochs=1", "evaluation.landmarks=[0]"
    return trained(*visits(registry(), *FOLLOW_UP), *brief, "evaluation.times=[365]", *TWO_FOLDS)


def with_a_grid():
    return selected(*saved(cohort(120)), "data.id=id", *SMALL_GRID, "select.bias=false", *TWO_FOLDS)


@pytest.mark.parametrize(
    ("run", "tables"),
    [
        (with_classes, {"rivals": ("difference", 2)}),
        (with_a_score, {"comparator": ("difference", 2), "sites": ("c_index", 1)}),
        (with_landmarks, {"landmarks": ("auc_difference", 2)}),
        (with_a_grid, {"comparison": ("difference", 1000)}),
    ],
)
def test_every_cross_validated_comparison_allows_for_the_training_patients(run, tables, monkeypatch):
    monkeypatch.setattr("survcli.stats.cross_validation.INFLATION", 1e8)
    results = run()
    assert results.scoring_methods.count(WIDENED) == 1
    for name, (column, width) in tables.items():
        row = results.tables[name].dropna(subset=column).iloc[0]
        assert row[f"{column}_upper"] - row[f"{column}_lower"] >= width


def test_a_cross_validated_concordance_must_clear_chance_by_the_wider_interval():
    frame = cohort().assign(split="test", risk_group=1)
    frame["risk"] = frame["x"] + 2.5 * np.random.default_rng(1).standard_normal(240)
    settings = configured("evaluation.resamples=200").evaluation
    assert Claim.PREDICTS in analysed(frame, settings).claims
    folds = analysed(frame.assign(fold=frame.index % 2), settings)
    assert folds.metrics["test"]["c_index_ci"][0] > 0.5
    assert "not clearly better than chance, given that the folds share" in folds.conclusion


def equally_good_runs(rng, count=200, terms=3):
    """Two cross-validated Cox models each have covariates of their own, with the same weak effects."""
    x = rng.standard_normal((count, 2 * terms))
    outcome = Outcome(rng.exponential(np.exp(-0.1 * x.sum(1))), rng.random(count) < 0.7)
    rows = outcome.to_frame().assign(id=np.arange(count), split="test", fold=np.arange(count) % 5)
    for name, own in (("a", x[:, :terms]), ("b", x[:, terms:])):
        coef = np.array([CoxRegression(outcome[k]).fit(own[k]).coef for k in rows["fold"].to_numpy() != np.c_[:5]])
        yield Contender(name, SurvivalPredictions(rows.assign(risk=(own * coef[rows["fold"]]).sum(1))))


@pytest.mark.slow
def test_of_two_equally_good_cross_validated_runs_one_seldom_beats_the_other():
    rng, settings = np.random.default_rng(0), configured("evaluation.resamples=50").evaluation
    claims = sum(" it beats " in compare_runs(list(equally_good_runs(rng)), settings).conclusion for _ in range(100))
    assert claims <= 5
