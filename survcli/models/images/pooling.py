"""This module runs a population of one aggregator on bags of patches. Each call of the aggregator sees one case."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from survcli.errors import InputError
from survcli.models.module_builder import explained, trial_patients
from survcli.models.stack import Stack, State, call, of_member, unstacked
from survcli.training.network import Member

LARGEST_STACKED_BAG = 1024  # of a user's aggregator, whose memory may grow with the square of the patches
ROWS = "patch of one case (x[None] adds a batch dimension)"

Pooled = dict[str, Tensor]  # the `vector`, and any `attention`


class Pooling(Stack):
    """`width` is the length of the aggregator's vector, and `takes` says which of `coords` and `mask` it is given."""

    def __init__(
        self, name: str, build: Callable[[int], nn.Module], members: Sequence[Member], inputs: int, has_coords: bool
    ) -> None:
        super().__init__(build, members)
        self.name, self.inputs = name, inputs
        self.is_own = not type(self.code[0]).__module__.startswith("survcli.")
        arguments = inspect.signature(self.code[0].forward).parameters
        self.takes = {"coords", "mask"} & set(arguments)
        if "coords" in self.takes and not has_coords:
            if arguments["coords"].default is inspect.Parameter.empty:
                raise InputError(
                    f"{name} takes `coords`, and some slides' files do not say where their patches lie.\n"
                    "Add a dataset called coords to each file, or give that argument a default of None."
                )
            self.takes.remove("coords")
        # Running statistics must pass from one case to the next, so a module with buffers takes them in turn.
        self.pads = "mask" in self.takes and not self.buffer_names
        self.width = self._tried_width()

    def of_cases(
        self, members: int, state: tuple[State, State], x: Tensor, coords: Tensor | None, mask: Tensor | None
    ) -> tuple[Pooled, State]:
        """Return the results [members, cases, ...] for `x` [cases, patches, inputs], and the members' new buffers."""
        self.code[0].train(self.training)
        weights, buffers = state
        if mask is None and "mask" in self.takes and self.is_own:
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        named = {name: each for name, each in {"coords": coords, "mask": mask}.items() if each is not None}
        in_turn = partial(self._in_turn, members, weights, buffers, x, named)
        with self._explained():
            if members * len(x) == 1 or (self.is_own and x.shape[1] > LARGEST_STACKED_BAG):
                return in_turn()
            return self.at_once_or_in_turn(partial(self._at_once, members, weights, buffers, x, named), in_turn)

    def _at_once(self, members: int, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        def of_one_member(weights: State, buffers: State) -> tuple[Pooled, State]:
            if len(x) == 1:
                pooled, buffers = self._of_case(weights, buffers, x[0], of_member(named, 0))
                return _stacked([pooled]), buffers
            return vmap(partial(self._of_case, weights, buffers), randomness="different")(x, named)[0], buffers

        if not self.types:  # there is nothing in which the members could differ
            return _stacked([of_one_member({}, {})[0]] * members), {}
        return vmap(of_one_member, randomness="different")(weights, buffers)

    def _in_turn(self, members: int, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        each_weights, results, changed = unstacked(weights), [], []
        for member in range(members):
            own_weights, own_buffers, own = of_member(each_weights, member), of_member(buffers, member), []
            for case, bag in enumerate(x):
                pooled, own_buffers = self._of_case(own_weights, own_buffers, bag, of_member(named, case))
                own.append(pooled)
            results.append(_stacked(own))
            changed.append(own_buffers)
        return _stacked(results), _stacked(changed)

    def _of_case(self, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        if self.is_own:  # which may change them in place
            x, named = x.clone(), {name: each.clone() for name, each in named.items()}
        result, buffers = call(self.code[0], weights, buffers, x, **named)
        vector, *rest = result if isinstance(result, tuple | list) else [result]
        if not isinstance(vector, Tensor) or [getattr(each, "numel", int)() for each in rest] not in ([], [len(x)]):
            raise self._wrong_result()
        parts = zip(("vector", "attention"), (vector, *rest), strict=False)
        return {name: each.flatten().float() for name, each in parts}, buffers

    @torch.no_grad()
    def _tried_width(self) -> int:
        """Return the length of the vector, after trying the aggregator on a bag of several patches and on one."""
        self.eval()
        state = of_member(self.state()[0], slice(1)), of_member(self.state()[1], slice(1))
        x, coords = trial_patients(self.inputs)[None], trial_patients(2)[None] if "coords" in self.takes else None
        vector = self.of_cases(1, state, x, coords, None)[0]["vector"]
        alone = f"{self.name} must also work on a bag of one patch, which is how a heatmap scores each patch."
        try:
            single = self.of_cases(1, state, x[:, :1], coords if coords is None else coords[:, :1], None)[0]["vector"]
        except InputError as error:
            raise InputError(f"{alone}\n{str(error).splitlines()[0]}\nLook for squeeze, and for topk.") from error
        if single.shape != vector.shape:
            raise self._wrong_result()
        if vector.isfinite().all() and not single.isfinite().all():
            raise InputError(f"{alone}\nIt returns NaN there. Look for a standard deviation without correction=0.")
        return vector.shape[2]

    def _wrong_result(self) -> InputError:
        return InputError(
            f"{self.name} must return one vector for the case, or that vector and one attention for each patch.\n"
            "Return the features before any classifier, and no dict. x is [patches, width], so pool over dim=0."
        )

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.name, self.inputs, ROWS)


def _stacked(each: Sequence[State]) -> State:
    return {key: torch.stack([one[key] for one in each]) for key in each[0]}
