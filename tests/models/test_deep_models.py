"""DeepSurv, its random search, and the ensemble."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from torch import nn

from survcli.cohort import Remarks
from survcli.data.embedding import Embedding
from survcli.losses.cox import Cox
from survcli.models.ensemble import stacking_weights
from survcli.models.layers import Layers
from survcli.models.neural import stopping_task
from survcli.outcomes import Outcome
from survcli.training.network import Member
from survcli.training.population import train_population
from tests.support import QUICK, clean, configured, prepared, read_json, refused, saved, selected, survcli, trained

SMALL_SEARCH = ("model=deepsurv", "loss=cox", "select.trials=4", "trainer.max_epochs=15")


def setting(*arguments):
    config = configured("model=deepsurv", "model.hidden=6", "trainer.max_epochs=20", *arguments)
    partition = prepared().partition()
    return config, stopping_task(partition.train, partition.val, config.recipe, Remarks())[1]


@pytest.mark.parametrize("batch_size", ["null", "45"])
@pytest.mark.parametrize("activation", ["relu", "selu"])
def test_members_with_their_own_settings_and_rows_end_as_they_do_alone(activation, batch_size):
    config, task = setting(f"model.activation={activation}", f"trainer.batch_size={batch_size}")
    task, folds = replace(task, validation=None, patience=5), np.arange(len(task.train)) % 3
    variations = [
        ({"dropout": 0}, {}),
        ({"dropout": 0.5, "weight_decay": 0}, {"rule": "sgd", "clip": 0.05}),
        # Without any decay, Adam would scale the rounding error of a nearly idle weight up to whole steps.
        ({"weight_decay": 0.5}, {"lr": 0.02, "lr_decay": 0.1, "clip": 1}),
    ]
    members = [
        Member(config.model.replace(**model), config.optimizer.replace(**optimizer), (k,), held_out=folds == k)
        for k, (model, optimizer) in enumerate(variations)
    ]
    for member, together in zip(members, train_population(task, members), strict=True):
        (alone,) = train_population(task, [member])
        assert together.iteration == alone.iteration
        torch.testing.assert_close(together.weights, alone.weights, rtol=1e-3, atol=1e-4)


def test_held_out_rows_touch_neither_the_gradient_nor_the_batch_statistics():
    config, task = setting("model.dropout=0")
    held_out = np.arange(len(task.train)) % 4 == 0
    member = Member(config.model, config.optimizer, (0,))
    (masked,) = train_population(replace(task, validation=None), [replace(member, held_out=held_out)])
    (apart,) = train_population(replace(task, train=task.train[~held_out], validation=task.train[held_out]), [member])
    assert masked.curve == approx(apart.curve, rel=1e-4)


def test_deepsurv_matches_torchs_own_layers_and_weight_decay():
    config, task = setting("model.dropout=0", "model.depth=1", "model.weight_decay=20", "optimizer=nesterov")
    member = Member(config.model, config.optimizer.replace(clip=None, lr_decay=0), (0,))
    start = config.model.network([member], 13, task.loss).layers
    plain = nn.Sequential(nn.Linear(13, 6, bias=False), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 1, bias=False))
    plain[0].weight.data, plain[3].weight.data = start.weights[0][0].detach(), start.output[0].detach()
    plain[1].bias.data = start.shifts[0][0, :, 0].detach()
    decayed = {"params": [plain[0].weight, plain[3].weight], "weight_decay": 20 / len(task.train)}
    optimizer = torch.optim.SGD([decayed, {"params": plain[1].parameters()}], 0.1, 0.9, nesterov=True)

    def cost(sample):
        return task.loss.bind(sample.outcome)(plain(torch.tensor(sample.x).float())[None])

    curve = []
    for _ in range(20):
        plain.train().zero_grad()
        (cost(task.train) / len(task.train)).backward()
        optimizer.step()
        plain.eval()
        curve.append(cost(task.validation).item())
    assert train_population(task, [member])[0].curve == approx(curve, rel=1e-4)


@pytest.mark.parametrize(("activation", "mean", "sd"), [("relu", 1, (1 / 0.7 * 2 - 1) ** 0.5), ("selu", 0, 1)])
def test_dropout_keeps_the_mean_and_alpha_dropout_the_variance_too(activation, mean, sd):
    torch.manual_seed(0)
    layers = Layers([np.random.default_rng(0)], [1, 1, 1], activation, False, [0.3])
    dropped = layers._dropped(torch.randn(1, 100, 2000) + mean)
    assert (dropped.mean().item(), dropped.std().item()) == approx((mean, sd), abs=0.01)


def test_dropout_in_place_has_the_outputs_and_gradients_of_the_plain_one():
    layers = Layers([np.random.default_rng(seed) for seed in range(3)], [4, 8, 1], "relu", False, [0, 0.3, 0.9])
    x, weights, found = torch.linspace(-2, 2, 200).view(4, 50).T, list(layers.parameters()), []

    def plain():
        return (layers.output @ layers._dropped((layers.weights[0] @ x.T + layers.shifts[0]).relu())).mT

    for forward in (plain, lambda: layers(x, torch.ones(1, 50))):
        torch.manual_seed(0)
        outputs = forward()
        found.append([outputs, *torch.autograd.grad(outputs.square().sum(), weights)])
    torch.testing.assert_close(*found)


def test_the_search_ranks_its_trials_and_the_best_can_be_trained_again():
    survcli("select-architecture", *SMALL_SEARCH, *QUICK, "--out", "search")
    chosen = read_json("search/metrics.json")["selection"]
    lines = Path("search/tables/search.csv").read_text().splitlines()
    costs = [float(line.split(",")[-2]) for line in lines[1:]]
    assert costs == sorted(costs)
    assert (len(costs), lines[1].split(",")[0]) == (4, str(chosen["trial"]))
    settings = [f"{key}={value}" for key, value in chosen.items() if "." in key]
    again = trained("model=deepsurv", "model.folds=3", "trainer.max_epochs=15", *settings)
    assert again.metrics["test"]["cost"] == approx(read_json("search/metrics.json")["test"]["cost"], rel=1e-4)


@pytest.mark.parametrize(
    ("space", "cause"), [("model.dropuot: [0.1]", "Did you mean model.dropout?"), ("model.depth: [0]", "depth=0")]
)
def test_a_mistake_in_the_space_is_refused(space, cause):
    Path("space.yaml").write_text(f"select:\n  space:\n    {space}")
    assert cause in refused("select-architecture", *SMALL_SEARCH, "--config", "space.yaml")


@pytest.mark.parametrize(
    "fit", [lambda *a: selected(*a, *SMALL_SEARCH), lambda *a: trained(*a, "trainer.max_epochs=15")]
)
def test_ts_changes_neither_the_search_nor_the_ensemble(fit):
    frame = clean().assign(split=np.resize(["train", "val", "test"], 200))
    changed = frame.mask(frame["split"] == "test", frame.assign(time=frame["time"][::-1].to_numpy(), age=20))
    first, second = (fit(*saved(each), "split=column").predictor.model for each in (frame, changed))
    np.testing.assert_equal(first.arrays(), second.arrays())


def test_the_ensembles_validation_scores_are_out_of_fold():
    """On pure noise, a model can do well only on patients whom it has seen."""
    noise = {f"noise{column}": np.random.default_rng(column).standard_normal(200) for column in range(60)}
    metrics = trained(*saved(clean()[["time", "event"]].assign(**noise)), "trainer.max_epochs=40").metrics
    assert metrics["train"]["c_index"] > metrics["val"]["c_index"] + 0.1


def test_the_ensemble_finds_what_the_regression_cannot():
    ensemble, regression = (trained("data=simulated", f"model={model}") for model in ("ensemble", "linear"))
    assert ensemble.metrics["test"]["c_index"] > regression.metrics["test"]["c_index"] + 0.1
    shares = ensemble.tables["ensemble"].set_index("kind")["share"]
    assert shares.sum() == approx(1)
    assert shares.filter(like="linear").sum() < 0.1


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_no_other_shares_have_a_lower_penalised_cost_than_stackings(seed, evenness):
    rng = np.random.default_rng(seed)
    candidates = rng.standard_normal((3, 60, 1))
    outcome = Outcome(rng.exponential(np.exp(-candidates[0, :, 0])), np.ones(60, bool))
    objective = Cox(ties="efron").bind(outcome)
    shares = np.vstack([stacking_weights(objective, candidates, evenness), rng.dirichlet([1, 1, 1], 5)])
    costs = objective.of_candidates(np.tensordot(shares, candidates, 1)) - evenness * np.log(shares).mean(1)
    assert costs[0] < costs[1:].min() + 0.01


def test_stacking_joins_two_candidates_that_each_see_a_part():
    rng = np.random.default_rng(0)
    candidates = rng.standard_normal((3, 3000, 1))
    outcome = Outcome(
        rng.exponential(np.exp(-0.7 * candidates[0, :, 0] - 0.3 * candidates[1, :, 0])), np.ones(3000, bool)
    )
    assert stacking_weights(Cox(ties="efron").bind(outcome), candidates, 1) == approx([0.7, 0.3, 0], abs=0.03)


@given(arrays(float, (30, 2), elements=st.integers(-3, 3).map(float) | st.floats(-5, 5, width=16)))
def test_every_view_of_a_covariate_is_bounded_and_keeps_its_order(x):
    views = Embedding.fit(x)(np.linspace([-1e9, -1e9], [1e9, 1e9], 3).repeat(20, 0) + np.linspace(-6, 6, 60)[:, None])
    assert np.isfinite(views).all()
    assert (np.diff(views, axis=0) >= -1e-6).all()


def test_the_ensemble_finds_two_covariates_among_a_thousand():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((300, 1000))).add_prefix("gene")
    frame = frame.assign(time=rng.exponential(np.exp(frame["gene0"] - frame["gene1"])), event=1)
    metrics = trained(*saved(frame), "model.folds=3", "trainer.max_epochs=80").metrics["test"]
    assert metrics["c_index"] > 0.72
    assert metrics["ibs"] < 0.85 * metrics["ibs_km"]
