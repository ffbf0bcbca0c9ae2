"""A loss's own assumption about the hazard, checked on the training and validation patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtri

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.arrays import LARGE_COHORT, Flags, Floats, Indices
from survcli.cohort import Cohort, Sample
from survcli.data.sampling import with_enough_events
from survcli.errors import listing
from survcli.evaluation.section import Section
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.losses.cox import Cox, as_cox
from survcli.losses.weibull import Weibull
from survcli.models.base import RISK_SCORE, LossModel
from survcli.models.trees import TreeModel
from survcli.outcomes import RIGHT_CENSORED
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Z_95
from survcli.stats.cox import proportional_hazards_test
from survcli.stats.risk_sets import needs_robust_variance

LEVEL = 0.05
SMALLEST_CHANGE = 1.2  # the factor by which a hazard ratio must change over the follow-up, for that to matter
SMALLEST_SHAPE = 1.05  # the factor by which a Weibull shape must differ from 1
OVER_TIME = "Effects over time"
CLEAR_GAIN = 3.0  # in the cross-validated log-likelihood, which proportional hazards seldom give by chance
QUARTILES_APART = 1.35  # in standard deviations
MAX_TERMS = 200
SAMPLED_ROWS = 30_000  # They have the power to find the smallest change that matters.
EVENTS_PER_TERM = 2
FEWEST_EVENTS = 10  # among the patients who differ from a term's usual value
FINE_GRAY_UNCHECKED = "The proportionality of Fine and Gray's subdistribution hazards is not tested."
ONLY_RISK_SCORE_TESTED = (
    "There are too many covariates to test each for proportional hazards, so only the risk score is tested. That can "
    "miss hazards that cross."
)


def check_assumption(model: LossModel, train: Cohort, seed: int = 0) -> Section:
    """Test the hazard of the event of interest, which under competing risks is the cause-specific one."""
    loss = model.loss.of_interest
    if loss.is_subdistribution and train.outcome.competing is not None:
        return Section([note(FINE_GRAY_UNCHECKED)])
    if loss.assumes is None and not loss.varies_with_time:
        return Section()
    if len(train) < LARGE_COHORT or model.as_regression() or isinstance(model, TreeModel):  # see its `hazard_terms`
        return _tested(model, train, int(train.event.sum()))
    sample = with_enough_events(train, SAMPLED_ROWS, seed)
    methods = Section(scoring_methods=[_about_sample(sample, train)])
    return _tested(model, sample, int(train.event.sum())) + methods


def _tested(model: LossModel, train: Cohort, all_events: int) -> Section:
    """Test these rows. `all_events` counts those of the cohort, of which they may be a sample."""
    loss, x = model.loss.of_interest, model.encode(train)
    names, terms = model.hazard_terms(x)
    outcome, patients = train.stratified_by(model.inputs.strata), train.patient_codes
    sample = Sample(terms, replace(outcome, competing=None))
    hazard = "hazard" if outcome.competing is None else "cause-specific hazard"
    if loss.assumes == "constant hazard":
        return _constant_hazard(sample, patients, hazard)
    is_robust = outcome.features and needs_robust_variance(outcome, patients)
    cox = as_cox(loss)
    coef, is_regression, notes = Solver(cox).fit(sample).coef, model.as_regression() is not None, []
    if model.estimator.needs == "survival" and not is_regression:
        # A network's covariates are each tested for an effect that changes with time, beside its risk score.
        if x.shape[1] > min(MAX_TERMS, outcome.event.sum() / EVENTS_PER_TERM):
            notes = [note(ONLY_RISK_SCORE_TESTED)]
        else:
            covariates, values = _covariate_terms(model, x, outcome.event)
            names, coef = names + covariates, np.append(coef, np.zeros(len(covariates)))
            sample = replace(sample, x=np.hstack([terms, values]))
    table = _proportional_hazards(sample, coef, names, cox, patients if is_robust else None)
    events, is_rejected = int(outcome.event.sum()), table.get("p_adjusted", table["p"]) < LEVEL
    matters = _change(table["chi_square"] - table["df"], events, _widths(sample.x, names)) >= SMALLEST_CHANGE
    changes, (named, likeliest) = (is_rejected & matters).any(), _changing_terms(table, is_rejected & matters)
    if loss.varies_with_time:
        gain, scored = model.metrics.get("time_varying_gain"), model.metrics.get("sampled_events", all_events)
        notes.insert(0, _effects_over_time(hazard, gain, scored, changes, (named or likeliest) if changes else []))
    elif changes:
        text = _hazards_not_proportional(hazard, named, likeliest, model)
        notes.insert(0, caveat(text, Claim.EFFECTS_CHANGE))
    if is_rejected.any() and not changes:
        notes.append(note(_changes_too_little(SMALLEST_CHANGE)))
    return Section(notes, tables={"proportional_hazards": table})


def _effects_over_time(hazard: str, gain: float | None, events: int, changes: bool, terms: list[str]) -> Finding:
    """Say whether effects change, given what allowing for it `gain`s the model, and what the test finds."""
    if gain is not None and gain > CLEAR_GAIN and _change(2 * gain, events, QUARTILES_APART) >= SMALLEST_CHANGE:
        return headline(_model_finds_changes(hazard, gain, terms), Claim.EFFECTS_CHANGE, OVER_TIME)
    if changes:
        return headline(only_test_finds_changes(hazard, gain, terms), Claim.EFFECTS_CHANGE, OVER_TIME)
    return note(f"The model lets effects on the {hazard} change with time, but there is no clear sign that they do.")


def _change(excess: ArrayLike, events: int, width: ArrayLike) -> Floats:
    """Return about the factor by which a hazard ratio changes from the first event to the last.

    `excess` is a chi-square less its degrees of freedom. Per event, that estimates the variance of what changes in the
    log hazard: the term's variance times that of a uniform time, 1/12, times the square of the change in the
    coefficient. The ratio compares two patients who are `width` standard deviations apart.
    """
    return np.exp(np.minimum(np.sqrt(12 * np.maximum(excess, 0) / events) * width, 100))


def _widths(x: Floats, names: list[str]) -> Floats:
    """Return how far apart each test's patients are, in standard deviations: two values, or else the quartiles."""
    has_two_values = ((x == x.min(0)) | (x == x.max(0))).all(0) & (x.std(0) > 0)
    widths = np.divide(np.ptp(x, axis=0), x.std(0), out=np.full(len(names), QUARTILES_APART), where=has_two_values)
    own = pd.Series(widths).groupby(np.array(names), sort=False).min().to_numpy()
    return np.append(own, QUARTILES_APART) if len(own) > 1 else own


def _constant_hazard(sample: Sample, patients: Indices, hazard: str) -> Section:
    """Test whether a Weibull regression on the same terms has shape 1, as it does if the hazard is constant."""
    weibull = Weibull().learn(sample.outcome)
    solution = Solver(weibull).fit(sample, patients)
    log_shape, error = weibull.log_shape_ + solution.bias[-1], solution.bias_error[-1]
    shape, lower, upper = np.exp(log_shape + np.array([0, -Z_95, Z_95]) * error)
    p = chdtrc(1, (log_shape / error) ** 2)
    table = pd.DataFrame([{"shape": shape, "shape_lower": lower, "shape_upper": upper, "p": p}])
    findings = []
    # A fitted shape is biased upwards, so the nominal level would reject a constant hazard in 7% of small cohorts.
    if p < LEVEL / 2 and max(shape, 1 / shape) >= SMALLEST_SHAPE:
        findings = [caveat(_hazard_not_constant(hazard, shape, lower, upper), Claim.HAZARD_NOT_CONSTANT)]
    return Section(findings, tables={"constant_hazard": table})


def _covariate_terms(model: LossModel, x: Floats, event: Flags) -> tuple[list[str], Floats]:
    """Return the covariate of each term to test beside a network's risk score, and the terms' values.

    A number is tested by its normal scores, so that a few outliers cannot raise an alarm. Nor can a reference level
    with few events, which joins the next level.
    """
    names = np.array([variable.name for variable, _ in model.inputs.encoder.terms])
    kept = _have_enough_events(x, event)
    for variable in model.inputs.encoder.variables:
        levels = np.flatnonzero(kept & (names == variable.name))
        if variable.levels and (x[np.ix_(event, levels)] < 0).all(1).sum() < FEWEST_EVENTS:
            kept[levels[:1]] = False
    scores = np.empty((kept.sum(), len(x)))
    for own, column in zip(scores, x.T[kept], strict=True):
        _, rank, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = ndtri((counts.cumsum() - counts / 2) / len(x))[rank]
    return names[kept].tolist(), scores.T


def _have_enough_events(x: Floats, event: Flags) -> Flags:
    """Flag the terms whose test can be trusted, which excludes the indicator of a level with few events."""
    values = x[event]
    return (values != np.quantile(values, 0.5, axis=0, method="lower")).sum(0) >= FEWEST_EVENTS


def _proportional_hazards(
    sample: Sample, coef: Floats, names: list[str], cox: Cox, patients: Indices | None
) -> pd.DataFrame:
    """Tabulate the score test of `cox.zph`, or given the `patients` its robust form."""
    groups, terms = pd.factorize(np.array(names))  # the columns of a spline share a name, and are tested together
    each, overall = proportional_hazards_test(sample.x, coef, sample.outcome, cox.efron, patients, groups)
    table = pd.DataFrame({"term": terms, "chi_square": each, "df": np.bincount(groups)})
    if len(terms) > 1:
        table.loc[len(table)] = "all terms", overall, np.linalg.matrix_rank(sample.x.T @ sample.x, rtol=1e-12)
    table["p"] = chdtrc(table["df"], table["chi_square"])
    if len(terms) > 1:
        # The level is shared equally between the test of all terms and the terms' own tests.
        is_trusted = np.bincount(groups, _have_enough_events(sample.x, sample.outcome.event)) > 0
        own, of_all = _holm(table["p"][:-1].where(is_trusted)), table["p"].iloc[-1]
        if not is_trusted.all():  # levels with few events would raise false alarms in the test of all terms too
            trusted = is_trusted[groups]
            halves, _ = proportional_hazards_test(sample.x, coef, sample.outcome, cox.efron, patients, 1 * ~trusted)
            of_all = chdtrc(np.linalg.matrix_rank(sample.x[:, trusted]), halves[0]) if trusted.any() else np.nan
        table["p_adjusted"] = np.minimum(2 * np.append(own, of_all), 1)
    if patients is not None:
        table["variance"] = "robust"
    return table


def _holm(p: pd.Series) -> pd.Series:
    """Return the p-values adjusted by Holm's method. A blank one stays blank, and is not counted."""
    ordered = p.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().reindex(p.index)


def _changing_terms(table: pd.DataFrame, changes: pd.Series) -> tuple[list[str], list[str]]:
    """Return the terms whose effects change with time, and the likeliest term, if there are several."""
    terms = table[:-1].dropna().sort_values(["p", "chi_square"], ascending=[True, False])["term"]
    named = terms[changes[terms.index]].tolist()
    if named != [RISK_SCORE]:
        named = [name for name in named if name != RISK_SCORE]
    return named, terms[:1].tolist()


def _about_sample(sample: Cohort, train: Cohort) -> str:
    return (
        f"The assumptions about the hazard were tested on a random {len(sample):,} of the {len(train):,} training and "
        f"validation rows, with {sample.event.sum():,} events, weighted if those had to be favoured."
    )


def _hazard_not_constant(hazard: str, shape: float, lower: float, upper: float) -> str:
    return (
        f"The {hazard} is not constant: it {'falls' if shape < 1 else 'rises'} with time, with a Weibull shape "
        f"of {interval(shape, lower, upper, 2, against=1)}. The exponential survival curves are therefore "
        "miscalibrated; loss=weibull and loss=cox do not assume a constant hazard."
    )


def _hazards_not_proportional(hazard: str, named: list[str], likeliest: list[str], model: LossModel) -> str:
    where = f" for {listing(named)}" if named else f", most clearly for {likeliest[0]}" if likeliest else ""
    if model.as_regression():
        return (
            f"The {hazard}s are not proportional{where}, so hazard ratios "
            "are averages over the follow-up. With loss=cox, data.strata frees one covariate of the assumption."
        )
    cure = "The default model" if "loss" in model.estimator.ignores else "loss=time_varying"
    return (
        f"The {hazard}s are not proportional{where}, so the survival curves may be wrong early and late. "
        f"{cure} does not assume that they are."
    )


def _changes_too_little(factor: float) -> str:
    return (
        "The test of proportional hazards is significant, but what it finds is too small to matter: hazard ratios "
        f"change by less than {factor - 1:.0%} over the follow-up."
    )


def _model_finds_changes(hazard: str, gain: float, terms: list[str]) -> str:
    return (
        f"The model found that effects on the {hazard} change with time{_clearest(terms)}: allowing for that raised "
        f"its cross-validated log-likelihood by {gain:,.0f}. Its curves allow for this, and its risk score is an "
        "average over the follow-up."
    )


def only_test_finds_changes(hazard: str, gain: float | None, terms: list[str]) -> str:
    """Report the test, with what allowing for changes `gain`s the model in cross-validation, which is not clear."""
    text = f"A test finds that effects on the {hazard} change with time{_clearest(terms)}. The model lets them"
    if gain is None:
        return f"{text}."
    if gain <= -1:
        return f"{text}, but that lowered its cross-validated log-likelihood by {-gain:,.0f}; try loss=cox too."
    return f"{text}, though that gained it little in cross-validation."


def _clearest(terms: list[str]) -> str:
    return f", most clearly for {listing(terms)}" if terms else ""


def _run(given: Developed) -> Section:
    model, learning = given.predictor.model.narrowed(given.learning, learned=True)
    with_loss = model.as_loss_model()
    return check_assumption(with_loss, learning, given.settings.seed) if with_loss else Section()


ANALYSIS = Analysis(
    label="the tests of the hazard's assumptions",
    run=_run,
    needs=Developed,
    supports=RIGHT_CENSORED,
    tables={
        "constant_hazard": Exhibit(
            "Is the hazard constant?",
            "The shape of a Weibull fit to the training rows is 1 if it is.",
            Heading.ASSUMPTIONS,
        ),
        "proportional_hazards": Exhibit(
            "Are the hazards proportional?",
            "Score tests for an effect that changes with time. The test patients play no part.",
            Heading.ASSUMPTIONS,
            additions={
                "p_adjusted": "The adjusted p allows for all the tests, and leaves out the levels with few events."
            },
        ),
    },
)
