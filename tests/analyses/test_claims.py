"""A report's claims need a size that matters and enough digits, and its methods say what was done."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from survcli.analyses.performance import whether_it_predicts
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim
from tests.support import COX, QUICK, read_json, saved, survcli, trained
from tests.truth.cohorts import DESIGNS

PLAIN = DESIGNS[0]


@given(st.floats(1e-5, 10), st.floats(1e-5, 10), st.sampled_from([-1, 1]))
def test_an_interval_that_excludes_zero_is_not_printed_as_zero(near, width, sign):
    lower, upper = sorted([sign * near, sign * (near + width)])
    shown = re.findall(r"[+-][\d.]+", interval((lower + upper) / 2, lower, upper, against=0, signed=True))
    _, low, high = map(float, shown)
    assert low < high
    assert low * high > 0


@pytest.mark.parametrize(
    ("estimate", "standing"),
    [
        ((0.02, 0.01, 0.03), Standing.BETTER),
        ((-0.02, -0.03, -0.01), Standing.WORSE),
        ((0.0004, 0.0002, 0.0006), Standing.ALIKE),
        ((0.02, -0.01, 0.05), Standing.UNCLEAR),
        ((0.02, np.nan, np.nan), Standing.UNCLEAR),
    ],
)
def test_a_difference_must_be_clear_and_matter(estimate, standing):
    assert Standing.of(*estimate) is standing


@pytest.mark.parametrize(
    ("bounds", "brier_bounds", "claim"),
    [
        ((0.6, 0.7), (-0.1, 0.1), Claim.PREDICTS),
        ((0.501, 0.503), (-0.1, 0.1), None),
        ((0.45, 0.6), (-0.1, 0.1), None),
        ((0.3, 0.4), (-0.1, 0.1), Claim.WORSE_THAN_CHANCE),
        ((0.45, 0.55), (0.1, 0.2), Claim.PREDICTS),  # as when hazards cross
    ],
)
def test_the_first_sentence_says_whether_the_model_predicts(bounds, brier_bounds, claim):
    cohort = PLAIN.cohort(50, 0)
    rows = PLAIN.predictions(cohort, PLAIN.probabilities(cohort))
    metrics = {"events": 20, "c_index": np.mean(bounds), "c_index_ci": bounds, "ibs": 0.2, "ibs_km": 0.2}
    metrics |= {"scaled_brier": {"2": np.mean(brier_bounds)}, "scaled_brier_ci": {"2": brier_bounds}}
    finding = whether_it_predicts("it", "test", metrics, SurvivalPredictions(rows), None)
    assert finding.code is claim
    assert "chance" in finding.text.partition(":")[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["optimizer.lr=300"], "Training failed"),
        (["optimizer.lr=0.0001"], "Training stopped short"),
        (["optimizer.lr=0.000001"], "Training stopped short"),
        (["model=mlp", "loss=cox", "optimizer.lr=100", "model.restarts=1", "trainer.max_epochs=3"], "Training failed"),
    ],
)
def test_a_model_that_failed_to_train_is_called_so(keys, words):
    assert [text for text in trained(*saved(PLAIN.cohort(500, 0)), *keys).alerts if text.startswith(words)]


def test_the_methods_name_the_blanks_that_the_model_met_in_each_cohort():
    cohort, external = PLAIN.cohort(200, 0), PLAIN.cohort(100, 1)
    cohort.loc[:20, "x3"], external.loc[:14, "x1"] = np.nan, np.nan
    survcli("train", *saved(cohort), *COX, *QUICK, "model.formula=x1+x2", "--out", "run")
    assert "missing" not in " ".join(read_json("run/run.json")["methods"])
    external.to_csv("external.csv", index=False)
    survcli("evaluate", "run", "--data", "external.csv", "--out", "validated")
    assert "missing values in x1 (15) took the training" in " ".join(read_json("validated/run.json")["methods"])
