"""Run a population of one aggregator on bags of patches. Each call of the aggregator sees one case."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from survcli.errors import InputError
from survcli.models.images.fusion import COLUMNS, Fusion
from survcli.models.module_stack import (
    ModuleStack,
    State,
    call,
    explained,
    forward_arguments,
    of_member,
    same_scores,
    split_auxiliary,
    stacked,
    trial_patients,
    unstacked,
)
from survcli.plug_ins import is_plug_in, made_up, on_cpu
from survcli.training.network import Member

LARGEST_STACKED_BAG = 1024  # of a user's aggregator, whose memory may grow with the square of the patches
PADDING = 4  # of a made-up bag
PATCHES_TO_TELL = 16  # whether attention is weights or logits
MUCH_CLOSER = 0.1
ROUNDING = 1e-6
ROWS = "patch of one case (x[None] adds a batch dimension)"
LABELS = ("time", "event")
MADE_UP_LABELS = ((0.5, 1.0), (5000.0, 0.0))  # an early event, and a late censoring
PATCHES_IN_TRAINING = 23  # of the made-up bag that goes with them

Pooled = dict[str, Tensor]  # the `vector`, any `attention`, and in training any `auxiliary` loss


class Pooling(ModuleStack):
    """`width` is the length of the aggregator's vector, and `takes` names what it is given beside the patches."""

    has_attention = False

    def __init__(
        self,
        name: str,
        build: Callable[[int], nn.Module],
        members: Sequence[Member],
        inputs: int,
        has_coords: bool,
        fusion: Fusion | None = None,
    ) -> None:
        super().__init__(build, members)
        self.name, self.inputs, self.fusion = name, inputs, fusion
        self.is_own = is_plug_in(type(self.code[0]))
        arguments = forward_arguments(type(self.code[0]))
        self.takes = {"coords", "mask", *LABELS, *(COLUMNS if fusion else ())} & set(arguments)
        if "coords" in self.takes and not has_coords:
            if arguments["coords"].default is arguments["coords"].empty:
                raise InputError(
                    f"{name} takes `coords`, and some slides' files do not say where their patches lie.\n"
                    "Add a dataset called coords to each file, or give that argument a default of None."
                )
            self.takes.remove("coords")
        # Running statistics must pass from one case to the next, so a module with buffers takes them in turn.
        self.pads = "mask" in self.takes and not self.buffer_names
        self.width = self._tried_width()
        if self.takes.intersection(LABELS):
            self._require_vector_without_label()

    def of_cases(
        self,
        members: int,
        state: tuple[State, State],
        x: Tensor,
        coords: Tensor | None,
        mask: Tensor | None,
        columns: Tensor | None = None,
        **labels: Tensor,
    ) -> tuple[Pooled, State]:
        """Return the results [members, cases, ...] for `x` [cases, patches, inputs], and the members' new buffers.

        `columns` is [cases, terms], and each of the `labels` is [cases].
        """
        self.code[0].train(self.training)
        weights, buffers = state
        if mask is None and "mask" in self.takes and self.is_own:
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        given = {"coords": coords, "mask": mask, **labels}
        if self.fusion and columns is not None:
            given |= self.fusion.named(columns)
        named = {name: each for name, each in given.items() if each is not None and name in self.takes}
        in_turn = partial(self._in_turn, members, weights, buffers, x, named)
        with self._explained():
            if members * len(x) == 1 or (self.is_own and x.shape[1] > LARGEST_STACKED_BAG):
                return in_turn()
            return self.at_once_or_in_turn(partial(self._at_once, members, weights, buffers, x, named), in_turn)

    def of_made_up_bag(self, patches: int, **labels: Tensor) -> tuple[Tensor, Pooled]:
        """Return a made-up bag [1, patches, inputs], and the first member's results for it, padded if it `pads`."""
        size, state = patches + PADDING * self.pads, self._first_member()
        x = torch.tensor(made_up(1, size, self.inputs) + made_up(self.inputs)).float()
        places = torch.arange(size)[None]
        coords = torch.stack([places % 7, places // 7], 2).float() if "coords" in self.takes else None
        mask = places < patches if self.pads else None
        return x[:, :patches], self.of_cases(1, state, x, coords, mask, self._made_up_columns(1), **labels)[0]

    @torch.no_grad()
    def in_training(self, part: str) -> list[Tensor]:
        """Return a part of the first member's results in training mode, for a made-up bag with each made-up label."""
        found, was_training = [], self.training
        self.train()
        for label in MADE_UP_LABELS:
            labels = {name: torch.tensor([value]) for name, value in zip(LABELS, label, strict=True)}
            with torch.random.fork_rng(devices=[]):
                found.append(self.of_made_up_bag(PATCHES_IN_TRAINING, **labels)[1].get(part, torch.zeros(1, 1)))
        self.train(was_training)
        return found

    def shares(self, attention: Tensor) -> Tensor:
        """Return each patch's share of the `attention` [members, cases, patches], whether it is weights or logits."""
        total = attention.sum(2, keepdim=True)
        if attention.min() >= 0 and (torch.allclose(total, torch.ones_like(total), 1e-3) or self._returns_weights()):
            return attention / total
        return attention.softmax(2)

    def _returns_weights(self) -> bool:
        """Return whether attention that does not add up to 1 is weights all the same, as a sigmoid's is.

        It is if a bag's vector is made up of its patches' own vectors far better without a softmax than with one.
        """

        def errors() -> Tensor:
            x, pooled = self.of_made_up_bag(PATCHES_TO_TELL)
            attention, coords = pooled["attention"][0, 0, :PATCHES_TO_TELL], torch.zeros(PATCHES_TO_TELL, 1, 2)
            beside = coords if has_coords else None, None, self._made_up_columns(PATCHES_TO_TELL)
            alone = self.of_cases(1, self._first_member(), x.transpose(0, 1), *beside)
            ones = torch.ones_like(attention)  # where each patch's own vector already has its weight in it
            mixtures = torch.stack([attention.softmax(0), attention / attention.sum(), ones, ones / len(ones)])
            return (mixtures @ alone[0]["vector"][0] - pooled["vector"][0]).norm(dim=1)

        has_coords = "coords" in self.takes
        as_logits, *as_weights = on_cpu(self, {}, errors).tolist()
        return min(as_weights) < MUCH_CLOSER * as_logits

    def _made_up_columns(self, cases: int) -> Tensor | None:
        """Return one made-up case's columns, once for each of the cases."""
        return torch.tensor(made_up(self.fusion.width)).float().expand(cases, -1) if self.fusion else None

    def _first_member(self) -> tuple[State, State]:
        weights, buffers = self.state()
        return of_member(weights, slice(1)), of_member(buffers, slice(1))

    def _at_once(self, members: int, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        def of_one_member(weights: State, buffers: State) -> tuple[Pooled, State]:
            if len(x) == 1:
                pooled, buffers = self._of_case(weights, buffers, x[0], of_member(named, 0))
                return stacked([pooled]), buffers
            return vmap(partial(self._of_case, weights, buffers), randomness="different")(x, named)[0], buffers

        if not self.types:  # there is nothing in which the members could differ
            return stacked([of_one_member({}, {})[0]] * members), {}
        return vmap(of_one_member, randomness="different")(weights, buffers)

    def _in_turn(self, members: int, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        each_weights, results, changed = unstacked(weights), [], []
        for member in range(members):
            own_weights, own_buffers, own = of_member(each_weights, member), of_member(buffers, member), []
            for case, bag in enumerate(x):
                pooled, own_buffers = self._of_case(own_weights, own_buffers, bag, of_member(named, case))
                own.append(pooled)
            results.append(stacked(own))
            changed.append(own_buffers)
        return stacked(results), stacked(changed)

    def _of_case(self, weights: State, buffers: State, x: Tensor, named: State) -> tuple[Pooled, State]:
        if self.is_own:  # which may change them in place
            x, named = x.clone(), {name: each.clone() for name, each in named.items()}
        without_labels = dict.fromkeys(self.takes.intersection(LABELS))
        result, buffers = call(self.code[0], weights, buffers, x, **(without_labels | named))
        (vector, *rest), auxiliary = split_auxiliary(result)
        if auxiliary is not None and len(x) == 1 and self.has_attention and not rest:  # one patch's attention, squeezed
            rest, auxiliary = [auxiliary], None
        if not isinstance(vector, Tensor) or [getattr(each, "numel", int)() for each in rest] not in ([], [len(x)]):
            raise self._wrong_result()
        parts = zip(("vector", "attention"), (vector, *rest), strict=False)
        pooled = {name: each.flatten().float() for name, each in parts}
        if self.training:
            pooled.pop("attention", None)
            if auxiliary is not None:
                pooled["auxiliary"] = auxiliary.float()
        return pooled, buffers

    @torch.no_grad()
    def _tried_width(self) -> int:
        """Return the length of the vector, after trying the aggregator on a bag of several patches and on one."""
        self.eval()
        state = self._first_member()
        x, coords = trial_patients(self.inputs)[None], trial_patients(2)[None] if "coords" in self.takes else None
        columns = self._made_up_columns(1)
        pooled = self.of_cases(1, state, x, coords, None, columns)[0]
        vector, self.has_attention = pooled["vector"], "attention" in pooled
        alone = f"{self.name} must also work on a bag of one patch, which is how a heatmap scores each patch."
        try:
            first = x[:, :1], coords if coords is None else coords[:, :1]
            single = self.of_cases(1, state, *first, None, columns)[0]["vector"]
        except InputError as error:
            raise InputError(f"{alone}\n{str(error).splitlines()[0]}\nLook for squeeze, and for topk.") from error
        if single.shape != vector.shape:
            raise self._wrong_result()
        if vector.isfinite().all() and not single.isfinite().all():
            raise InputError(f"{alone}\nIt returns NaN there. Look for a standard deviation without correction=0.")
        return vector.shape[2]

    def _require_vector_without_label(self) -> None:
        first, second = self.in_training("vector")
        if not same_scores(first, second, ROUNDING):
            raise InputError(
                f"{self.name} computes its vector from `time` or `event`, which no new case has.\n"
                "Use them only in the auxiliary loss."
            )

    def _wrong_result(self) -> InputError:
        return InputError(
            f"{self.name} must return one vector for the case, or that vector and one attention for each patch. "
            "An auxiliary loss may follow, as one scalar tensor.\n"
            "Return the features before any classifier, and no dict. x is [patches, width], so pool over dim=0."
        )

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.name, self.inputs, ROWS)
