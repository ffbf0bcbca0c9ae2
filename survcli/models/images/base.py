"""What the image models share: how they are trained and loaded."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, Sample
from survcli.console import progress
from survcli.data.inputs import Inputs
from survcli.data.slides.modalities import NAMES
from survcli.errors import InputError, counted, listing
from survcli.losses.base import Loss
from survcli.models.base import Arrays, Recipe, load_weights
from survcli.models.cross_fit import CrossFit, centres
from survcli.models.images.fusion import Fusion, require_arguments
from survcli.models.images.head import BagNetwork, Encoder, Head
from survcli.models.images.model import ImageModel, Patches, PatchReading
from survcli.models.module_stack import same_scores, stored
from survcli.models.neural import note_unfinished, with_validation
from survcli.outcomes import Feature
from survcli.training.checkpoints import Checkpoint
from survcli.training.devices import true_float32, why_no_gpu
from survcli.training.loaders import PatchLoader, PatchSample, PixelLoader
from survcli.training.network import Architecture, Member
from survcli.training.population import require_finite
from survcli.training.settings import Optimizer, Trainer
from survcli.training.task import Bags, Task, Trained, trained_members

CPU = torch.device("cpu")
CASES_TO_STANDARDISE = 256
PATCHES_TO_STANDARDISE = 16  # of each of those cases, or one if they must be encoded
PATIENCE_STEPS = 100  # The cost can stay flat this long before attention finds a lesion.
PATIENCE_EPOCHS = 8, 20  # the fewest and the most
PIXEL_PATCHES = 16, 32  # of a case in a step and in validation, where an encoder learns and none are given

PATCHES_TRIED = (11, 9, 10)  # of each of three cases: they share chunks of pixels, and all but one are padded
TOLERANCE = 2e-3  # standardising an encoder's features magnifies their rounding


class ImageEstimator(PatchReading):
    analysis = "slides"
    distributes = True
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})

    patches: Patches | None
    validation_patches: Patches | None
    patience: PositiveInt | None

    @property
    @abstractmethod
    def head(self) -> Head: ...

    @property
    def fuses(self) -> bool:
        return bool(self.head.columns_taken)

    def trained(
        self,
        sets: tuple[Cohort, Cohort | None],
        loader: PatchLoader,
        recipe: Recipe,
        encoder: Encoder | None = None,
        restarts: int = 1,
        folds: int | None = None,
        as_model: Callable[..., ImageModel] = ImageModel,
    ) -> ImageModel:
        """Train on the `sets` of training and validation cases, which the `loader` holds in that order.

        With `folds`, each restart has a network for each fold of them all. Without, the validation cases stop it.
        """
        (train, val), remarks = sets, Remarks()
        learning = train.joined(val)
        inputs, fusion = Inputs.strata_only(learning), None
        require_arguments(self.head.columns_taken, recipe.fused)
        if recipe.fused:
            fusion = Fusion.fit(learning, recipe.fused, remarks)
            inputs, loader.columns = inputs.replace(encoder=fusion.encoder), fusion(learning)
        outcome = replace(learning.outcome, strata=inputs.strata_of(learning.covariates))
        bags = Bags(np.arange(len(learning)), outcome)
        cross_fit = CrossFit.of_everyone(train, val, folds, recipe.seed) if folds else None
        held_out, validation = list(cross_fit.held_out) if cross_fit else [None], None
        if not cross_fit:
            parts = with_validation(train, val, recipe, remarks)
            bags, validation = (bags[learning.ids.get_indexer(part.ids)] for part in parts)
        members = [
            Member(cast(Architecture, self), recipe.optimizer, (recipe.seed, restart, number), held_out=rows)
            for restart in range(restarts)
            for number, rows in enumerate(held_out)
        ]
        steps = math.ceil(len(bags) / (recipe.trainer.batch_size or recipe.optimizer.batch_size or len(bags)))
        loss = recipe.loss_for(bags.outcome)
        in_val = cross_fit.in_validation if cross_fit else None
        patience = self.patience or int(np.clip(math.ceil(PATIENCE_STEPS / steps), *PATIENCE_EPOCHS))
        task = Task(loss, recipe.trainer, recipe.seed, bags, validation, patience=patience * steps, scored=in_val)
        network, found = self._train(task, members, loader, encoder, fusion)
        note_unfinished({self.label: int(np.median([each.iteration for each in found]))}, recipe, remarks)

        model = as_model(
            self,
            inputs,
            loss,
            network,
            remarks=remarks,
            description=self._description(loss, recipe, restarts, len(held_out), encoder)
            + _about_fusion(self.head, fusion),
            figures={"training": _curves(found[:1] if folds else found)},
            held_out_cost=sum(each.cost for each in found) / restarts,
        )
        outputs, means, blind = _checkpointed_outputs(model, learning, loader, found, recipe.trainer)
        network.bias.data -= network.bias.new_tensor(means)
        model.known.update(zip(model.keys(learning), outputs.mean(0), strict=True))
        model.calibrate(Sample(outputs.mean(0)[bags.cases], bags.outcome))
        if not cross_fit:
            return model
        out_of_fold = cross_fit.out_of_fold(blind.reshape(restarts, cross_fit.folds, *blind.shape[1:]).mean(0))
        return replace(
            model,
            held_out_outputs=pd.DataFrame(out_of_fold, learning.ids),
            out_of_fold=cross_fit.validation(loss, out_of_fold, outcome),
        )

    def restored(
        self, arrays: Arrays, state: dict[str, Any], encoder: Encoder | None, inputs: Inputs | None = None
    ) -> tuple[Loss, BagNetwork]:
        """Return the saved loss and network. A fused network needs the model's `inputs`."""
        fusion = Fusion(state["fused"], inputs.encoder) if inputs and "fused" in state else None
        loss = Loss.restore(state["loss"])
        members = [Member(cast(Architecture, self), Optimizer.model_construct(), (0,))] * len(arrays["bias"])
        strata = max((arrays[name].shape[2] for name in ("deviations", "offsets") if name in arrays), default=0)
        network = BagNetwork(
            self.head, members, len(arrays["center"]), loss, encoder, strata, state.get("uses_coords", False), fusion
        )
        network.patch_side = state.get("patch_side")
        if "uses_coords" not in state:
            arrays = _upgraded(arrays, self.head)
        load_weights(network, arrays)
        return loss, network.to("cpu" if why_no_gpu() else "cuda")

    def _train(
        self,
        task: Task[Bags],
        members: list[Member],
        loader: PatchLoader,
        encoder: Encoder | None,
        fusion: Fusion | None,
    ) -> tuple[BagNetwork, list[Trained]]:
        from survcli.training.bag_fit import BagData, BagFit  # Lightning takes seconds to import
        from survcli.training.engine import train_or_resume

        features = _some_features(task, loader, encoder)
        strata = 0 if task.train.outcome.strata is None else len(task.train.outcome.strata.categories)
        build = partial(BagNetwork, self.head, members, features.shape[1], task.loss, encoder, strata, fusion=fusion)
        network = build()
        if network.uses_coords and any(loader.coordinates(case) is None for case in range(len(loader.sizes))):
            network = build(has_coords=False)
        network.patch_side = loader.side if isinstance(loader, PixelLoader) else None
        network.standardise(features)
        network.start_offsets(task.train.outcome)
        if self.head.aggregator:  # so that a fault costs no training
            require_cases_apart(network, loader)
            loader.release()
        fit = BagFit(network, BagData(task, members, network, loader, *self._patches(encoder)))
        with progress(f"Training {counted(len(members), 'network')}", fit.max_epochs) as advance:
            found = trained_members(train_or_resume(fit, advance), network)
        require_finite(np.array([sum(each.cost for each in found)]))
        network.cpu().load_members([each.weights for each in found])
        require_cases_apart(network.to(task.trainer.device), loader)
        return network, found

    def _patches(self, encoder: Encoder | None) -> tuple[int | None, int | None]:
        """Return how many patches of a case a step uses, and how many validation does. None is all of them."""
        if encoder is None:
            return self.patches, self.validation_patches
        return self.patches or PIXEL_PATCHES[0], self.validation_patches or PIXEL_PATCHES[1]

    def _description(self, loss: Loss, recipe: Recipe, restarts: int, folds: int, encoder: Encoder | None) -> str:
        patches, limit = self._patches(encoder)[0], self.evaluation_patches
        text = (
            f"{self.capitalised_label} was trained on {loss.label} by {recipe.optimizer.label}, "
            f"on {f'{patches:,} random' if patches else 'all the'} patches of each case at each step, and scored on "
            f"{f'up to {limit:,}' if limit else 'all of them'}. "
        )
        if folds > 1:
            return text + (
                f"It is the average of {counted(restarts, 'network')} for each of {folds} folds of the training and "
                "validation sets, stopped at their lowest mean cost on the folds left out; validation scores are "
                "out of fold."
            )
        averaged = f", and {restarts} random starts were averaged" * (restarts > 1)
        return text + f"It was stopped at its lowest validation cost{averaged}."


def _about_fusion(head: Head, fusion: Fusion | None) -> str:
    if fusion is None:
        return ""
    place = "joined the case's vector before the last layer" if head.fusion == "concat" else "went to the aggregator"
    named = listing(NAMES.get(name, name) for name in fusion.modalities)
    return f" The columns of {named} were standardised and {place}, so that all modalities were learned together."


@torch.no_grad()
def _some_features(task: Task[Bags], loader: PatchLoader, encoder: Encoder | None) -> Tensor:
    """Return the features of a sample of the training patches, normalised by any encoder as they are in training."""
    rng = np.random.default_rng(task.seed)
    cases = np.sort(rng.choice(task.train.cases, CASES_TO_STANDARDISE))
    if encoder is None:
        return torch.cat(list(loader.stream([loader.random(cases, PATCHES_TO_STANDARDISE, rng)], CPU)))
    for layer in encoder.learning_normalisers():
        layer.train()
    sample = loader.random(rng.permutation(cases), 1, rng)
    return torch.cat([encoder(chunk) for chunk in loader.stream(loader.chunks(sample), CPU)])


def _checkpointed_outputs(
    model: ImageModel, cases: Cohort, loader: PatchLoader, found: list[Trained], trainer: Trainer
) -> tuple[Floats, Floats, Floats]:
    """Return `_centred_outputs`, and the outputs at the members' blind stopping points if they have any.

    Scoring every case is slow, so a job that replays the fit reads the result.
    """
    weights, blind_weights = [each.weights for each in found], [(each.blind or each).weights for each in found]
    checkpoint = Checkpoint.of((model.estimator, weights, blind_weights, model.keys(cases)), trainer.checkpoint_folder_)
    if checkpoint and (saved := checkpoint.read()):
        return saved["outputs"].numpy(), saved["means"].numpy(), saved["blind"].numpy()
    outputs, means = _centred_outputs(model, cases, loader)
    blind = outputs
    if not all(map(torch.equal, weights, blind_weights)):
        model.network.cpu().load_members(blind_weights)
        model.network.to(trainer.device)
        blind = _centred_outputs(model, cases, loader)[0]
        model.network.cpu().load_members(weights)
        model.network.to(trainer.device)
    if checkpoint and not trainer.srun_rank:
        arrays = {"outputs": outputs, "means": means, "blind": blind}
        checkpoint.write({name: torch.from_numpy(array) for name, array in arrays.items()})
    return outputs, means, blind


def _centred_outputs(model: ImageModel, cases: Cohort, loader: PatchLoader) -> tuple[Floats, Floats]:
    """Return each member's outputs, and what was taken from them so that the members agree on where zero is."""
    outputs = model.each(cases, loader)
    means = centres(outputs, model.loss)
    return outputs - means, means


def _upgraded(arrays: Arrays, head: Head) -> Arrays:
    """Return the weights of a model that was stored before there were aggregators, under their present names."""
    arrays, aggregator = dict(arrays), {}
    if head.hidden:
        aggregator = {"layer.0.weight": arrays.pop("hidden"), "layer.0.bias": arrays.pop("shift")}
    if head.pooling == "attention":  # its logit was the last output
        arrays["output"], aggregator["score.weight"] = arrays["output"][..., :-1], arrays["output"][..., -1]
    return arrays | {f"aggregator.{stored(name)}": array for name, array in aggregator.items()}


def _curves(found: list[Trained]) -> pd.DataFrame:
    curves = (
        pd.DataFrame({"network": number, "epoch": np.arange(len(each.curve)) + 1, "cost": each.curve}).assign(
            chosen=lambda frame, each=each: frame["epoch"] == each.iteration
        )
        for number, each in enumerate(found, 1)
    )
    return pd.concat(curves).dropna()


@torch.no_grad()
@true_float32()
def require_cases_apart(network: BagNetwork, loader: PatchLoader) -> None:
    """Refuse a network unless a case scores the same alone, in a batch and twice.

    It is tried on some patches of the largest cases. Without an encoder, the largest is also scored twice on them all.
    """
    cases = np.argsort(-loader.sizes, kind="stable")[: len(PATCHES_TRIED), None]
    alone = [loader.fixed(case, limit) for case, limit in zip(cases, PATCHES_TRIED, strict=False)]
    together = PatchSample(*(np.concatenate([getattr(each, part) for each in alone]) for part in ("cases", "patches")))
    name = " or ".join([type(network.encoder).__name__] * bool(network.encoder) + [network.aggregator.name])

    def vectors(*samples: PatchSample) -> Tensor:
        return torch.cat([network.vectors(batch) for batch in network.eval().batches(loader, samples)], 1).cpu()

    repeated = [together] if network.encoder else [together, loader.fixed(cases[0], None)]
    first = vectors(*repeated)
    if not same_scores(first, vectors(*repeated), TOLERANCE):
        raise InputError(
            f"{name} scores a case differently each time, even in evaluation mode.\n"
            "Draw random numbers only if self.training, as in F.dropout(x, p, self.training)."
        )
    if not same_scores(first[:, : len(alone)], vectors(*alone), TOLERANCE):
        raise InputError(
            f"{name} scores a case differently alone and in a batch.\n"
            "An encoder must compute each patch from that patch alone, so move attention among patches to "
            "model.aggregator. An aggregator that takes `mask` must ignore the patches where it is False."
        )
