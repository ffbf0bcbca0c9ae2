"""`model=module` trains any plain `torch.nn.Module` on a table, as a population of its restarts and folds."""

import json
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Self

import torch
from pydantic import ConfigDict, model_validator
from torch import Tensor, nn
from torch.func import vmap

from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.models.base import Recipe
from survcli.models.module_stack import (
    ModuleStack,
    State,
    arguments_of,
    build_module,
    call,
    explained,
    of_member,
    same_scores,
    split_auxiliary,
    stacked,
    trial_patients,
    unstacked,
    with_defaults,
)
from survcli.models.neural import NeuralEstimator, Restarts
from survcli.outcomes import Outcome
from survcli.training.network import Member, Network

ASSUMED_UNITS = 256  # A module's size is unknown until the data are, and its memory is estimated before that.
TOLERANCE = 1e-4  # the share of the largest output that is put down to rounding in single precision
SCORED_ALONE = 3

Results = tuple[State, State]  # the `outputs` and any `auxiliary` loss; and the buffers as the module left them


class PlainModule(NeuralEstimator):
    """`module` is the import path of the module's class. The further keys are its constructor's arguments."""

    model_config = ConfigDict(extra="allow")

    module: str
    restarts: Restarts = 5

    @classmethod
    def further_keys(cls, values: dict[str, Any]) -> list[str]:
        return arguments_of(values["module"], [key for key in values if key not in cls.model_fields])

    @model_validator(mode="after")
    def _with_every_argument(self) -> Self:
        """Record the constructor's defaults too, so that a saved model does not change when they do."""
        self.arguments.update(with_defaults(self.module, self.arguments, reserved=type(self).model_fields))
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    @property
    def label(self) -> str:
        return f"the network {self.module}"

    @property
    def details(self) -> str:
        shown = {name: value for name, value in self.arguments.items() if isinstance(value, int | float)}
        return ", ".join(f"{name} {value}" for name, value in shown.items())

    @property
    def units(self) -> int:
        return ASSUMED_UNITS

    @property
    def family(self) -> Hashable:
        return self.module, json.dumps(self.arguments, sort_keys=True)

    def check_outcome(self, outcome: Outcome, recipe: Recipe) -> None:
        super().check_outcome(outcome, recipe)
        if recipe.trainer.cuda_graph and recipe.trainer.on_gpu:
            raise InputError(
                f"a CUDA graph would skip the Python of {self.module} after its first steps.\n"
                "Leave out trainer.cuda_graph."
            )

    def network(self, members: Sequence[Member], inputs: int, loss: Loss) -> Network:
        build = partial(build_module, self.module, self.arguments, inputs, loss.outputs)
        return StackedModules(self.module, build, members, inputs, loss)


class StackedModules(Network):
    """A `ModuleStack` of a module that maps a table's rows to the loss's outputs."""

    is_batched = False

    def __init__(
        self, name: str, build: Callable[[int], nn.Module], members: Sequence[Member], inputs: int, loss: Loss
    ) -> None:
        super().__init__(len(members), loss)
        self.name, self.build, self.inputs, self.outputs = name, build, inputs, loss.outputs
        self.stacked = ModuleStack(build, members)
        if not any(parameter.requires_grad for parameter in self.stacked.values()):
            raise InputError(f"{name} has no parameter to learn.\nKeep a list of layers in a torch.nn.ModuleList.")
        self.needs_own_rows = self._learns_from_its_batch() and members[0].held_out is not None
        self.own_rows: tuple[Tensor, list[Tensor]] | None = None
        self.require_patients_apart()

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor | tuple[Tensor, Tensor]:
        weights, buffers = self.stacked.state()
        if rows is None:
            return self._all_members(weights, buffers, x.float(), None, None)[0]["outputs"].to(x.dtype)
        seed = int(torch.randint(2**62, (), device="cpu"))
        own = self._own_rows(rows) if self.needs_own_rows else None
        found, buffers = self._all_members(weights, buffers, x.float(), seed, own)
        torch.default_generator.manual_seed(seed + 1)  # The next step does not depend on how much this one drew.
        self.stacked.keep(buffers)
        outputs = found["outputs"].to(x.dtype)
        return (outputs, found["auxiliary"]) if "auxiliary" in found else outputs

    def load_members(self, members: Sequence[Tensor]) -> None:
        super().load_members(members)
        self.require_patients_apart(len(members))  # A layer that starts at zero shows its fault only now.

    @torch.no_grad()
    def require_patients_apart(self, members: int = 1) -> None:
        """Refuse a module unless, in evaluation mode, a patient scores the same twice, alone and in any batch."""
        x = trial_patients(self.inputs)
        mixes = InputError(
            f"{self.name} mixes patients: in evaluation mode, a patient's score depends on the others in the batch.\n"
            "Compute each row from that row alone. Look for a mean or a softmax over dim=0, attention without "
            "batch_first=True, or track_running_stats=False."
        )
        for member in range(members):
            with explained(self.name, self.inputs):
                together, again = self._scores(member, x), self._scores(member, x)
            if not _same(together, again):
                raise InputError(
                    f"{self.name} scores a patient differently each time, even in evaluation mode.\n"
                    "Draw random numbers only if self.training, as in F.dropout(x, p, self.training)."
                )
            try:
                alone = torch.cat([self._scores(member, row) for row in x[:SCORED_ALONE].split(1)])
                backwards = self._scores(member, x.flip(0)).flip(0)
            except Exception as error:
                raise mixes from error
            if not (_same(together[:SCORED_ALONE], alone) and _same(together, backwards)):
                raise mixes

    @torch.no_grad()
    def _learns_from_its_batch(self) -> bool:
        """Return whether, in training mode, other patients move a patient's outputs or the module's buffers.

        An auxiliary loss is always taken to depend on them.
        """
        x, results = trial_patients(self.inputs), []
        for batch in (x, torch.cat([x[:1], 2 * x[1:] + 1])):
            with explained(self.name, self.inputs), torch.random.fork_rng(devices=[]):
                found, buffers = self._trial(0, batch, True)
            results.append([found["outputs"][0], *buffers.values()])
        return "auxiliary" in found or not all(map(torch.equal, *results))

    def _scores(self, member: int, x: Tensor) -> Tensor:
        return self._trial(member, x, False)[0]["outputs"]

    def _trial(self, member: int, x: Tensor, training: bool) -> Results:
        """Run one member in a newly built module, as a new process would."""
        weights, buffers = (of_member(part, member) for part in self.stacked.state())
        return self._call(self.build(0), weights, buffers, x, training)

    def _all_members(
        self, weights: State, buffers: State, x: Tensor, seed: int | None, own: list[Tensor] | None
    ) -> Results:
        """Return every member's results. With a `seed` they train, each on its `own` rows if given.

        All members get the same random draws, so that no member's dropout depends on which others there are.
        """
        training, run = seed is not None, partial(self._call, self.stacked.code[0])

        def at_once() -> Results:
            _seed(seed, x)
            return vmap(partial(run, x=x, training=training), randomness="same")(weights, buffers)

        in_turn = partial(self._in_turn, weights, buffers, x, seed, own)
        return self.stacked.at_once_or_in_turn(at_once, in_turn) if len(self.bias) > 1 and own is None else in_turn()

    def _in_turn(
        self, weights: State, buffers: State, x: Tensor, seed: int | None, own: list[Tensor] | None
    ) -> Results:
        training, each_weights, each_buffers = seed is not None, unstacked(weights), unstacked(buffers)
        results = []
        for member in range(len(self.bias)):
            _seed(seed, x)
            run = partial(
                self._call, self.stacked.code[0], of_member(each_weights, member), of_member(each_buffers, member)
            )
            if own is None:
                results.append(run(x, training))
            elif len(own[member]) < 2:  # too few rows for batch statistics
                results.append(run(x, False))
            else:
                found, changed = run(x[own[member]], True)
                outputs = found["outputs"].new_zeros(len(x), self.outputs).index_copy(0, own[member], found["outputs"])
                results.append((found | {"outputs": outputs}, changed))
        return stacked([found for found, _ in results]), stacked([changed for _, changed in results])

    def _call(self, module: nn.Module, weights: State, buffers: State, x: Tensor, training: bool) -> Results:
        """Return one member's results. Its outputs are [patients, outputs], and only training has an auxiliary loss."""
        result, buffers = call(module.train(training), weights, buffers, x.clone())  # It may change x in place.
        (outputs, *others), auxiliary = split_auxiliary(result)
        if others:
            raise InputError(
                f"{self.name} returns a tuple that is not its outputs and one auxiliary loss.\n"
                "Return the outputs alone, or follow them with one scalar tensor, such as loss.mean()."
            )
        squeezed = tuple(size for size in (len(x), self.outputs) if size != 1)
        if not isinstance(outputs, Tensor) or outputs.squeeze().shape != squeezed:
            found = f"shape {list(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise InputError(
                f"{self.name} returns {found} for {len(x)} patients, and the loss needs a tensor of shape "
                f"[{len(x)}, {self.outputs}].\nGive its constructor an argument `outputs`, and end with that many."
            )
        parts = {"outputs": outputs.reshape(len(x), self.outputs)}
        if training and isinstance(result, tuple | list):
            parts["auxiliary"] = x.new_zeros(()) if auxiliary is None else auxiliary.float()
        return parts, buffers

    def _own_rows(self, rows: Tensor) -> list[Tensor]:
        """Return the numbers of each member's rows. Finding them waits for the device, so the last answer is kept."""
        if self.own_rows is None or self.own_rows[0] is not rows:
            member, numbers = rows.expand(len(self.bias), -1).nonzero(as_tuple=True)
            self.own_rows = rows, list(numbers.split(member.bincount(minlength=len(self.bias)).tolist()))
        return self.own_rows[1]


def _seed(seed: int | None, x: Tensor) -> None:
    """Seed the device of `x`. This runs at every step, for which torch.manual_seed is too slow."""
    if seed is None:
        return
    torch.default_generator.manual_seed(seed)
    if x.is_cuda:
        torch.cuda.manual_seed_all(seed)


def _same(first: Tensor, second: Tensor) -> bool:
    return same_scores(first, second, TOLERANCE)
