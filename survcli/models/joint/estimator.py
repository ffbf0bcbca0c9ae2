"""A joint model is fitted in two steps: each modality on its own, and then a model of their held-out scores.

Each modality thus has its own penalty, and counts only as far as it predicts new patients.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.console import quiet, say
from survcli.data.encoder import Encoder, usable_variables
from survcli.data.inputs import Inputs
from survcli.data.slides.modalities import IMAGE, Modalities, has_slide, presence
from survcli.errors import InputError, listing
from survcli.models.base import Arrays, Estimator, Model, Recipe, under
from survcli.models.block_scores import FOLDS, fit_block, load_blocks
from survcli.models.images.model import ImageModel
from survcli.models.joint.image_score import REFITS, SCORE, ImageScore, held_out_scores
from survcli.models.joint.model import JointModel, with_scores
from survcli.models.joint.stack import Stack
from survcli.outcomes import Feature
from survcli.training.settings import Optimizer, Trainer

MAX_EPOCHS = 1000  # more than the ensemble takes

FitImage = Callable[[Cohort, Cohort | None], Model]


class Joint(Estimator):
    """This is no option of the `model` group, which still describes the image model. The data's keys ask for it."""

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
        """Fit the image model to the cases that have slides, by the given function, and then the rest to all of Le.

        Vl is predicted by a second stack, of Tr alone, because one fold's outcomes are in the other folds' scores.
        """
        learning = train.joined(val)
        sets = _with_slides(train), _with_slides(val)
        if sets[0] is None:
            raise InputError("no training case with a slide has an event.\nCheck data.slide, or use data=table.")
        image, seen = cast(ImageModel, fit_image(sets[0], sets[1])), sets[0].joined(sets[1])
        score = ImageScore.centred_on(image, seen)
        held_out = held_out_scores(score, seen, recipe).reindex(learning.ids)
        if val is not None and sets[1] is None:  # The image model learned from none of Vl.
            held_out.iloc[len(train) :] = score(val)
        if recipe.trainer.srun_rank:  # The other ranks only help to train the image model.
            return image

        say(f"Joining the image with {listing(self.modalities)}")
        estimator = self.replace(image=image.estimator.dump())
        model = estimator._stacked(learning, score, held_out.to_numpy(), recipe, compares=True)
        if val is None:
            return model
        blind = estimator._stacked(train, score, held_out.to_numpy()[: len(train)], recipe, compares=False)
        scored = blind.scored(val)
        scored.covariates[SCORE] = blind.image.weight * held_out.to_numpy()[len(train) :]
        return replace(
            model,
            out_of_fold=blind.stacks[0].model.predict(blind.stacks[0].filled(scored)),
            description=model.description + VALIDATION,
        )

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Model:
        saved, table = state["image"], Estimator.restore(self.table)
        image = Estimator.restore(self.image).load(
            Inputs.model_validate(saved["inputs"]), under("image.", arrays), saved["model"]
        )
        score = ImageScore(cast(ImageModel, image), np.array(saved["means"]), saved["weight"])
        stacks = [Stack.load(table, under(f"stack{at}.", arrays), own) for at, own in enumerate(state["stacks"])]
        blocks = load_blocks(inputs, arrays, state["blocks"])
        return JointModel(self, inputs, stacks[0].model.loss, state["modalities"], score, blocks, stacks)

    def _stacked(
        self, cases: Cohort, score: ImageScore, held_out: np.ndarray, recipe: Recipe, compares: bool
    ) -> JointModel:
        """Score the blocks, and fit the stack of all modalities. If it `compares`, those of fewer are fitted too."""
        remarks, image = Remarks(), score.model
        nothing = cases.covariates[[]]  # A block's score must stand alone, for the cases that have nothing else.
        fits = {name: fit for name in cases.blocks if (fit := fit_block(cases, name, nothing, recipe.seed, remarks))}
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

        def stack_of(names: tuple[str, ...]) -> Stack:
            columns = [each for name in names for each in modalities.get(name, []) if each not in in_blocks]
            own = [scores[name] for name in names if name in scores]
            narrow = with_scores(cases, [*columns, cases.strata], own)
            with quiet():  # Each takes a moment, and there are many.
                return Stack.fit(names, narrow, [name for each in own for name in each], table, own_recipe)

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
            Inputs.strata_only(cases).replace(encoder=Encoder(variables=variables)),
            whole.loss,
            modalities,
            score,
            [fit.scores for fit in fits.values()],
            stacks,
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


VALIDATION = " For the validation scores, all but the image model was fitted again to the training set alone."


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
            f"{FOLDS}-fold cross-validated likelihood, with the screening inside the folds."
        )
    return (
        f"{text} The joint model learned from the held-out scores and any other columns. A score that a case lacked "
        f"was replaced by its expectation under a ridge regression on the rest. {whole.description}"
    )
