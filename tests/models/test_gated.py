"""The main job's default network, against its formula and against simulated truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from survcli.cohort import Cohort, Remarks
from survcli.losses.cox import Cox
from survcli.models.gated import Gated
from survcli.models.mlp import Mlp
from survcli.models.neural import stopping_task
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.training.network import Member
from survcli.training.population import train_population
from tests.support import configured, prepared

TRUTHS = {
    "interaction": lambda x: 0.7 * (x[0] ** 2 - 1) + 0.9 * x[1] * x[2] + 0.5 * x[3],
    "linear": lambda x: 0.6 * x[0] - 0.4 * x[1] + 0.3 * x[2] + 0.2 * x[3],
}
SHAPE = Gated(hidden=3, restarts=1, linear_penalty=30, layer_penalty=8, gate_penalty=10)


def with_truth(truth, patients, seed):
    """Return a cohort with ten covariates, and its true log hazards."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((patients, 10)))
    log_hazard = TRUTHS[truth](table).to_numpy()
    failure, censoring = rng.exponential(np.exp(-log_hazard)), rng.exponential(2, patients)
    outcome = Outcome(np.minimum(failure, censoring), failure <= censoring)
    return Cohort(table.index, table.add_prefix("x"), outcome), log_hazard


def grid_concordance(learning, new, *keys):
    """Return the C on `new` patients of the network that 30% of the `learning` patients choose."""
    config, is_training = configured(*keys, command="select-architecture"), np.arange(len(learning)) % 10 < 7
    choice = config.select.fit(learning[is_training], learning[~is_training], config.model, config.recipe)
    return harrell_c(new.outcome, choice.model(choice.ranking[0]).predict(new).risk)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 100))
def test_the_outputs_and_gradients_are_those_of_the_formula(widths, seed):
    members = [Member(SHAPE.replace(hidden=width), None, (seed, at)) for at, width in enumerate(widths)]
    network, generator = SHAPE.network(members, 5, Cox(ties="efron")).double(), torch.Generator().manual_seed(seed)
    learned = [each for each in network.parameters() if each.requires_grad]
    for each in learned:
        each.data.normal_(generator=generator)
    x, expected = 3 * torch.randn(7, 5, generator=generator).double(), []
    for member in range(len(widths)):
        own, gated = network.unit_owner == member, x.clamp(-4, 4) * network.gate[member]
        active = (1 + (gated @ network.hidden[own].T + network.shift[own].T) ** 2).sqrt() - 1
        expected.append(active @ network.output[own] + gated @ network.linear[member].T)
    pair = network(x), torch.stack(expected)
    torch.testing.assert_close(*pair)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), learned) for each in pair))


def test_members_with_their_own_widths_and_penalties_end_as_they_do_alone():
    recipe, partition = configured("model=gated", "trainer.max_epochs=10").recipe, prepared().partition()
    _, task = stopping_task(partition.train, partition.val, recipe, Remarks())
    changes = {}, {"hidden": 1, "gate_penalty": 100}, {"layer_penalty": 0.5, "linear_penalty": 300}
    members, task = [SHAPE.replace(**own).members(recipe)[0] for own in changes], replace(task, validation=None)
    for member, together in zip(members, train_population(task, members), strict=True):
        torch.testing.assert_close(together.weights, train_population(task, [member])[0].weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("truth", TRUTHS)
def test_the_default_grid_comes_near_the_truth_on_320_patients(truth):
    (learning, _), (new, log_hazard) = with_truth(truth, 320, 0), with_truth(truth, 3000, 999)
    found = grid_concordance(learning, new, "select.hidden=[4,7,10]", "trainer.max_epochs=100")
    assert found > harrell_c(new.outcome, log_hazard) - 0.035


def test_the_default_model_finds_the_interaction_in_320_patients():
    (learning, _), (new, log_hazard) = with_truth("interaction", 320, 0), with_truth("interaction", 3000, 999)
    config = configured("model.folds=8")
    risk = config.model.fit(learning, None, config.recipe).predict(new).risk
    assert harrell_c(new.outcome, risk) > harrell_c(new.outcome, log_hazard) - 0.03


def test_the_papers_experiment_keeps_the_papers_network():
    default, paper = (configured(*keys, command="select-architecture") for keys in ([], ["experiment=ciampi"]))
    assert (type(default.model), type(paper.model), paper.optimizer.rule) == (Gated, Mlp, "sgd")
