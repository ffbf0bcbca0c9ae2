"""Every image model is an optional encoder of pixels, then a population of aggregators and last layers."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, field_validator, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from survcli.arrays import Flags, Floats, Indices
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.exponential import crude_rate
from survcli.models.images import aggregators
from survcli.models.images.fusion import COLUMNS, Fusion
from survcli.models.images.pooling import Pooling
from survcli.models.module_stack import (
    COLUMN_SIZES,
    SIZES,
    State,
    arguments_of,
    build_module,
    forward_arguments,
    with_defaults,
)
from survcli.outcomes import Outcome
from survcli.plug_ins import Trials, is_plug_in, made_up, on_cpu
from survcli.settings import Settings, imported
from survcli.training.bags import LARGE_BAG, BagBatch, PatchNetwork, StoredBag
from survcli.training.devices import upload
from survcli.training.loaders import PatchLoader, PatchSample, held_bytes
from survcli.training.network import Member, initial_weights, output_mixing

OUTPUT_WEIGHT_SD = 0.01
FLOATS_PER_PATCH = {"gated": 4 * aggregators.GATES, "transformer": 20 * aggregators.TRANSFORMER_WIDTH}
UNKNOWN_FLOATS = 8192
MADE_UP_BAGS = (1, 23, 1500)  # their patches
MADE_UP_PATCHES = 3
POOLING_NAMES = {
    "mean": "mean pooling",
    "max": "max pooling",
    "attention": "attention pooling",
    "gated": "gated attention",
    "transformer": "a transformer",
}


class Head(Settings):
    hidden: Annotated[int, Field(ge=0, le=4096)]  # 0 leaves out the hidden layer
    pooling: Literal["mean", "max", "attention", "gated", "transformer"]
    weight_decay: NonNegativeFloat
    by_stratum: bool  # whether each stratum adds weights of its own to the last layer
    aggregator: dict[str, Any] = Field(default_factory=dict)  # the `_target_` and arguments of a user's own module
    fusion: Literal["stack", "concat"] | None = None  # None stacks, unless the aggregator takes the columns

    @field_validator("aggregator")
    @classmethod
    def _with_every_argument(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Record the constructor's defaults too, so that a saved model does not change when they do."""
        if not given:
            return given
        arguments = dict(given)
        if not (target := str(arguments.pop("_target_", ""))):
            raise InputError("model.aggregator names no module.\nAdd model.aggregator._target_=your_file.YourClass.")
        known = arguments_of(target, list(arguments))
        if unknown := [name for name in arguments if name not in known]:
            raise InputError(f"{target} has no argument `{unknown[0]}`.\nIt has {', '.join(known) or 'none'}.")
        patterns = COLUMN_SIZES | SIZES if _columns_taken(target) else SIZES
        return {"_target_": target} | with_defaults(target, arguments, (), "model.aggregator", patterns)

    @model_validator(mode="after")
    def _has_one_fusion(self) -> Self:
        if self.fusion == "stack" and self.columns_taken:
            raise InputError(
                f"{self.aggregator['_target_']} takes a case's columns itself, so they cannot be stacked.\n"
                "Leave out model.fusion."
            )
        return self

    @property
    def columns_taken(self) -> set[str]:
        """Return which of `covariates` and `omics` the network takes beside the patches."""
        if self.fusion == "concat":
            return set(COLUMNS)
        return _columns_taken(self.aggregator["_target_"]) if self.aggregator else set()

    @property
    def pooling_label(self) -> str:
        """Return the aggregator's name for use after 'with'."""
        return f"the aggregator {self.aggregator['_target_']}" if self.aggregator else POOLING_NAMES[self.pooling]

    @property
    def units_after_pooling(self) -> int:
        """Return the width of the hidden layer that follows the aggregator, which is 0 if there is none."""
        return self.hidden if self.pooling in aggregators.HIDDEN_LAYER_FOLLOWS and not self.aggregator else 0

    def pooling_of(
        self, members: Sequence[Member], inputs: int, loss: Loss, has_coords: bool, fusion: Fusion | None
    ) -> Pooling:
        if self.aggregator:
            arguments = dict(self.aggregator)
            target = arguments.pop("_target_")
        else:
            target = f"{aggregators.__name__}.{aggregators.BUILT_IN[self.pooling].__name__}"
            arguments = {"inputs": inputs}
            if self.pooling not in aggregators.HIDDEN_LAYER_FOLLOWS:
                arguments["hidden"] = self.hidden
        build = partial(build_module, target, arguments, inputs, loss.outputs, **(fusion.sizes if fusion else {}))
        return Pooling(target, build, members, inputs, has_coords, fusion)


def _columns_taken(target: str) -> set[str]:
    return set(COLUMNS).intersection(forward_arguments(imported(target)))


class Encoder(nn.Module):
    """An encoder maps RGB patches, from 0 to 1, to features [patches, width].

    It learns in training mode. It scores in evaluation mode, where each patch must be encoded alone.
    """

    lr_scale = 1.0  # its step, as a share of the optimiser's
    recomputes = False  # whether its activations are too large to keep for a whole batch

    def learning_normalisers(self) -> list[nn.Module]:
        """Return the layers that update running statistics in training, and leave the encoder in evaluation mode."""
        self.train()
        layers = [each for each in self.modules() if each.training and getattr(each, "track_running_stats", False)]
        self.eval()
        return layers


class BagNetwork(PatchNetwork):
    center: Tensor
    scale: Tensor
    mixing: Tensor
    column_scales: Tensor
    patch_side: int | None = None  # in pixels, if it was trained on them

    def __init__(
        self,
        head: Head,
        members: Sequence[Member],
        width: int,
        loss: Loss,
        encoder: Encoder | None,
        strata: int = 0,
        has_coords: bool = True,
        fusion: Fusion | None = None,
    ) -> None:
        super().__init__(len(members), loss)
        self.head, self.encoder, self.fusion = head, encoder, fusion
        normalisers = encoder.learning_normalisers() if encoder else []
        for layer in normalisers:  # Only parameters are checkpointed, and kept with the best weights.
            for name, statistic in list(layer.named_buffers(recurse=False)):
                setattr(layer, name, nn.Parameter(statistic.float(), requires_grad=False))
        self.shuffles = bool(normalisers)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("mixing", output_mixing(loss), persistent=False)
        self.aggregator = head.pooling_of(members, width, loss, has_coords, fusion)
        streams, units = [member.rng() for member in members], self.aggregator.width
        self.hidden = self.hidden_bias = None
        if head.units_after_pooling:
            self.hidden = initial_weights(streams, (units, head.hidden), units**-0.5)
            self.hidden_bias, units = initial_weights(streams, (1, head.hidden), 0), head.hidden
        if fusion and head.fusion == "concat":
            self.register_buffer("column_scales", fusion.scales())
            units += fusion.width
        self.output = initial_weights(streams, (units, len(self.mixing)), OUTPUT_WEIGHT_SD)
        self.deviations = initial_weights(streams, (units, strata), 0) if head.by_stratum and strata > 1 else None
        self.strata, self.causes = strata, len(loss.directions)
        # Where the loss has no use for strata, each gets an intercept for each cause.
        has_offsets = strata > 1 and not loss.of_interest.stratified
        self.offsets = initial_weights(streams, (self.causes, strata), 0) if has_offsets else None

    @property
    def uses_coords(self) -> bool:
        return "coords" in self.aggregator.takes

    def start_offsets(self, outcome: Outcome) -> None:
        """Start the intercepts of the event of interest at each stratum's crude log hazard ratio."""
        if self.offsets is None:
            return
        weights = outcome.weights / outcome.weights.mean()
        observed = np.bincount(outcome.stratum_codes, weights * outcome.event, self.strata)
        expected = np.bincount(outcome.stratum_codes, weights * outcome.time, self.strata) * crude_rate(outcome)
        self.offsets.data[:, 0] += torch.tensor(np.log((observed + 1) / (expected + 1))).float()

    def standardise(self, features: Tensor) -> None:
        """Centre and scale the features by those of a sample of the training patches."""
        sd = features.std(0).nan_to_num()
        self.center, self.scale = features.mean(0), sd.clamp_min(0.1 * sd.mean()).clamp_min(1e-12)

    def owner(self, name: str) -> Tensor:
        return torch.zeros(1, dtype=torch.long) if name.startswith("encoder.") else super().owner(name)

    def penalty(self, name: str) -> float:
        if name.endswith("/weight"):
            return self.head.weight_decay * getattr(self._aggregator_layer(name), "penalty_scale", 0.0)
        return self.head.weight_decay if name in ("hidden", "output", "deviations") else 0.0

    def lr_scale(self, name: str) -> float:
        return getattr(self.encoder if name.startswith("encoder.") else self._aggregator_layer(name), "lr_scale", 1.0)

    def _aggregator_layer(self, name: str) -> nn.Module | None:
        """Return the aggregator's layer that holds the named parameter, if it is one of the aggregator's."""
        if not name.startswith("aggregator."):
            return None
        return self.aggregator.code[0].get_submodule(".".join(name.split("/")[1:-1]))

    def trials(self, weights: State) -> Trials:
        trials: Trials = {}
        if self.aggregator.is_own:
            pooled = partial(self._tried, weights, lambda size: self.aggregator.of_made_up_bag(size)[1]["vector"])
            trials = {f"vector of {size} patches": partial(pooled, size) for size in MADE_UP_BAGS}
        if (encoder := self.encoder) and is_plug_in(type(encoder)) and (side := self.patch_side):
            noise = made_up(MADE_UP_PATCHES, 3, side, side) + made_up(MADE_UP_PATCHES, 3, 1, 1)
            pixels = torch.tensor(noise).float().sigmoid()
            trials["features"] = partial(on_cpu, self, weights, lambda: self.standardised(encoder(pixels.clone())))
        return trials

    def training_trials(self, weights: State) -> Trials:
        if not self.aggregator.is_own:
            return {}
        losses = partial(self._tried, weights, lambda: torch.cat(self.aggregator.in_training("auxiliary")))
        return {"auxiliary loss": losses}

    def _tried(self, weights: State, compute: Callable[..., Tensor], *arguments: Any) -> Tensor:
        own = {name.removeprefix("aggregator."): each for name, each in weights.items() if "aggregator./" in name}
        return on_cpu(self.aggregator, own, compute, *arguments)

    def batches(self, loader: PatchLoader, samples: Sequence[PatchSample]) -> Generator[BagBatch, None, None]:
        device = self.bias.device
        if self.encoder is None:
            yield from (BagBatch(loader, sample, device) for sample in samples)
            return
        # Statistics of a chunk that held only one case would normalise away what sets that case apart.
        shuffles = self.shuffles and self.training
        orders = [np.random.default_rng(0).permutation(len(each)) if shuffles else None for each in samples]
        pairs = zip(samples, orders, strict=True)
        chunks = [loader.chunks(sample if order is None else sample[order]) for sample, order in pairs]
        stream = loader.stream([chunk for own in chunks for chunk in own], device)
        for sample, order, own in zip(samples, orders, chunks, strict=True):
            features = torch.cat([self.center[None][:0], *map(self.encoded, islice(stream, len(own)))])
            if order is not None:
                features = features.index_select(0, upload(order.argsort(), device))
            yield BagBatch(loader, sample, device, features)

    def encoded(self, pixels: Tensor) -> Tensor:
        assert self.encoder is not None
        recomputes = self.encoder.recomputes and torch.is_grad_enabled()
        features = checkpoint(self.encoder, pixels, use_reentrant=False) if recomputes else self.encoder(pixels)
        return features.to(torch.float32, copy=True)  # A view of a transformer's first token would keep them all.

    def vectors_and_loss(
        self, batch: BagBatch, wanted: Flags | None, labels: dict[str, Floats]
    ) -> tuple[Tensor, Tensor | None]:
        """Bags are pooled a group at a time. Once their activations fill the memory, the others are recomputed."""
        everyone, device = len(self.bias), self.bias.device
        wanted = np.ones((everyone, len(batch.sizes)), bool) if wanted is None else wanted
        groups = batch.groups(wanted, len(self.center), self.aggregator.pads, apart=not self.training)
        room = held_bytes(device) if torch.is_grad_enabled() and batch.features is None else np.inf
        (weights, buffers), chosen = self.aggregator.state(), {}
        found, losses = [self.bias.new_zeros(everyone, 0, self.aggregator.width)], []
        for rows in groups:
            members = np.flatnonzero(wanted[:, rows].any(1))
            if (key := members.tobytes()) not in chosen:
                numbers = upload(members, device)
                chosen[key] = numbers, weights if len(members) == everyone else _selected(weights, numbers)
            numbers, own = chosen[key]
            pool = partial(self._pooled, batch, rows, labels, own, _selected(buffers, numbers))
            copies = len(members) if len(rows) > 1 else int(not self._stays_stored(batch, rows))
            room -= 4 * batch.sizes[rows].sum() * (copies * len(self.center) + len(members) * self._floats_per_patch)
            with set_checkpoint_early_stop(False):
                pooled, changed = pool(numbers) if room > 0 else checkpoint(pool, numbers, use_reentrant=False)
            if self.training:
                buffers = {name: buffers[name].index_copy(0, numbers, each) for name, each in changed.items()}
            vectors = pooled["vector"]
            found.append(vectors.new_zeros(everyone, *vectors.shape[1:]).index_copy(0, numbers, vectors))
            if "auxiliary" in pooled:  # A group may hold cases that a member must not learn from.
                total = pooled["auxiliary"].where(upload(wanted[members][:, rows], device), 0).sum(1)
                losses.append(total.new_zeros(everyone).index_copy(0, numbers, total))
        if self.training:
            self.aggregator.keep(buffers)
        places = np.concatenate([np.empty(0, np.intp), *groups]).argsort()
        vectors = torch.cat(found, 1).index_select(1, upload(places, device))
        return self.after_pooling(vectors, batch.columns(slice(None))), torch.stack(losses).sum(0) if losses else None

    def after_pooling(self, pooled: Tensor, columns: Tensor | None = None) -> Tensor:
        """Apply any hidden layer to all of [members, cases, width] at once, and under `concat` append the columns."""
        if self.hidden is not None and self.hidden_bias is not None:
            pooled = (pooled @ self.hidden + self.hidden_bias).relu().float()
        if columns is None or self.head.fusion != "concat":
            return pooled
        return torch.cat([pooled, (columns * self.column_scales).expand(len(pooled), -1, -1)], 2)

    def standardised(self, x: Tensor) -> Tensor:
        return x.to(torch.float32, copy=True).sub_(self.center).div_(self.scale)

    def _stays_stored(self, batch: BagBatch, rows: Indices) -> bool:
        """Return whether these rows are one large bag that the aggregator can take as a `StoredBag`."""
        if self.head.aggregator or self.head.pooling != "gated" or batch.device.type != "cpu":
            return False
        return batch.features is None and batch.is_whole and batch.sizes[rows[0]] >= LARGE_BAG

    def _stored(self, batch: BagBatch, row: int) -> StoredBag:
        known, case = batch.loader.squares, batch.cases[row]
        if case not in known:
            lengths = [torch.linalg.vector_norm(self.standardised(chunk), dim=1) for chunk in batch.chunks(row)]
            known[case] = torch.cat(lengths).square()
        return StoredBag(partial(batch.chunks, row), self.center, self.scale, known[case])

    @property
    def _floats_per_patch(self) -> float:
        """Estimate how many activations a member keeps for each patch. A user's aggregator may keep any number."""
        if self.head.aggregator:
            return UNKNOWN_FLOATS
        return FLOATS_PER_PATCH.get(self.head.pooling, 2 * self.head.hidden)

    def _pooled(
        self, batch: BagBatch, rows: Indices, labels: dict[str, Floats], weights: State, buffers: State, members: Tensor
    ) -> tuple[State, State]:
        pool = partial(self.aggregator.of_cases, len(members), (weights, buffers))
        if self._stays_stored(batch, rows):
            return pool(cast(Tensor, [self._stored(batch, rows[0])]), None, None)
        x, coords, mask = batch.padded(rows, self.uses_coords)
        takes = self.aggregator.takes
        own = {name: upload(labels[name][rows].astype(np.float32), batch.device) for name in takes & labels.keys()}
        columns = batch.columns(rows) if takes.intersection(COLUMNS) else None
        return pool(self.standardised(x), coords, mask, columns, **own)

    def last_layer(self, vectors: Tensor, strata: Tensor) -> Tensor:
        layer = self.output if self.deviations is None else torch.cat([self.output, self.deviations], 2)
        shared, by_stratum = (vectors @ layer).tensor_split([len(self.mixing)], 2)
        outputs = shared @ self.mixing
        is_own = (strata[:, None] == torch.arange(self.strata, device=strata.device)).to(self.mixing.dtype)
        if self.deviations is not None:  # they move the event of interest alone
            outputs = outputs + (by_stratum * is_own).sum(2, keepdim=True) * self.mixing[0]
        if self.offsets is not None:
            outputs = outputs + is_own @ self.offsets.mT @ self.mixing[: self.causes]
        return self.with_bias(outputs)


def _selected(state: State, members: Tensor) -> State:
    return {key: values.index_select(0, members) for key, values in state.items()}
