"""Table 1 and the curves in the groups of `evaluation.by`."""

import numpy as np
import pandas as pd
from pytest import approx

from survcli.analyses.by_column import by_column
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.groups import survival_by_group
from survcli.outcomes import Outcome
from survcli.stats.group_tests import p_between_groups
from tests import follow_up
from tests.support import COX, QUICK, clean, prepared, refused, saved, trained


def described(frame, column, *arguments):
    return by_column(prepared(*saved(frame), *COX, *arguments).cohort, column, np.array([1.0]))


def table_one(section):
    return section.tables["cohort_by"].set_index("characteristic")


def test_the_tests_are_those_of_r():
    """The values are from kruskal.test, chisq.test(correct=FALSE), survdiff and fisher.test."""
    section = described(clean(), "stage")
    table = table_one(section)
    assert table.loc["patients"].drop("p").to_dict() == {
        "all": "200",
        "stage = I": "88",
        "stage = II": "69",
        "stage = III": "43",
    }
    expected = {"age, median (IQR)": 0.25359937645, "sex = F": 0.271604027609, "marker, median (IQR)": 0.409356142528}
    assert table["p"].dropna().to_dict() == approx(expected)
    assert section.metrics["by"]["chi_square"] == approx(12.0522237621)
    assert section.tables["survival_by"]["n"].tolist() == [88, 69, 43]
    groups = np.repeat([0, 0, 1, 1], [1, 7, 6, 3])
    assert p_between_groups(pd.Series(np.repeat([0, 1, 0, 1], [1, 7, 6, 3])), groups) == approx(0.0497737556561)
    assert np.isnan(p_between_groups(pd.Series(np.arange(17) % 3, dtype="category"), groups))


def test_a_number_is_cut_where_its_labels_say():
    frame = clean().assign(year=lambda frame: 1990 + frame.index % 21)
    sizes = described(frame, "year").tables["survival_by"].set_index("group")["n"]
    assert sizes.index.tolist() == ["≤ 1994", "> 1994 to 1999", "> 1999 to 2005", "> 2005"]
    assert sizes.tolist() == pd.cut(frame["year"], [0, 1994, 1999, 2005, 3000]).value_counts(sort=False).tolist()


def test_no_group_of_fewer_than_five_is_shown_or_can_be_subtracted():
    frame = clean()
    frame.loc[:2, "stage"], frame.loc[10:19, "stage"] = "IV", None
    section = described(frame, "stage")
    table = table_one(section)
    assert (table.loc["patients", "all"], table.loc["patients", "stage (missing)"]) == ("197", "10")
    assert not table.filter(like="IV").shape[1]
    assert set(section.figures["survival_by"]["group"]) == {"I", "II", "III"}
    assert "leave out 3 patients" in section.notes[0]
    assert "nothing to compare" in described(frame.assign(sex=["M"] * 4 + ["F"] * 196), "sex").notes[0]


def test_each_kind_of_outcome_gets_its_own_test():
    causes = follow_up.two_causes(150, 0).assign(arm=np.resize(["a", "b"], 150))
    section = described(causes, "arm", "data.event_value=1", "data.competing=[2]")
    assert section.metrics["by"]["test"] == "Gray's test"
    section = described(clean().assign(w=np.resize([1, 2, 3], 200)), "sex", "data.weight=w")
    assert section.metrics["by"]["test"] == "robust log-rank"
    assert "p" not in section.tables["cohort_by"]
    rows = follow_up.start_stop(400, 0)
    rows["late"] = np.where(rows.groupby("id").cumcount() + rows["id"].factorize()[0] % 2 > 0, "yes", "no")
    table = table_one(described(rows, "late", "data.entry=entry", "data.id=id"))
    patients = table.loc["patients"].drop("p").astype(int)
    assert patients["all"] == patients["late = no"] + patients["late = yes"] == rows["id"].nunique()


def test_each_of_two_eyes_is_described_in_its_own_group():
    eyes = clean().assign(id=np.arange(200) // 2, arm=np.resize(["laser", "none", "none", "laser"], 200))
    table = table_one(described(eyes, "arm", "data.id=id"))
    for arm, events in eyes.groupby("arm")["event"].sum().items():
        assert table.loc["rows", f"arm = {arm}"] == "100"
        assert table.loc["events", f"arm = {arm}"] == f"{events} ({events}%)"


def test_a_wrong_column_is_refused_before_training():
    assert "Did you mean stage?" in refused("train", *saved(clean()), *COX, *QUICK, "evaluation.by=stag")


def test_censor_marks_lie_on_a_grid_and_only_where_follow_up_ends():
    time, event = np.array([10.3, 10.4, 50.7, 70, 80, *[100] * 5]), np.array([0, 0, 1, 0, *[1] * 6], bool)
    curve = survival_by_group(Outcome(time, event), pd.Categorical(["a"] * 10))[1]
    marks = curve.loc[curve["censored"], "time"].to_numpy()
    assert marks == approx([10.3, 70], abs=1.3)
    assert not np.isin(marks, [10.3, 10.4]).any()
    # One patient's first row ends at 70, and their next one starts there.
    outcome = Outcome(time, event, entry=np.array([0, 0, 0, 0, 70, *[0.0] * 5]))
    curve = survival_by_group(outcome, pd.Categorical(["a"] * 10), np.array([0, 2, 3, 1, 1, 4, 5, 6, 7, 8]))[1]
    assert curve.loc[curve["censored"], "time"].to_numpy() == approx([10.3], abs=1.3)


def test_a_split_or_a_risk_group_of_a_few_patients_is_not_described():
    cohort = prepared(*saved(clean())).cohort
    table = describe(cohort, {"few": np.arange(4), "others": np.arange(4, len(cohort))})
    assert table["few"].tolist() == ["4"] + [""] * (len(table) - 1)
    assert table["others"].all()
    results = trained(*saved(clean()[:12]), *COX)
    assert results.tables["risk_groups"][["events", "median_survival"]].isna().all(axis=None)
    assert "risk_groups" not in results.figures


def test_curves_allow_for_the_sickest_dropping_out_first():
    rng = np.random.default_rng(0)
    x, arm = rng.standard_normal(4000), np.arange(4000) % 2
    time, end = rng.exponential(4 * np.exp(-x)), rng.exponential(8 * np.exp(-x - 1.5 * arm))
    cohort = pd.DataFrame({"time": np.minimum(time, end), "event": 1 * (time < end), "x": x, "arm": arm})
    results = trained(*saved(cohort), "model=linear", "split=none", "evaluation.by=arm", "evaluation.times=[2]")
    curves = results.figures["survival_by"]
    at_two = curves[curves["time"] <= 2].groupby("group").last()
    truth = np.exp(-at_two["time"].iloc[0] / 4 * np.exp(x)).mean()
    assert at_two["survival"].tolist() == approx([truth, truth], abs=0.035)
    assert results.metrics["by"]["p"] > 0.05  # the plain log-rank test finds a difference
    assert "with censoring weights" in " ".join(results.scoring_methods)
