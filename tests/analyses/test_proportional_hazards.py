"""The test of proportional hazards names the covariate, for regressions and for networks."""

import numpy as np
import pandas as pd
import pytest

from survcli.analyses.assumption import check_assumption, only_test_finds_changes
from survcli.cohort import Cohort
from survcli.outcomes import Outcome
from survcli.stats.cox import proportional_hazards_test
from tests.stats.test_outcome_stats import R, X, cohort
from tests.support import configured

NETWORK = "model=mlp", "model.restarts=1", "trainer.max_epochs=60"


def checked(config, seed, patients, shapes):
    """The hazards of the two arms have these Weibull shapes, and the same median."""
    rng = np.random.default_rng(seed)
    z, arm = rng.standard_normal((patients, 8)), rng.integers(0, 2, patients)
    time, end = (
        rng.exponential(np.exp(-z[:, :3] @ [0.7, 0.5, 0.3])) ** (1 / np.take(shapes, arm)),
        rng.exponential(2, patients),
    )
    covariates = (
        pd.DataFrame(z).add_prefix("x").assign(x1=np.exp(z[:, 1]), arm=pd.Categorical.from_codes(arm, ["a", "b"]))
    )
    patients = Cohort(covariates.index, covariates, Outcome(np.minimum(time, end), time < end))
    return check_assumption(config.model.fit(patients, None, config.recipe), patients)


@pytest.mark.parametrize(("model", "name"), [(NETWORK, "arm"), (["model=linear"], "arm=b")])
def test_crossing_hazards_are_named(model, name):
    from statsmodels.stats.multitest import multipletests

    section = checked(configured(*model, "loss=cox"), 0, 400, [0.75, 1.4])
    assert f"not proportional for {name}," in section.findings[0].text
    table = section.tables["proportional_hazards"]
    holm = np.append(multipletests(table["p"][:-1], method="holm")[1], table["p"].iloc[-1])
    assert table["p_adjusted"].tolist() == pytest.approx(np.minimum(2 * holm, 1))


def test_a_reference_level_of_one_patient_raises_no_alarm():
    rng, config = np.random.default_rng(0), configured("model=boosting", "model.trees=3")
    time, site = rng.exponential(size=300), rng.choice(["b", "c", "d"], 300)
    site[time.argmax()] = "a"
    covariates = pd.DataFrame({"x": rng.standard_normal(300), "site": pd.Categorical(site)})
    patients = Cohort(covariates.index, covariates, Outcome(time, np.ones(300, bool)))
    section = check_assumption(config.model.fit(patients, None, config.recipe), patients)
    assert section.tables["proportional_hazards"].set_index("term")["df"]["site"] == 2
    assert not section.claims


@pytest.mark.parametrize("model", ["model=forest", "model=boosting"])
def test_the_fit_of_trees_to_their_own_patients_is_not_taken_for_effects_that_change(model):
    config = configured(model, "model.trees=30", "model.min_leaf=2", "model.depth=8", "model.splits=best")
    assert not checked(config, 0, 400, [1, 1]).claims
    assert "for arm" in checked(config, 0, 400, [0.75, 1.4]).findings[0].text


def test_coefficients_that_are_only_near_their_estimates_give_nearly_rs_test():
    """A network's covariates are tested without being fitted again."""
    coef, outcome = 0.9 * np.array(R["plain"]["coef"]), cohort("plain")[0]
    assert np.append(*proportional_hazards_test(X, coef, outcome, True)) == pytest.approx(R["plain"]["zph"], rel=0.06)


def test_a_change_that_is_significant_but_tiny_is_only_a_note():
    rng, config = np.random.default_rng(0), configured("model=linear", "loss=cox")
    arm = rng.integers(2, size=60_000)
    outcome = Outcome(rng.exponential(size=len(arm)) ** (1 / (1 + 0.03 * arm)), np.ones(len(arm), bool))
    patients = Cohort(pd.RangeIndex(len(arm)), pd.DataFrame({"arm": 1.0 * arm}), outcome)
    section = check_assumption(config.model.fit(patients, None, config.recipe), patients)
    assert section.tables["proportional_hazards"]["p"].item() < 0.01
    assert not section.claims
    assert "too small to matter" in section.notes[0]


@pytest.mark.parametrize(
    ("gain", "words"), [(-109, "lowered its cross-validated log-likelihood by 109"), (0.5, "little")]
)
def test_a_loss_in_cross_validation_is_not_called_a_gain(gain, words):
    assert words in only_test_finds_changes("hazard", gain, ["arm"])
