"""What is said of an image score beside the clinical columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg

from survcli.analyses.added_value import ScoredCases, added_value, conclusions
from survcli.cohort import Cohort
from survcli.findings import Claim
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.store.saved_model import load_model
from tests.images import arguments, embedding_cohort
from tests.support import QUICK, configured, survcli

GAIN = "gain", "gain_lower", "gain_upper"


@pytest.mark.parametrize(
    ("ratio", "gain", "claims"),
    [
        ((1.3, 1.1, 1.6), (0.006, -0.013, 0.02), [Claim.IMAGE_IS_PROGNOSTIC, None]),
        ((1.3, 1.1, 1.6), (0.006, 0.001, 0.02), [Claim.IMAGE_IS_PROGNOSTIC, Claim.MODALITY_ADDS]),
        ((1.3, 0.9, 1.6), (0.006, -0.013, 0.02), [None, None]),
        ((1.02, 1.01, 1.03), (0.0004, 0.0001, 0.0007), [None, None]),
        ((0.7, 0.6, 0.8), (0.02, 0.01, 0.03), [Claim.WORSE_THAN_CHANCE, None]),
    ],
)
def test_the_hazard_ratio_says_prognostic_and_only_the_gain_says_adds(ratio, gain, claims):
    table = pd.DataFrame({"c_index_pairs": [0.7, 0.6, 0.706]} | dict(zip(GAIN, gain, strict=True)))
    findings = conclusions(pd.Series(ratio, ["hr", "hr_lower", "hr_upper"]), table, 0.5, ["age"], 90, 90)
    assert [each.code for each in findings] == claims
    assert "0.000 " not in findings[1].text


@pytest.mark.parametrize(("known", "said"), [(60, "in the 60 of 100 patients who have them"), (4, "cannot be judged")])
def test_the_image_is_compared_with_a_column_only_where_it_is_known(known, said):
    rng = np.random.default_rng(0)
    age, score = rng.standard_normal((2, 100))
    clinical = pd.DataFrame({"age": np.where(np.arange(100) < known, age, np.nan), "grade": np.nan})
    cases = Cohort(pd.RangeIndex(100), clinical, Outcome(rng.exponential(np.exp(-age)), np.ones(100, bool)))
    scored = ScoredCases(cases, age + score, np.ones(100, int), np.zeros(100, int))
    assert said in added_value(scored, configured().evaluation).conclusion


def test_blanks_take_the_training_patients_values_which_the_model_keeps():
    frame = embedding_cohort(80).assign(split=["train", "test"] * 40)
    is_test = frame["split"] == "test"
    frame["age"] = 40 + 30 * is_test + frame.index % 7
    frame["sex"] = np.where((frame.index % 8 < 2) == is_test, "f", "m")
    frame.loc[[1, 3, 5], ["age", "sex"]] = None
    brief = "model.folds=2", "trainer.max_epochs=2", "evaluation.heatmaps=0", *QUICK
    survcli("train", *arguments(frame, "embeddings"), "data.clinical=[age,sex]", "split=column", *brief, "--out", "run")
    usual = {"age": frame["age"][~is_test].median(), "sex": "f"}
    assert load_model(Path("run/model"))[0].usual == usual
    test, risk = frame[is_test].fillna(usual), pd.read_csv("run/predictions.csv")["risk"][is_test]
    fit = PHReg(
        test["time"], np.column_stack([risk / risk.std(), test["age"], test["sex"] == "m"]), test["event"]
    ).fit()
    assert pd.read_csv("run/tables/multivariable.csv")["coef"].abs().to_numpy() == approx(abs(fit.params), rel=1e-3)


@pytest.mark.slow
def test_the_interval_of_a_small_gain_covers_the_true_one():
    """With the regressions held fixed, about 83 of 100 such intervals do."""
    rng, settings = np.random.default_rng(0), configured("evaluation.resamples=100").evaluation

    def draw(count):
        age, score = rng.standard_normal((2, count))
        failure, censoring = rng.exponential(np.exp(-0.7 * age - 0.15 * score)), rng.exponential(1, count)
        return Outcome(np.minimum(failure, censoring), failure <= censoring), age, score

    outcome, age, score = draw(100_000)
    truth, covered = harrell_c(outcome, 0.7 * age + 0.15 * score) - harrell_c(outcome, age), 0
    for _ in range(100):
        outcome, age, score = draw(120)
        cases = Cohort(pd.RangeIndex(120), pd.DataFrame({"age": age}), outcome)
        found = added_value(ScoredCases(cases, score, np.ones(120, int), np.zeros(120, int)), settings)
        lower, upper = found.metrics["added_value"]["gain_ci"]
        covered += lower <= truth <= upper
    print(f"mean coverage {covered / 100}")
    assert covered >= 93
