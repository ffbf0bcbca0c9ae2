"""This loop trains one network on patients' sequences of visits, with one optimiser for each group of parameters."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from survcli.arrays import Floats, Indices
from survcli.losses.base import Buffers
from survcli.plug_ins import Trials, answers_to, made_up, on_cpu, plug_ins, require_answers, saved_names, shapes_of
from survcli.training.devices import upload
from survcli.training.loop import Ranks, State, TrainingLoop
from survcli.training.optimizer import BETAS
from survcli.training.settings import Optimizer, Trainer

PATIENTS_AT_ONCE = 4096
BATCHES_PER_EPOCH = 8  # unless the batch size is set
BATCH_SIZES = (16, 256)  # the range of that default, in patients
MIN_PATIENCE_STEPS = 80  # a small cohort's epochs are too short to judge by a few of them
MADE_UP_HISTORIES = (1, 2, 3, 5, 8, 13)  # their lengths


@dataclass(frozen=True)
class Batch:
    """A batch holds some patients' visits in the order of a packed sequence.

    All first visits come first, then all second visits, and so on. Within each, the longest history comes first.
    """

    sequences: "Sequences"
    rows: Tensor
    sizes: list[int]  # how many patients have each visit

    @property
    def x(self) -> Tensor:
        return self.sequences.x[self.rows]

    @property
    def y(self) -> Tensor:
        return self.sequences.y[self.rows]

    def earlier(self, visits: int) -> tuple[Tensor, Tensor]:
        """Return each row's inputs and those of the visits before it, latest first, [rows, visits, inputs].

        The second result, [rows, visits], flags the visits that exist.
        """
        back = torch.arange(visits, device=self.rows.device)
        exists = back <= self.sequences.position[self.rows, None]
        return self.sequences.x[self.rows[:, None] - back * exists], exists


class Sequences(Buffers):
    """Sequences hold a cohort's inputs `x` [rows, inputs] and its weighted labels `y` [rows, classes].

    A row is a visit. Each patient's rows are adjacent, earliest first.
    """

    x: Tensor
    y: Tensor
    position: Tensor

    def __init__(self, x: Floats, y: Floats, patients: Indices) -> None:
        self.lengths = np.bincount(patients)
        self.starts = self.lengths.cumsum() - self.lengths
        super().__init__(x=x, y=y, position=np.arange(len(x)) - self.starts[patients])

    def batches(self, groups: Sequence[Indices]) -> list[Batch]:
        """Return a batch of all the visits of each group of patients. Their rows go to the device in one copy."""
        rows, sizes = zip(*map(self._packed, groups), strict=True)
        on_device = upload(np.concatenate(rows), self.x.device).split(list(map(len, rows)))
        return [Batch(self, *parts) for parts in zip(on_device, sizes, strict=True)]

    def all_batches(self) -> list[Batch]:
        """Return the whole cohort, in batches small enough to evaluate at once."""
        patients = np.arange(len(self.lengths))
        return self.batches(np.split(patients, range(PATIENTS_AT_ONCE, len(patients), PATIENTS_AT_ONCE)))

    def _packed(self, patients: Indices) -> tuple[Indices, list[int]]:
        """Return the `rows` and the `sizes` of a batch of these patients."""
        patients = patients[np.argsort(-self.lengths[patients], kind="stable")]
        sizes = np.bincount(self.lengths[patients])[::-1].cumsum()[::-1][1:].tolist()
        return np.concatenate([self.starts[patients[:size]] + visit for visit, size in enumerate(sizes)]), sizes


@torch.no_grad()
def by_visit(compute: Callable[[Batch], Tensor], sequences: Sequences) -> Tensor:
    """Return what `compute` gives for every visit, in the cohort's order."""
    batches = sequences.all_batches()
    return torch.cat([compute(batch) for batch in batches])[torch.cat([batch.rows for batch in batches]).argsort()]


def made_up_visits(inputs: int, classes: int) -> Batch:
    patients = np.repeat(np.arange(len(MADE_UP_HISTORIES)), MADE_UP_HISTORIES)
    x, y = made_up(len(patients), inputs), 1.0 * (made_up(len(patients), classes) > 0)
    return Sequences(x, y, patients).all_batches()[0]


class SequenceModule(nn.Module):
    """A sequence module is a network that defines its own costs, for `SequenceLoop` to minimise."""

    tolerance = 0.0  # a smaller relative fall in the validation cost does not count as an improvement

    @abstractmethod
    def costs(self, batch: Batch) -> Iterator[Tensor]:
        """Yield one mean cost for each of the `parameter_groups`. Each group is updated before the next cost."""

    def trials(self, visits: Batch) -> Trials:
        """Return what training depends on, for made-up visits, by which an edit of a plug-in is noticed."""
        return {
            "costs": lambda: torch.stack(list(self.costs(visits))),
            "validation cost": partial(self.validation_cost, visits),
        }

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the sets of parameters that are updated in turn, each by its own optimiser."""
        return [list(self.parameters())]

    def validation_cost(self, batch: Batch) -> Tensor:
        """Return the cost that early stopping monitors, summed over the batch's visits."""
        return next(self.costs(batch)) * len(batch.rows)


class SequenceLoop(TrainingLoop):
    """This loop trains a module on the first of `sets`, and records its weights at its lowest cost on the second.

    `identity` says which module this is: its settings and its stage of training. It is part of the checkpoint's name.
    """

    def __init__(
        self,
        module: SequenceModule,
        identity: object,
        sets: tuple[Sequences, Sequences],
        optimizer: Optimizer,
        trainer: Trainer,
        seed: int,
        patience: int,
        weight_decay: float,
    ) -> None:
        patients = len(sets[0].lengths)
        size = trainer.batch_size or optimizer.batch_size or int(np.clip(patients // BATCHES_PER_EPOCH, *BATCH_SIZES))
        super().__init__(trainer, seed, trainer.max_epochs, -(-patients // size))
        self.module, self.identity, self.optimizer, self.decay = module, identity, optimizer, weight_decay
        self.patience = max(patience, MIN_PATIENCE_STEPS // self.steps_per_epoch)
        self.training_set, self.validation_set = sets
        self.rng = np.random.default_rng(seed)
        self.early_stopping: State = {"epoch": 0, "best_epoch": 0, "best_cost": np.inf, "best": None}
        self.plug_ins = plug_ins([identity, getattr(module, "loss", None)])

    def inputs(self) -> object:
        data = [each.state_dict() for each in (self.training_set, self.validation_set)]
        return self.identity, data, self.optimizer, self.trainer, self.seed, self.patience, self.decay

    def setup(self, device: torch.device, ranks: Ranks) -> None:
        self.optimizers = [
            _torch_optimizer(each, self.optimizer, self.decay) for each in self.module.parameter_groups()
        ]
        self.validation_batches = self.validation_set.all_batches()

    def training_step(self, batch: int) -> None:
        if batch == 0:
            order = self.rng.permutation(len(self.training_set.lengths))
            self.batches = self.training_set.batches(np.array_split(order, self.steps_per_epoch))
            self.training_costs: list[Tensor] = []
            self.module.train()
        rate = float(self.optimizer.learning_rate(self.early_stopping["epoch"], self.max_epochs))
        for optimizer, cost in zip(self.optimizers, self.module.costs(self.batches[batch]), strict=True):
            self._descend(optimizer, cost, rate)
            if optimizer is self.optimizers[0]:  # the other groups' costs are not on the scale of the validation cost
                self.training_costs.append(cost.detach())
        if batch == self.steps_per_epoch - 1:
            self._validate()

    def _descend(self, optimizer: torch.optim.Optimizer, cost: Tensor, rate: float) -> None:
        (group,) = optimizer.param_groups
        group["lr"] = rate
        optimizer.zero_grad()
        cost.backward(inputs=group["params"])
        if self.optimizer.clip:
            nn.utils.clip_grad_norm_(group["params"], self.optimizer.clip)
        if self.optimizer.weight_decay:  # torch's optimisers take one kind of decay, and the model has its own
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.data.mul_(1 - rate * self.optimizer.weight_decay)
        optimizer.step()

    @torch.no_grad()
    def _validate(self) -> None:
        self.module.eval()
        costs = [self.module.validation_cost(batch) for batch in self.validation_batches]
        self.validation_cost = torch.stack(costs).double().sum()

    def losses(self) -> dict[str, Tensor]:
        """Return the mean cost of a visit in training, with any penalties, and in validation."""
        training = torch.stack(self.training_costs).mean()
        return {"train_loss": training, "val_loss": self.validation_cost / len(self.validation_set.x)}

    def should_stop(self, epochs: int) -> bool:
        cost = float(self.validation_cost)
        record = self.early_stopping
        record["epoch"] = epochs
        if cost < record["best_cost"] * (1 - self.module.tolerance):
            record |= {"best_epoch": epochs, "best_cost": cost, "best": deepcopy(self.module.state_dict())}
        return epochs - record["best_epoch"] >= self.patience

    def checkpoint_state(self) -> State:
        state = {
            "early_stopping": self.early_stopping,
            "module": self.module.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "rng": self.rng.bit_generator.state,
        }
        if not (self.plug_ins and self.trainer.checkpoint_folder_):
            return state
        return state | {"groups": self._groups(), "answers": answers_to(self._trials_of(state))}

    def checked(self, state: State) -> State:
        if "answers" not in state:
            return state
        present, record = self.module.state_dict(), state["early_stopping"]
        names = saved_names(shapes_of(present), shapes_of(state["module"]))
        for holder, key in ((state, "module"), (record, "best")):
            if holder[key] is not None:
                holder[key] = present | {name: holder[key][saved] for name, saved in names.items()}
        require_answers(state["answers"], self._trials_of(state), self.plug_ins)
        for optimizer, saved, group in zip(state["optimizers"], state["groups"], self._groups(), strict=True):
            moments = {saved[int(number)]: each for number, each in optimizer["state"].items()}
            optimizer["state"] = {
                at: moments[names[name]] for at, name in enumerate(group) if names.get(name) in moments
            }
            optimizer["param_groups"][0]["params"] = list(range(len(group)))
        return state

    def _groups(self) -> list[list[str]]:
        """Return the names of each optimiser's parameters."""
        names = {parameter: name for name, parameter in self.module.named_parameters()}
        return [[names[parameter] for parameter in group] for group in self.module.parameter_groups()]

    def _trials_of(self, state: State) -> Trials:
        visits = made_up_visits(self.training_set.x.shape[1], self.training_set.y.shape[1])
        visits.sequences.float()
        weights, trials = state["early_stopping"]["best"] or state["module"], self.module.trials(visits)
        return {name: partial(on_cpu, self.module, weights, trial) for name, trial in trials.items()}

    def load_checkpoint_state(self, state: State) -> None:
        self.early_stopping, self.rng.bit_generator.state = state["early_stopping"], state["rng"]
        self.module.load_state_dict(state["module"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            by_parameter = {int(number): moments for number, moments in saved["state"].items()}  # JSON's keys are text
            optimizer.load_state_dict(saved | {"state": by_parameter})


def _torch_optimizer(parameters: list[nn.Parameter], settings: Optimizer, decay: float) -> torch.optim.Optimizer:
    if settings.rule == "sgd":
        return torch.optim.SGD(
            parameters, settings.lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0
        )
    return torch.optim.Adam(parameters, settings.lr, BETAS[settings.rule], weight_decay=decay, fused=True)
