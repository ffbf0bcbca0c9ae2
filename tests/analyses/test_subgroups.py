"""Performance by subgroup and by fold, and an existing score as the comparator."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import survcli as api
from survcli.analyses.subgroups import BLANK_SCORES
from survcli.outcomes import Outcome
from survcli.report.figures import draw
from survcli.stats.concordance import harrell_c
from tests.support import QUICK, refused, saved, trained

LINEAR = ("model=linear", "loss=cox", "evaluation.times=[0.5,1]")


def cohort(size=400, seed=0):
    """The marker predicts only in women. The score knows half of what it does."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"sex": rng.choice(["F", "M"], size), "marker": rng.normal(size=size)})
    time = rng.exponential(np.exp(-1.5 * frame["marker"] * (frame["sex"] == "F")))
    centre = np.where(np.arange(size) < 4, "Tiny", rng.choice(["North", "South", None], size))
    frame = frame.assign(centre=centre, score=frame["marker"] + rng.normal(0, 1.5, size))
    return frame.assign(time=time.clip(max=2), event=1 * (time < 2))


def concordance(rows, column="risk"):
    return harrell_c(Outcome.from_frame(rows), rows[column].to_numpy())


def test_subgroups_need_not_be_covariates_and_small_ones_are_not_shown():
    frame = cohort()
    keys = "data.features=[marker]", "evaluation.subgroups=[Sex,centre,marker]", "split=none"
    results = trained(*saved(frame), *LINEAR, *keys)
    table = results.tables["performance_by_subgroup"].set_index("level")
    assert list(table.index[:5]) == ["F", "M", "North", "South", "missing"]
    assert list(table["n"][5:]) == [134, 133, 133]
    assert list(results.tables["coefficients"]["term"]) == ["marker"]
    for sex, rows in frame.groupby("sex"):
        assert table.loc[sex, "c_index"] == approx(concordance(rows, "marker"))
    assert table.loc["M", "calibration_slope_upper"] < 1 < table.loc["F", "calibration_slope_lower"]
    assert 'The subgroups of "centre" leave out 1 level.' in " ".join(results.notes)
    panel = draw("performance_by_subgroup", results.figures["performance_by_subgroup"], None).axes[0]
    assert panel.lines[-1].get_xdata() == approx(table["c_index"].to_numpy())


def test_the_note_on_blank_scores_gives_each_ones_own_limit():
    assert "a concordance needs 5 events, a calibration slope 10," in BLANK_SCORES


def test_each_fold_is_scored_on_its_own_rows():
    results = trained(*saved(cohort()), *LINEAR, "split=kfold", "split.folds=3")
    table, folds = results.tables["folds"], results.predictions.groupby("fold")
    assert list(table.columns[:4]) == ["fold", "n", "events", "c_index"]
    assert list(table["events"]) == list(folds["event"].sum())
    assert list(table["c_index"]) == approx([concordance(rows) for _, rows in folds])
    assert table[["uno_c", "ibs", "calibration_slope", "auc", "brier"]].notna().all(axis=None)


def test_the_comparator_is_no_covariate_unless_it_is_listed():
    frame = cohort(800)
    frame["score"] = -frame["score"].where(frame.index % 10 > 0)
    given = *saved(frame), *LINEAR, "evaluation.comparator=score"
    results = trained(*given)
    rows, first = (
        results.predictions.query("split == 'test'").dropna(subset="comparator_score"),
        results.tables["comparator"].iloc[0],
    )
    assert "score" not in list(results.tables["coefficients"]["term"])
    assert (first["model"], first["comparator"]) == approx(
        (concordance(rows), 1 - concordance(rows, "comparator_score"))
    )
    assert first["difference"] == approx(first["model"] - first["comparator"])
    for words in ('beats the existing score "score"', "so it was reversed", "patients without it"):
        assert words in results.conclusion
    assert "score" in list(trained(*given, "data.features=[marker,score]").tables["coefficients"]["term"])


@pytest.mark.slow
def test_they_follow_a_run_to_its_folder_its_file_and_another_cohort():
    keys = ["evaluation.subgroups=[sex]", "evaluation.comparator=score"]
    run = api.train(None, *saved(cohort().drop(columns="centre")), *LINEAR, *QUICK, *keys)
    for again in (api.evaluate(run), api.evaluate(run.folder / "predictions.csv", settings=[*QUICK, *keys])):
        for name in ("performance_by_subgroup", "comparator"):
            pd.testing.assert_frame_equal(again.tables[name], run.tables[name])
    other = cohort(200, 1).drop(columns="score")
    external = api.evaluate(run, data=other, settings=["evaluation.subgroups=[centre]"])
    assert list(external.tables["performance_by_subgroup"]["level"]) == ["North", "South", "missing"]
    assert "comparator" not in external.tables
    assert "Train it with evaluation.subgroups" in refused("evaluate", run.folder, "evaluation.subgroups=[marker]")


@pytest.mark.parametrize(
    ("key", "says"),
    [
        ("evaluation.subgroups=[sx]", "Did you mean sex"),
        ("evaluation.subgroups=[event]", "is part of the outcome"),
        ("evaluation.comparator=centre", "data.recode=[centre:"),
        ("evaluation.thresholds=[20]", "less than 1"),
    ],
)
def test_a_wrong_column_or_threshold_is_refused(key, says):
    assert says in refused("train", *saved(cohort(100)), *LINEAR, *QUICK, key)
