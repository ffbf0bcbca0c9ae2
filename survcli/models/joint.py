"""One model takes a case's slides, its clinical columns and its assays, of which any may be missing.

It is fitted in two steps: each modality on its own, and then a model of their held-out scores. Each modality thus has
its own penalty, and counts only as far as it predicts new patients.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.console import quiet, say
from survcli.data.encoder import CovariateEncoder, usable_variables
from survcli.data.inputs import Inputs
from survcli.data.slides.modalities import IMAGE, Modalities, has_slide, presence
from survcli.errors import InputError, counted, listing
from survcli.models.base import Arrays, Estimator, LossModel, Model, Recipe, SurvivalModel, prefixed, under
from survcli.models.cross_fit import CrossFit
from survcli.models.images.model import ImageModel
from survcli.models.stacked import (
    SCORE_FOLDS,
    WEIGHT_IF_REVERSED,
    StackedWithLoss,
    fit_blocks,
    load_blocks,
    with_scores,
)
from survcli.outcomes import Feature
from survcli.plug_ins import Trials
from survcli.stats.concordance import harrell_c
from survcli.training.settings import Optimizer, Trainer

PENALTY = 10.0  # on the standardised columns from which a missing score is filled in
CLIP = 3.0  # sd

SCORE = "score of the image"
REFITS = 3  # of an image model that has no folds of its own

MAX_EPOCHS = 1000  # more than the ensemble takes

VALIDATION = "For the validation scores, all but the image model was fitted again to the training set alone."

FitImage = Callable[[Cohort, Cohort | None], Model]


@dataclass(frozen=True)
class Filling:
    """Replaces a score that a case lacks by the value that its other modalities lead one to expect.

    Where two modalities tell the same story, a model gives each a share of the weight. Filling with a constant would
    lose the missing one's share, and this hands it to those that are present. Being missing is itself no predictor,
    since the reasons for it change from one hospital to the next.

    Each score has a ridge regression on the other columns, and its residual one on the other scores' residuals.
    """

    encoder: CovariateEncoder  # of the columns that are no scores
    scores: list[str]
    on_columns: Floats  # [1 + terms, scores]
    on_scores: Floats  # [scores, scores], with zeros on the diagonal

    @classmethod
    def fit(cls, covariates: pd.DataFrame, scores: list[str]) -> "Filling":
        encoder = CovariateEncoder(
            variables=usable_variables(covariates.drop(columns=scores), Remarks(), marks_blanks=False)
        )
        x, values = encoder.transform(covariates).clip(-CLIP, CLIP), covariates[scores].to_numpy(float)
        known = ~np.isnan(values)
        on_columns, on_scores = np.zeros((1 + x.shape[1], len(scores))), np.zeros((len(scores), len(scores)))
        for score, rows in enumerate(known.T):
            center = x[rows].mean(0)
            slopes = _ridge(x[rows] - center, values[rows, score])
            on_columns[:, score] = np.append(values[rows, score].mean() - center @ slopes, slopes)
        residuals = np.nan_to_num(values - on_columns[0] - x @ on_columns[1:])
        scale = np.sqrt((residuals**2).sum(0) / known.sum(0)) + 1e-12
        for score, rows in enumerate(known.T):
            others = np.arange(len(scores)) != score
            slopes = _ridge((residuals / scale)[rows][:, others], residuals[rows, score])
            on_scores[others, score] = slopes / scale[others]
        return cls(encoder, scores, on_columns, on_scores)

    def __call__(self, covariates: pd.DataFrame) -> pd.DataFrame:
        """Return the covariates without a blank among the scores."""
        values = covariates[self.scores].to_numpy(float)
        expected = self.on_columns[0] + self.encoder.transform(covariates).clip(-CLIP, CLIP) @ self.on_columns[1:]
        expected += np.nan_to_num(values - expected) @ self.on_scores
        filled = np.where(np.isnan(values), expected, values)
        return covariates.assign(**dict(zip(self.scores, filled.T, strict=True)))


def _ridge(x: Floats, y: Floats) -> Floats:
    return np.linalg.solve(x.T @ x + PENALTY * np.eye(x.shape[1]), x.T @ y).astype(float)


@dataclass(frozen=True)
class ImageScore:
    """The score is the risk less its stratum's mean, times the `weight`. It is blank for a case without a slide."""

    model: ImageModel
    means: Floats  # of each stratum, and last of them all
    weight: float = 1.0
    known: pd.Series | None = None  # held-out scores by id, before weighting, to give in place of the model's own

    def __call__(self, cases: Cohort) -> Floats:
        if self.known is not None:
            return self.weight * self.known.loc[cases.ids].to_numpy()
        scores, rows = np.full(len(cases), np.nan), has_slide(cases)
        if rows.any():
            own = cases[rows]
            scores[rows] = self.weight * (self.model.predict(own).risk - self.means[self.model.strata(own)])
        return scores

    @classmethod
    def centred_on(cls, model: ImageModel, cases: Cohort) -> "ImageScore":
        """Return the score that averages zero in each stratum of these cases, who all have slides."""
        risk = pd.Series(model.predict(cases).risk)
        means = risk.groupby(model.strata(cases)).mean().reindex(range(len(model.inputs.known_strata)))
        return cls(model, np.append(means.fillna(risk.mean()), risk.mean()))

    def weighted_by(self, held_out: Floats, cases: Cohort) -> tuple["ImageScore", int]:
        """Return the score with its weight, and the sign with which to learn from the held-out scores.

        A held-out score that points the wrong way does so by chance, and no model should learn to reverse it.
        """
        known = ~np.isnan(held_out)
        if known.any() and harrell_c(cases.outcome[known], held_out[known]) < 0.5:
            return replace(self, weight=WEIGHT_IF_REVERSED), -1
        return self, 1

    def state(self) -> dict[str, Any]:
        model = self.model
        return {"means": self.means, "weight": self.weight, "inputs": model.inputs.model_dump(), "model": model.state()}


def held_out_scores(score: ImageScore, cases: Cohort, recipe: Recipe) -> pd.Series:
    """Return the score of each case that the image model learned from, by id, from networks that did not see it."""
    model = score.model
    if model.held_out_outputs is not None:
        risk = model.loss.risk(model.held_out_outputs.loc[cases.ids].to_numpy())
        return pd.Series(risk - score.means[model.strata(cases)], cases.ids)
    cross_fit = CrossFit.of_everyone(cases, None, REFITS, recipe.seed)

    def without(rows: Flags) -> Floats:
        part = cross_fit.fold[rows][0] + 1
        say(f"Fitting the image model again without part {part} of {cross_fit.folds}, to score that part")
        refit = cast(ImageModel, model.estimator.fit(cases[~rows], None, recipe))
        return ImageScore.centred_on(refit, cases[~rows])(cases[rows])

    return pd.Series(cross_fit.refitted(without, otherwise=np.full(len(cases), np.nan)), cases.ids)


@dataclass(frozen=True)
class ModalityStack:
    """A model of a table, fitted to the columns and the scores of some of the modalities."""

    modalities: tuple[str, ...]
    filling: Filling
    model: LossModel

    @classmethod
    def fit(
        cls,
        modalities: tuple[str, ...],
        cases: Cohort,
        scores: list[str],
        estimator: Estimator,
        recipe: Recipe,
        in_val: Flags,
    ) -> "ModalityStack":
        """Fit the estimator to all the covariates of the cases, of which `scores` names the held-out scores.

        Without scores, it also predicts the cases that are `in_val` out of fold.
        """
        filling = Filling.fit(cases.covariates, scores)
        cases = replace(cases, covariates=filling(cases.covariates))
        train, val = (cases[~in_val], cases[in_val]) if in_val.any() and not scores else (cases, None)
        model = estimator.fit(train, val, recipe)
        return cls(modalities, filling, cast(LossModel, model))

    def filled(self, cases: Cohort) -> Cohort:
        """Return the scored cases as the `model` takes them."""
        return replace(cases, covariates=self.filling(cases.covariates))

    def arrays(self) -> Arrays:
        filling = {"on_columns": self.filling.on_columns, "on_scores": self.filling.on_scores}
        return prefixed("model.", self.model.arrays()) | filling

    def state(self) -> dict[str, Any]:
        return {
            "modalities": self.modalities,
            "scores": self.filling.scores,
            "filling": self.filling.encoder.model_dump(),
            "inputs": self.model.inputs.model_dump(),
            "model": self.model.state(),
        }

    @classmethod
    def load(cls, estimator: Estimator, arrays: Arrays, state: dict[str, Any]) -> "ModalityStack":
        encoder = CovariateEncoder.model_validate(state["filling"])
        filling = Filling(encoder, state["scores"], arrays["on_columns"], arrays["on_scores"])
        model = estimator.load(Inputs.model_validate(state["inputs"]), under("model.", arrays), state["model"])
        return cls(tuple(state["modalities"]), filling, cast(LossModel, model))


@dataclass
class JointModel(StackedWithLoss):
    """A stacked model whose scores include an image's.

    The first of its `stacks` has every modality, and its model is the `narrow` one. The others show what each adds.
    """

    modalities: Modalities
    image: ImageScore
    stacks: list[ModalityStack]
    narrow: LossModel = field(init=False)

    def __post_init__(self) -> None:
        self.narrow = self.stacks[0].model

    @property
    def unportable_part(self) -> str:
        return self.estimator.label

    def scores(self, cohort: Cohort) -> list[pd.DataFrame]:
        return [pd.DataFrame({SCORE: self.image(cohort)}), *super().scores(cohort)]

    def narrowed(self, cohort: Cohort, learned: bool = False) -> tuple[SurvivalModel, Cohort]:
        return self.narrow, self.stacks[0].filled(self.scored(cohort, learned))

    def risks_alone(self, cases: Cohort, role: str | None) -> dict[str, Floats]:
        """Return the risk from each modality's own stack. The roles `train` and `val` get their held-out scores."""
        scored, risks = self.scored(cases, learned=role in ("train", "val")), {}
        for stack in self.stacks:
            if len(stack.modalities) == 1:
                out_of_fold = stack.model.out_of_fold if role == "val" else None
                prediction = stack.model.predict(stack.filled(scored)) if out_of_fold is None else out_of_fold
                risks[stack.modalities[0]] = prediction.risk
        return risks

    def presence(self, cases: Cohort) -> pd.DataFrame:
        """Flag the cases that have each modality."""
        return presence(cases, self.modalities)

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        super().note_unseen(covariates, remarks)
        narrow, strata = self.narrow.inputs, self.inputs.strata_of(covariates)
        if narrow.strata is None and strata is not None and self.inputs.known_strata and strata.isna().any():
            remarks.alert(
                f'Under this loss "{self.inputs.strata}" is a covariate, and it is blank or new for '
                f"{counted(strata.isna().sum(), 'case')}. They are treated as its commonest level."
            )

    def identify(self, cohort: Cohort) -> Iterable[bytes]:
        """Recognise a case by its slide, since it may come again without an assay, or else by its columns."""
        rows, found = has_slide(cohort), np.array(list(super().identify(cohort)), object)
        found[rows] = list(self.image.model.identify(cohort[rows]))
        return found

    def trials(self) -> Trials:
        return self.image.model.trials()  # which has the same loss, and the only network that can be a plug-in

    def arrays(self) -> Arrays:
        arrays = prefixed("image.", self.image.model.arrays()) | self.block_arrays()
        for number, stack in enumerate(self.stacks):
            arrays |= prefixed(f"stack{number}.", stack.arrays())
        return arrays

    def state(self) -> dict[str, Any]:
        return {
            "modalities": self.modalities,
            "image": self.image.state(),
            "blocks": [block.state() for block in self.blocks],
            "stacks": [stack.state() for stack in self.stacks],
        }


class Joint(Estimator):
    """The data's keys ask for a joint model. The `model` group still describes its image model."""

    analysis = "joint"
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})

    image: dict[str, Any]  # the dump of the image's estimator
    table: dict[str, Any]  # that of the estimator that takes the scores,
    optimizer: Optimizer  # and its optimiser
    modalities: Modalities

    @property
    def label(self) -> str:
        return "the joint model"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        return self.fit_around(partial(Estimator.restore(self.image).fit, recipe=recipe), train, val, recipe)

    def fit_around(self, fit_image: FitImage, train: Cohort, val: Cohort | None, recipe: Recipe) -> Model:
        """Fit the image model to the cases that have slides, by the given function, and then the rest to everyone."""
        learning = train.joined(val)
        sets = _with_slides(train), _with_slides(val)
        if sets[0] is None:
            raise InputError("no training case with a slide has an event.\nCheck data.slide, or use data=table.")
        image, seen = cast(ImageModel, fit_image(sets[0], sets[1])), sets[0].joined(sets[1])
        score = ImageScore.centred_on(image, seen)
        held_out = held_out_scores(score, seen, recipe).reindex(learning.ids)
        if val is not None and sets[1] is None:  # The image model learned from no validation case.
            held_out.iloc[len(train) :] = score(val)
        if recipe.trainer.srun_rank:  # The other ranks only help to train the image model.
            return image

        say(f"Joining the image with {listing(self.modalities)}")
        estimator = self.replace(image=image.estimator.dump())

        def stacked(cases: Cohort) -> JointModel:
            is_saved = len(cases) == len(learning)
            own = score if is_saved else replace(score, known=held_out)  # the image model has seen the others too
            return estimator._stacked(cases, own, held_out.to_numpy()[: len(cases)], recipe, is_saved, len(train))

        return CrossFit.twice(stacked, train, val, VALIDATION)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        saved, table = state["image"], Estimator.restore(self.table)
        image = Estimator.restore(self.image).load(
            Inputs.model_validate(saved["inputs"]), under("image.", arrays), saved["model"]
        )
        score = ImageScore(cast(ImageModel, image), np.array(saved["means"]), saved["weight"])
        stacks = [
            ModalityStack.load(table, under(f"stack{at}.", arrays), own) for at, own in enumerate(state["stacks"])
        ]
        blocks = load_blocks(inputs, arrays, state["blocks"])
        return JointModel(self, inputs, stacks[0].model.loss, state["modalities"], score, stacks, blocks=blocks)

    def _stacked(
        self, cases: Cohort, score: ImageScore, held_out: np.ndarray, recipe: Recipe, compares: bool, training_rows: int
    ) -> JointModel:
        """Score the blocks, and fit the stack of all modalities. If it `compares`, those of fewer are fitted too."""
        remarks, image = Remarks(), score.model
        nothing = cases.covariates[[]]  # A block's score must stand alone, for the cases that have nothing else.
        fits = fit_blocks(cases, nothing, recipe.seed, remarks)
        in_blocks = {name for columns in cases.blocks.values() for name in columns}
        named = [name for columns in self.modalities.values() for name in columns if name not in in_blocks]
        direct = usable_variables(cases.covariates[named], remarks)
        variables = [*(each for fit in fits.values() for each in fit.scores.encoder.variables), *direct]
        used = {each.name for each in variables}
        modalities = {name: [each for each in own if each in used] for name, own in self.modalities.items()}
        modalities = {name: own for name, own in modalities.items() if own}

        score, sign = score.weighted_by(held_out, cases)
        scores = {IMAGE: pd.DataFrame({SCORE: sign * held_out})} | {
            name: fit.to_learn_from for name, fit in fits.items()
        }
        trainer = Trainer(max_epochs=MAX_EPOCHS, batch_size=None, accelerator="cpu", checkpoint_folder_=None)
        table, own_recipe = Estimator.restore(self.table), replace(recipe, optimizer=self.optimizer, trainer=trainer)

        in_val = np.arange(len(cases)) >= training_rows

        def stack_of(names: tuple[str, ...]) -> ModalityStack:
            columns = [each for name in names for each in modalities.get(name, []) if each not in in_blocks]
            own = [scores[name] for name in names if name in scores]
            narrow = with_scores(cases, [name for name in (*columns, cases.strata) if name], own)
            with quiet():  # Each takes a moment, and there are many.
                named = [name for each in own for name in each]
                return ModalityStack.fit(names, narrow, named, table, own_recipe, in_val)

        everything = tuple(presence(cases, modalities))
        sizes = sorted({len(everything) - 1, 1} - {0, len(everything)}) if compares else []
        stacks = [stack_of(everything), *(stack_of(some) for size in sizes for some in combinations(everything, size))]
        whole = stacks[0].model
        remarks.include([image.remarks, whole.remarks])
        remarks.note(
            "The training rows are scored with their held-out scores, so survcli predict gives them other risks."
        )
        shown = [pd.DataFrame({SCORE: score.weight * held_out}), *(fit.held_out for fit in fits.values())]
        strongest = [fit.strongest for fit in fits.values()]
        return JointModel(
            self,
            Inputs.strata_only(cases).replace(encoder=CovariateEncoder(variables=variables)),
            whole.loss,
            modalities,
            score,
            stacks,
            blocks=[fit.scores for fit in fits.values()],
            held_out=pd.concat(shown, axis=1).set_axis(cases.ids),
            remarks=remarks,
            description=_description(image, list(fits), whole),
            tables=image.tables
            | whole.tables
            | ({"block_columns": pd.concat(strongest, ignore_index=True)} if fits else {}),
            figures=image.figures,
            metrics=image.metrics | whole.metrics,
            held_out_cost=whole.held_out_cost,
        )


def _with_slides(cases: Cohort | None) -> Cohort | None:
    """Return the cases that have slides, or None if none of those has an event."""
    if cases is None or not cases.event[has_slide(cases)].any():
        return None
    return cases[has_slide(cases)]


def _description(image: ImageModel, blocks: list[str], whole: Model) -> str:
    text = image.description
    if image.held_out_outputs is None:
        text += f" It was fitted {REFITS} more times, each without a part of the cases, to give those held-out scores."
    if blocks:
        text += (
            f" The columns of {listing(blocks)} were reduced to a score{' each' * (len(blocks) > 1)}: the average of "
            "ridge Cox regressions on all the columns and on the most strongly associated, weighted by their "
            f"{SCORE_FOLDS}-fold cross-validated likelihood, with the screening inside the folds."
        )
    return (
        f"{text} The joint model learned from the held-out scores and any other columns. A score that a case lacked "
        f"was replaced by its expectation under a ridge regression on the rest. {whole.description}"
    )
