"""This fit trains one network on patients' sequences of visits, with one optimiser for each group of parameters."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survcli.plug_ins import Trials, answers_to, on_cpu, plug_ins, require_answers, saved_names, shapes_of
from survcli.training.checkpoints import State
from survcli.training.fit import Fit, FitData
from survcli.training.optimizer import BETAS
from survcli.training.sequences import Batch, SequenceModule, Sequences, made_up_visits
from survcli.training.settings import Optimizer, Trainer

BATCHES_PER_EPOCH = 8  # unless the batch size is set
BATCH_SIZES = (16, 256)  # the range of that default, in patients
MIN_PATIENCE_STEPS = 80  # a small cohort's epochs are too short to judge by a few of them


class SequenceData(FitData):
    """A batch has all the visits of some patients."""

    def __init__(self, train: Sequences, validation: Sequences, batch_size: int | None, seed: int) -> None:
        patients = len(train.lengths)
        batch_size = batch_size or int(np.clip(patients // BATCHES_PER_EPOCH, *BATCH_SIZES))
        super().__init__(seed, -(-patients // batch_size))
        self.train, self.validation = train, validation

    def move_to(self, device: torch.device) -> None:
        self.train.to(device)
        self.validation_blocks = self.validation.to(device).all_batches()

    def training_batches(self) -> Iterator[Batch]:
        order = self.rng.permutation(len(self.train.lengths))
        yield from self.train.batches(np.array_split(order, self.steps_per_epoch))

    def validation_batch(self) -> list[Batch]:
        return self.validation_blocks


class SequenceFit(Fit):
    """This fit trains a network on the first of `sets`, and records its weights at its lowest cost on the second.

    `identity` says which network this is: its settings and its stage of training. It is part of the checkpoint's name.
    With several groups of parameters, the optimisation is what Lightning calls manual.
    """

    def __init__(
        self,
        network: SequenceModule,
        identity: object,
        sets: tuple[Sequences, Sequences],
        optimizer: Optimizer,
        trainer: Trainer,
        seed: int,
        patience: int,
        weight_decay: float,
    ) -> None:
        data = SequenceData(*sets, trainer.batch_size or optimizer.batch_size, seed)
        super().__init__(network, data, trainer, optimizer, seed, trainer.max_epochs)
        self.automatic_optimization = len(network.parameter_groups()) == 1
        self.identity, self.decay = identity, weight_decay
        self.patience = max(patience, MIN_PATIENCE_STEPS // data.steps_per_epoch)
        self.early_stopping: State = {"epoch": 0, "best_epoch": 0, "best_cost": np.inf, "best": None}
        self.plug_ins = plug_ins([identity, getattr(network, "loss", None)])
        self.training_costs: list[Tensor] = []

    def inputs(self) -> object:
        data = [each.state_dict() for each in (self.data.train, self.data.validation)]
        return self.identity, data, self.schedule, self.settings, self.seed, self.patience, self.decay

    def new_optimizers(self) -> list[torch.optim.Optimizer]:
        return [_torch_optimizer(each, self.schedule, self.decay) for each in self.network.parameter_groups()]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the first group's cost. The others are not on the scale of the validation cost."""
        if batch_idx == 0:
            self.training_costs = []
        if self.automatic_optimization:
            (cost,) = self.network.costs(batch)
        else:
            optimizers: Any = self.optimizers()
            cost, *_ = [self._descend(*pair) for pair in zip(optimizers, self.network.costs(batch), strict=True)]
        self.training_costs.append(cost.detach())
        return cost

    def _descend(self, optimizer: torch.optim.Optimizer, cost: Tensor) -> Tensor:
        optimizer.zero_grad()
        self.manual_backward(cost, inputs=optimizer.param_groups[0]["params"])
        optimizer.step()
        return cost.detach()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Apply `optimizer.clip` and `optimizer.weight_decay`. Torch's optimiser has the model's own kind of decay."""
        (group,) = optimizer.param_groups
        self.latest_rate = group["lr"]
        if self.settings.gradient_clip_val and not self.automatic_optimization:
            self.clip_gradients(optimizer, self.settings.gradient_clip_val, self.settings.gradient_clip_algorithm)
        if self.schedule.clip:
            nn.utils.clip_grad_norm_(group["params"], self.schedule.clip)
        if self.schedule.weight_decay:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.data.mul_(1 - group["lr"] * self.schedule.weight_decay)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        if not self.automatic_optimization:
            for config in self.trainer.lr_scheduler_configs:
                config.scheduler.step()  # type: ignore[call-arg]

    def validate(self, batch: list[Batch]) -> None:
        self.validation_cost = torch.stack([self.network.validation_cost(block) for block in batch]).double().sum()

    def should_stop(self) -> bool:
        cost, record = float(self.validation_cost), self.early_stopping
        record["epoch"] = self.epochs
        if cost < record["best_cost"] * (1 - self.network.tolerance):
            record |= {"best_epoch": self.epochs, "best_cost": cost, "best": deepcopy(self.network.state_dict())}
        return self.epochs - record["best_epoch"] >= self.patience and not self.settings.averages_weights

    def keep_present_weights(self) -> None:
        self.early_stopping |= {"best_cost": np.inf, "best": None}
        self.validate(self.data.validation_batch())
        self.should_stop()

    def losses(self) -> dict[str, Tensor]:
        """Return the mean cost of a visit in training, with any penalties, and in validation."""
        return {
            "train_loss": torch.stack(self.training_costs).mean(),
            "val_loss": self.validation_cost / len(self.data.validation.x),
            "lr": torch.full_like(self.validation_cost, self.latest_rate),
        }

    def concordance(self, batch: list[Batch]) -> float | None:
        return self.network.concordance(self.data.validation)

    def checkpoint_state(self) -> State:
        state = {
            "early_stopping": self.early_stopping,
            "module": self.network.state_dict(),
            "optimizers": [{"state": optimizer.state_dict()["state"]} for optimizer in self.trainer.optimizers],
            "rng": self.data.rng.bit_generator.state,
        }
        if not (self.plug_ins and self.settings.checkpoint_folder_):
            return state
        return state | {"groups": self._groups(), "answers": answers_to(self._trials_of(state))}

    def checked(self, state: State) -> State:
        if "answers" not in state:
            return state
        present, record = self.network.state_dict(), state["early_stopping"]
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
        return state

    def _groups(self) -> list[list[str]]:
        """Return the names of each optimiser's parameters."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        return [[names[parameter] for parameter in group] for group in self.network.parameter_groups()]

    def _trials_of(self, state: State) -> Trials:
        visits = made_up_visits(self.data.train.x.shape[1], self.data.train.y.shape[1])
        visits.sequences.float()
        weights, trials = state["early_stopping"]["best"] or state["module"], self.network.trials(visits)
        return {name: partial(on_cpu, self.network, weights, trial) for name, trial in trials.items()}

    def load_checkpoint_state(self, state: State) -> None:
        self.early_stopping, self.data.rng.bit_generator.state = state["early_stopping"], state["rng"]
        self.network.load_state_dict(state["module"])
        for optimizer, saved in zip(self.trainer.optimizers, state["optimizers"], strict=True):
            by_parameter = {int(number): moments for number, moments in saved["state"].items()}  # JSON's keys are text
            optimizer.load_state_dict(optimizer.state_dict() | {"state": by_parameter})

    def release(self) -> None:
        """Also take the visits back to the CPU, where the model goes on to use them."""
        self.data.train.cpu()
        self.data.validation.cpu()
        super().release()
        self.early_stopping = {}


def _torch_optimizer(parameters: list[nn.Parameter], settings: Optimizer, decay: float) -> torch.optim.Optimizer:
    if settings.rule == "sgd":
        return torch.optim.SGD(
            parameters, settings.lr, settings.momentum, weight_decay=decay, nesterov=settings.momentum > 0
        )
    return torch.optim.Adam(parameters, settings.lr, BETAS[settings.rule], weight_decay=decay, fused=True)
