"""Choosing an architecture, and the comparisons of a network with the regression and with the spline Cox model."""

from dataclasses import replace
from functools import cache

import numpy as np

from survcli.analyses.spline_cox import paired_scores, verdict
from survcli.data.prepared import Partition
from survcli.data.sampling import by_folds, set_aside
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Results
from survcli.findings import Claim, headline
from survcli.losses.prediction import LossPrediction
from survcli.selection.against_regression import HeldOutFit, against_regression, costs, fair_regression, paired_error
from survcli.selection.grid import choose_on_test
from survcli.selection.validation_choice import choose
from survcli.stats.bootstrap import wald
from survcli.training.population import train_population
from tests.support import SMALL_GRID, configured, selected
from tests.truth.cohorts import COEFFICIENTS, EVERY_TRAIT, INTERVALS, Trait
from tests.truth.regression import cohort_of
from tests.truth.suite import covers, error, falsely, rightly, study

NUISANCE = [f"z{number}" for number in range(12)]  # columns that a regression can overfit


@cache
def config(*keys):
    return configured(*keys, command="select-architecture")


def widths(restarts):
    return [config().model.replace(hidden=hidden, restarts=restarts) for hidden in (2, 4)]


def as_cohort(frame, treatment=None):
    """Return a design's table as survcli would read it."""
    return replace(cohort_of(frame), ids=frame.index.astype(str), treatment=treatment)


def simulated(design, size, seed, effect=1.0, bend=0.0):
    """Return a table with nuisance columns. With a `bend`, the log hazard is U-shaped in x3."""
    patients = design.patients(size, seed)
    patients[NUISANCE] = np.random.default_rng([seed, 3]).standard_normal((size, len(NUISANCE)))
    bent = patients.assign(x1=patients["x1"] + bend * (patients["x3"].abs() - 0.8) / COEFFICIENTS[0])
    return design.observed(design.lifetimes(bent, seed, effect).assign(x1=patients["x1"]), seed)


def judged(design, frame, seed, epochs):
    """Return a small grid's fits, their difference from the regression, and the claim if they were known to predict."""
    recipe = replace(config("loss=exponential", "optimizer.lr=0.1", f"trainer.max_epochs={epochs}").recipe, seed=seed)
    cohort, fits = as_cohort(frame), []
    folds = by_folds(cohort, 3, seed)
    for fold in range(3 if Trait.FOLDS in design else 1):
        train, val = set_aside(cohort[folds != fold], seed)
        choice = choose(train, val, widths(restarts=2), recipe)
        fits.append(HeldOutFit(choice.model(choice.ranking[0]), Partition(train, val, cohort[folds == fold])))
    predicts = Results([headline("It predicts.", Claim.PREDICTS)], predictions=frame)
    _, difference, finding = against_regression({"H*": fits}, predicts, recipe)
    return fits, recipe, difference, finding.code


@study(EVERY_TRAIT | INTERVALS, [Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE], cohorts=20, slow=2)
def a_network_with_no_bend_to_find(design, seed):
    """Half of the cohorts are noise, and half are linear. The true difference in cost is that on fresh patients.

    On a linear cohort, the gates can truly beat a ridge penalty by turning the nuisance columns off.
    """
    effect = 1.0 if Trait.CROSSING in design else seed % 2
    (fit, *_), recipe, found, claim = judged(design, simulated(design, 600, seed, effect), seed, epochs=30)
    if not effect:
        yield falsely(Claim.BEATS_BASELINE, claim is Claim.BEATS_BASELINE)
    if Trait.FOLDS not in design:
        learning, fresh = fit.partition.learning_set, as_cohort(simulated(design, 10_000, seed + 10**9, effect))
        regression = fair_regression(learning, recipe).fit(learning, None, recipe)
        truth = (costs(fit.model, fresh) - costs(regression, fresh)).mean() * len(fit.test)
        yield covers("the difference in cost", found["difference_lower"], found["difference_upper"], truth)
        yield falsely(Claim.WORSE_THAN_BASELINE, claim is Claim.WORSE_THAN_BASELINE and truth < 0)
        if effect:
            yield falsely(Claim.BEATS_BASELINE, claim is Claim.BEATS_BASELINE and truth > 0)


@study(EVERY_TRAIT | INTERVALS, cohorts=6)
def a_network_with_a_bend_to_find(design, seed):
    frame = simulated(design, 2000, seed, bend=2.0).drop(columns=NUISANCE[2:])
    yield rightly(Claim.BEATS_BASELINE, judged(design, frame, seed, epochs=100)[-1] is Claim.BEATS_BASELINE)


@study(claims=[Claim.PREDICTS, Claim.BEATS_BASELINE], cohorts=30, quick=2)
def select_architecture_on_noise(design, seed):
    keys = design.keys(simulated(design, 300, seed, effect=0))
    results = selected(*keys, *SMALL_GRID, "select.bias=false", "evaluation.spline_cox=true", f"seed={seed}")
    yield falsely(Claim.PREDICTS, results)
    yield falsely(Claim.BEATS_BASELINE, results)


@study(EVERY_TRAIT, [Claim.BEATS_BASELINE, Claim.WORSE_THAN_BASELINE], cohorts=60, slow=6)
def two_scores_against_the_spline_cox_model(design, seed):
    """Two models that misread x1 by as much are equally good, and the true probabilities are better."""
    frame, settings = design.cohort(600, seed), config("evaluation.resamples=100").evaluation.replace(seed=seed)
    errors = np.random.default_rng([seed, 3]).standard_normal((2, len(frame)))

    def compared(*shifts):
        own = (design.probabilities(frame.assign(x1=frame["x1"] + shift)) for shift in shifts)
        scores = paired_scores(
            *(SurvivalPredictions(design.predictions(frame, each)) for each in own), settings
        ).to_dict("index")
        return scores, verdict("it", scores, predicts=True).code

    scores, claim = compared(*errors)
    yield falsely(Claim.BEATS_BASELINE, claim is Claim.BEATS_BASELINE)
    yield falsely(Claim.WORSE_THAN_BASELINE, claim is Claim.WORSE_THAN_BASELINE)
    if Trait.FOLDS not in design:  # folds widen the intervals for models that were fitted
        for name, score in scores.items():
            yield covers(f"the difference in {name}", score["difference_lower"], score["difference_upper"], 0)
    if seed % 4 == 0:
        yield rightly(Claim.BEATS_BASELINE, compared(0, 2 * errors[0])[1] is Claim.BEATS_BASELINE)


def cox_difference(design, seed):
    """Return two fixed risk scores' predictions, their cohort, and the difference in their partial likelihoods."""
    frame, loss = design.cohort(300, seed), config("loss=cox").loss
    cohort, risks = (
        as_cohort(frame),
        (design.log_hazard(frame), (0.5 * frame["x1"] + 0.2 * frame["x3"] ** 2).to_numpy()),
    )
    first, second = (LossPrediction(loss, risk[:, None], None) for risk in risks)
    return first, second, cohort, (first.costs(cohort.outcome) - second.costs(cohort.outcome)).sum()


@cache
def mean_cox_difference(design):
    return np.mean([cox_difference(design, 10**9 + seed)[-1] for seed in range(80)])


@study(EVERY_TRAIT - {Trait.COMPETING, Trait.FOLDS}, cohorts=150, slow=40)
def the_paired_interval_of_cox_costs(design, seed):
    """A partial likelihood is no sum of independent terms."""
    *pair, difference = cox_difference(design, seed)
    found = wald(difference, paired_error(*pair))
    yield covers("the difference in cost", found.lower, found.upper, mean_cox_difference(design))


@cache
def fresh_patients(design):
    return as_cohort(simulated(design, 20_000, 10**9, bend=1.0))


@study(EVERY_TRAIT - {Trait.FOLDS} | INTERVALS, cohorts=20, slow=8)
def the_optimism_of_choosing_on_the_test_set(design, seed):
    """The true optimism is the shortcut's cost on fresh patients less its cost on Ts.

    Both are taken as the excess over the cost of the network that Vl chose, which removes noise and no bias.
    """
    recipe = replace(config("loss=exponential", "optimizer.lr=0.1", "trainer.max_epochs=30").recipe, seed=seed)
    cohort, fresh = as_cohort(simulated(design, 900, seed, bend=1.0)), fresh_patients(design)
    train, val, test = (cohort[np.arange(part, len(cohort), 3)] for part in range(3))
    choice = choose(train, val, widths(restarts=3), recipe)
    _, shortcut = choose_on_test(choice, test, seed)
    member = replace(choice.widths[shortcut.hidden].members[shortcut.restart], stop=shortcut.iteration)
    task, honest = choice.learning_task, choice.model(choice.ranking[0])
    model = choice.model_of(shortcut.hidden, train_population(task, [member])[0], task)
    on_fresh = (costs(model, fresh) - costs(honest, fresh)).mean() * len(test)
    truth = on_fresh - (shortcut.costs - costs(honest, test)).sum()
    yield error("the optimism", shortcut.optimism, truth, tolerance=0.5)
