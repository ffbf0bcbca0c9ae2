"""A stacked model reduces each block of columns to a score, and gives a narrow model those beside the other columns.

The narrow model learns from held-out scores, so it trusts a block only as far as the block predicts new patients.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.blocks import has_block
from survcli.data.encoder import CovariateEncoder, Variable, usable_variables
from survcli.data.inputs import Inputs
from survcli.data.sampling import by_folds
from survcli.errors import counted
from survcli.losses.prediction import Prediction
from survcli.models.base import Arrays, LossModel, SurvivalModel, prefixed, under
from survcli.outcomes import RIGHT_CENSORED, Outcome
from survcli.solvers.ridge import fit_score

SCORE_FOLDS = 10
FEWEST_EVENTS = 5  # of a cause, among the patients who have the block
WEIGHT_IF_REVERSED = 0.1
CLIP = 3.0  # sd, for the clinical covariates that a score is fitted beside


@dataclass(frozen=True)
class BlockScores:
    """Maps a block's columns to its scores, which are blank for a patient who lacks the whole block."""

    encoder: CovariateEncoder
    names: list[str]  # of the scores
    median: Floats  # of each term
    spread: Floats
    coef: Floats  # [terms, scores]
    bias: Floats  # [scores]

    def __call__(self, covariates: pd.DataFrame) -> pd.DataFrame:
        columns = covariates[[variable.name for variable in self.encoder.variables]]
        scores = _compressed(self.encoder.transform(columns), self.median, self.spread) @ self.coef + self.bias
        scores[~has_block(columns)] = np.nan
        return pd.DataFrame(scores, covariates.index, self.names)

    def arrays(self) -> dict[str, Floats]:
        return {"median": self.median, "spread": self.spread, "coef": self.coef, "bias": self.bias}

    def state(self) -> dict[str, Any]:
        return {"scores": self.names, "columns": len(self.encoder.variables)}


@dataclass(frozen=True)
class BlockFit:
    """A block's scores, and what their cross-validation showed."""

    scores: BlockScores  # each shrunk by a weight, unless it clearly beat the clinical covariates alone
    held_out: pd.DataFrame  # each row's scores from the fold that left it out, likewise
    to_learn_from: pd.DataFrame  # those scores at full strength, each pointing the right way
    summary: pd.DataFrame  # a row for each score
    strongest: pd.DataFrame  # the terms that move each score most


@dataclass
class Stacked(SurvivalModel):
    """Its `inputs` are the user's columns, starting with each block's in turn. Its encoded rows are `narrow`'s."""

    narrow: SurvivalModel = field(kw_only=True)
    blocks: list[BlockScores] = field(kw_only=True)
    held_out: pd.DataFrame | None = field(default=None, kw_only=True)  # the scores that it learned from, not saved

    @staticmethod
    def around(narrow: SurvivalModel, inputs: Inputs, blocks: list[BlockScores], **reported: Any) -> "Stacked":
        """Return the stacked model, which has a loss and outputs if the narrow one has."""
        if with_loss := narrow.as_loss_model():
            return StackedWithLoss(
                narrow.estimator, inputs, with_loss.loss, narrow=with_loss, blocks=blocks, **reported
            )
        return Stacked(narrow.estimator, inputs, narrow=narrow, blocks=blocks, **reported)

    @property
    def direct(self) -> list[Variable]:
        """Return the variables that are in no block."""
        return self.inputs.encoder.variables[sum(len(block.encoder.variables) for block in self.blocks) :]

    def scores(self, cohort: Cohort) -> list[pd.DataFrame]:
        return [block(cohort.covariates) for block in self.blocks]

    def scored(self, cohort: Cohort, learned: bool = False) -> Cohort:
        """Return the cohort with scores in place of its blocks. They are held out if the model `learned` from it."""
        held_out = self._held_out(cohort) if learned else None
        scores = self.scores(cohort) if held_out is None else [held_out]
        names = {*(each.name for each in self.direct), self.inputs.strata, cohort.strata}
        return with_scores(cohort, [name for name in cohort.covariates if name in names], scores)

    def _held_out(self, cohort: Cohort) -> pd.DataFrame | None:
        """Return the held-out scores of the training rows, which come first, or of the validation rows."""
        if self.held_out is not None:
            for scores in (self.held_out[: len(cohort)], self.held_out[-len(cohort) :]):
                if cohort.ids.equals(scores.index):
                    return scores.set_axis(cohort.covariates.index)
        return None

    def narrowed(self, cohort: Cohort, learned: bool = False) -> tuple[SurvivalModel, Cohort]:
        return self.narrow, self.scored(cohort, learned)

    def encode(self, cohort: Cohort) -> Floats:
        return self.narrow.encode(self.narrowed(cohort)[1])

    def predict(self, cohort: Cohort) -> Prediction:
        return self.narrow.predict(self.narrowed(cohort)[1])

    def prediction(self, x: Floats, strata: pd.Categorical | None) -> Prediction:
        return self.narrow.prediction(x, strata if self.narrow.inputs.strata else None)

    @property
    def horizon(self) -> float:
        return self.narrow.horizon

    @property
    def mean_horizon(self) -> float:
        return self.narrow.mean_horizon

    @property
    def unportable_part(self) -> str:
        return "blocks of columns, such as genes"

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Leave the blocks' columns out of the usual notes, since among thousands some are always far out."""
        self.narrow.inputs.replace(encoder=CovariateEncoder(variables=self.direct)).note_unseen(covariates, remarks)

    def arrays(self) -> Arrays:
        return prefixed("narrow.", self.narrow.arrays()) | self.block_arrays()

    def block_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for number, block in enumerate(self.blocks):
            arrays |= prefixed(f"block{number}.", block.arrays())
        return arrays

    def state(self) -> dict[str, Any]:
        blocks = [block.state() for block in self.blocks]
        return {"wide": blocks, "narrow_inputs": self.narrow.inputs.model_dump(), "narrow": self.narrow.state()}


@dataclass
class StackedWithLoss(Stacked, LossModel):
    """Its narrow model has outputs and a loss, so it can be recalibrated as that model can."""

    narrow: LossModel = field(kw_only=True)

    def outputs(self, x: Floats) -> Floats:
        return self.narrow.outputs(x)


def load_blocks(inputs: Inputs, arrays: Arrays, states: list[dict[str, Any]]) -> list[BlockScores]:
    """Return the blocks of a saved model, the variables of whose `inputs` start with each block's in turn."""
    blocks, start = [], 0
    for number, saved in enumerate(states):
        encoder = CovariateEncoder(variables=inputs.encoder.variables[start : start + saved["columns"]])
        blocks.append(BlockScores(encoder, saved["scores"], **under(f"block{number}.", arrays)))
        start += saved["columns"]
    return blocks


def with_scores(cohort: Cohort, columns: list[str], scores: list[pd.DataFrame]) -> Cohort:
    """Return the cohort as a plain table, without blocks or slides, of these `columns` and then the scores."""
    kept = {each.name: getattr(cohort, each.name) for each in fields(Cohort)}
    return replace(Cohort(**kept), covariates=pd.concat([cohort.covariates[columns], *scores], axis=1), blocks={})


def fit_blocks(learning: Cohort, clinical: pd.DataFrame, seed: int, remarks: Remarks) -> dict[str, BlockFit]:
    """Fit the scores of each block that has enough patients, beside their `clinical` covariates."""
    cure = "Use model=linear, which has a ridge penalty for many columns."
    learning.outcome.require_support(RIGHT_CENSORED, "the score of a block of columns", cure)
    return {name: fit for name in learning.blocks if (fit := _fit_block(learning, name, clinical, seed, remarks))}


def _fit_block(learning: Cohort, block: str, clinical: pd.DataFrame, seed: int, remarks: Remarks) -> BlockFit | None:
    """Fit a block's scores to the patients who have it. Too few give None."""
    columns = learning.covariates[learning.blocks[block]]
    rows, unusable = has_block(columns), Remarks()
    outcomes = _by_cause(learning.outcome[rows], f"score of {block}")
    encoder = (
        CovariateEncoder(variables=usable_variables(columns[rows], unusable, marks_blanks=False)) if outcomes else None
    )
    if encoder is None or not encoder.variables:
        why = "has too few patients with an event" if encoder is None else "is constant in the training rows"
        remarks.left_out[block] = why
        return None
    if unusable.left_out:
        remarks.note(f"The score of {block} leaves out {counted(len(unusable.left_out), 'constant or empty column')}.")

    x = encoder.transform(columns[rows])
    median, spread = _median_and_spread(x)
    x = _compressed(x, median, spread)
    center = x.mean(0)
    x -= center
    narrow = (
        CovariateEncoder(variables=usable_variables(clinical[rows], Remarks()))
        .transform(clinical[rows])
        .clip(-CLIP, CLIP)
    )
    folds = pd.factorize(by_folds(replace(learning, covariates=_strata(learning))[rows], SCORE_FOLDS, seed))[0]
    fits = [fit_score(x, Sample(narrow, outcome), folds) for outcome in outcomes.values()]

    names, gains = list(outcomes), np.array([fit.gain for fit in fits])
    # A held-out score that points the wrong way does so by chance, and no model should learn to reverse it.
    signs = np.array([-1 if fit.trend < 0 else 1 for fit in fits])
    weights = np.minimum(expit(gains), np.where(signs < 0, WEIGHT_IF_REVERSED, 1))
    coef = np.column_stack([fit.coef for fit in fits]) * weights
    held_out = pd.DataFrame(np.nan, columns.index, names)
    held_out.loc[rows] = np.column_stack([fit.held_out for fit in fits])
    sizes = {"columns": len(encoder.variables), "patients": learning.ids[rows].nunique()}
    summary = pd.DataFrame({"covariate": names, **sizes, "gain": gains, "weight": weights})
    strongest = _strongest(pd.DataFrame(coef * x.std(0)[:, None], encoder.term_names, names))
    scores = BlockScores(encoder, names, median, spread, coef, -center @ coef)
    return BlockFit(scores, held_out * weights, held_out * signs, summary, strongest)


def _strata(cohort: Cohort) -> pd.DataFrame:
    return cohort.covariates[[cohort.strata] if cohort.strata else []]


def _by_cause(outcome: Outcome, name: str) -> dict[str, Outcome]:
    """Return the cause-specific outcome of each score, by its name. A cause with few events gets no score."""
    events = {name: outcome.event}
    if outcome.competing is not None:
        events |= {f"{name} for {cause}": outcome.competing == cause for cause in outcome.competing.categories}
    return {
        own: replace(outcome, event=event, competing=None)
        for own, event in events.items()
        if event.sum() >= FEWEST_EVENTS
    }


def _median_and_spread(x: Floats) -> tuple[Floats, Floats]:
    """Return each column's median, and the median distance from it of the values that differ from it."""
    median = np.quantile(x, 0.5, axis=0, method="lower")
    distances = np.abs(x - median)
    distances.sort(0)
    return median, distances[((distances == 0).sum(0) + len(x)) // 2, np.arange(x.shape[1])]


def _compressed(x: Floats, median: Floats, spread: Floats) -> Floats:
    """Pull in the tails of `x`, in place, so that raw counts and outliers act much as their logarithms would."""
    x -= median
    x /= spread
    return np.arcsinh(x, out=x)


def _strongest(effects: pd.DataFrame, count: int = 10) -> pd.DataFrame:
    """Return the terms with the largest effects on each score. An effect is per sd of the term."""
    tables = []
    for name, own in effects.items():
        largest = own[own.abs().nlargest(count).index]
        shares = largest**2 / (own**2).sum()
        raises = np.where(largest > 0, "raises it", "lowers it")
        tables.append(pd.DataFrame({"covariate": name, "column": largest.index, "direction": raises, "share": shares}))
    return pd.concat(tables, ignore_index=True)
