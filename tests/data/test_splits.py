import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli.cohort import Cohort
from survcli.data.sampling import by_folds, by_shares
from survcli.errors import InputError
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from tests.support import clean, prepared, saved, trained

SITES = np.resize(list("ABCDEF"), 200)


@given(st.integers(20, 300), st.floats(0.05, 0.95), st.integers(0, 100))
def test_random_parts_are_by_patient_and_stratified(patients, event_rate, seed):
    rng = np.random.default_rng(seed)
    owner = rng.permutation(np.repeat(np.arange(patients), rng.integers(1, 4, patients)))
    has_event = rng.random(patients) < event_rate
    cohort = Cohort(pd.Index(owner.astype(str)), pd.DataFrame(index=owner), Outcome(1.0 + owner, has_event[owner]))
    shares = np.array([700, 300, 550]) / 1550
    for parts, wanted in [(by_shares(cohort, shares, seed), shares), (by_folds(cohort, 4, seed), np.full(4, 0.25))]:
        by_patient = pd.Series(parts).groupby(owner)
        assert by_patient.nunique().max() == 1
        assert np.bincount(by_patient.first()) == approx(wanted * patients, abs=1)
        assert np.bincount(by_patient.first(), has_event) == approx(wanted * has_event.sum(), abs=1.5)


def test_whole_groups_are_held_out():
    found = prepared(*saved(clean().assign(site=SITES)), "split=group", "split.column=site")
    assert pd.Series(found.roles).groupby(SITES).nunique().max() == 1
    assert set(found.roles) == {0, 1, 2}
    assert "site" not in found.cohort.covariates


def test_named_test_groups_and_a_single_site_to_learn_from():
    sites = np.resize([1, 2], 200)
    found = prepared(*saved(clean().assign(site=sites)), "split=group", "split.column=site", "split.test_groups=2")
    assert (found.roles == 2).tolist() == (sites == 2).tolist()
    assert np.bincount(found.roles).tolist() == [70, 30, 100]


def test_a_split_column_with_a_stray_value_is_refused():
    with pytest.raises(InputError, match="has holdout"):
        prepared(*saved(clean().assign(split=np.resize(["Train", "TEST", "holdout"], 200))), "split=column")


def test_rows_repeated_across_splits_are_asked_about_and_counted():
    frame = pd.concat([clean().assign(split="train"), clean()[:40].assign(split="test")])
    with pytest.raises(InputError, match='repeat another row apart from "split"'):
        prepared(*saved(frame), "split=column")
    found = prepared(*saved(frame), "split=column", "data.trust=[time]")
    assert any(note.startswith("40 held-out rows") for note in found.remarks.notes)


def test_each_fold_is_predicted_by_a_model_that_never_saw_it():
    arguments = "model=linear", "loss=cox"
    pooled = trained(*saved(clean()), *arguments, "split=kfold")
    rows = pooled.predictions.reset_index(drop=True)
    second = rows["fold"] == 2
    alone = trained(*saved(clean().assign(split=np.where(second, "test", "train"))), *arguments, "split=column")
    assert rows["risk"][second].to_numpy() == approx(alone.predictions["risk"].to_numpy()[second])

    within_folds = Outcome(rows["time"].to_numpy(), rows["event"].to_numpy(bool), pd.Categorical(rows["fold"]))
    assert pooled.metrics["test"]["c_index"] == approx(harrell_c(within_folds, rows["risk"].to_numpy()))
    everyone = trained(*saved(clean()), *arguments, "split=none")
    np.testing.assert_equal(pooled.predictor.model.arrays(), everyone.predictor.model.arrays())


def test_without_a_split_a_network_stops_on_a_share_of_its_patients():
    results = trained("model=mlp", "split=none", "trainer.max_epochs=10")
    assert (results.metrics["train"]["n"], results.metrics["val"], results.metrics["test"]) == (500, None, None)
    assert "optimistic" in results.conclusion
