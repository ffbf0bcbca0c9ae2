"""The engine runs a `TrainingLoop` with Lightning, on one device or several."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import move_data_to_device

from survcli.console import annotator, is_quiet
from survcli.losses.base import Buffers
from survcli.training import hooks, journal
from survcli.training.checkpoints import Checkpoint
from survcli.training.loop import Ranks, TrainingLoop
from survcli.training.readings import Readings
from survcli.training.settings import Trainer

for name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(name).setLevel(logging.ERROR)

Saved = dict[str, Any]
Report = Callable[[int | str], None]  # takes a number of epochs just done, or the latest losses as text


def fit(
    loop: TrainingLoop, checkpoint: Checkpoint | None, saved: Saved | None, advance: Callable[[int], None]
) -> Saved:
    """Run the loop, starting from `saved` if there is one, and return the contents of the final checkpoint."""
    settings, kept = loop.trainer, journal.current()
    spawns = settings.processes > 1 and settings.srun_rank is None
    number = kept.number_of(checkpoint.path.stem if checkpoint else uuid.uuid4().hex) if kept else 0
    readings = Readings(kept, number) if kept or not is_quiet() else None
    report = _reporter(advance)
    with ExitStack() as stack:
        # A root and an environment of its own keep Lightning from resuming or requeueing anything under SLURM.
        root = stack.enter_context(tempfile.TemporaryDirectory())
        environment = LightningEnvironment() if settings.srun_rank is None else SLURMEnvironment(auto_requeue=False)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        stack.enter_context(torch.random.fork_rng(devices=[0] if settings.on_gpu else []))
        strategy: Any = "auto"
        if spawns:
            if checkpoint is None:  # a spawned rank can hand its result back only in a file
                checkpoint = Checkpoint(Path(root, "result.safetensors"))
            strategy, report = _LocalDdp(Path(root, "ranks")), stack.enter_context(_forwarded(report))
            stack.callback(lambda: strategy.launcher and strategy.launcher.kill(signal.SIGKILL))
        elif settings.processes > 1:
            strategy = DDPStrategy()
        kind = LoopModule if settings.processes > 1 else _OneStepModule
        options: dict[str, Any] = {"barebones": True, "default_root_dir": root}
        if settings.has_hooks:
            kind, options = _WatchedModule, _with_hooks(settings, kept.folder / f"fit-{number}" if kept else Path.cwd())
        module = kind(loop, checkpoint, saved, report, readings)
        stack.enter_context(_released(module))
        pl.Trainer(
            max_epochs=loop.max_epochs,
            accelerator="cuda" if settings.on_gpu else "cpu",
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            strategy=strategy,
            plugins=[environment],
            **options,
        ).fit(module)
        final = checkpoint.read() if spawns and checkpoint else module.saved
    assert final is not None
    return final


def _with_hooks(settings: Trainer, folder: Path) -> dict[str, Any]:
    """Return the options that give Lightning new callbacks, loggers and a profiler, whose files go in `folder`."""
    callbacks = [hooks.build("callbacks", each, folder) for each in settings.callbacks]
    # Every logger gets `lr` with the losses. The monitor would look for it in an optimiser that Lightning lacks.
    callbacks = [each for each in callbacks if not isinstance(each, pl.callbacks.LearningRateMonitor)]
    return {
        "callbacks": callbacks,
        "logger": [hooks.build("logger", each, folder) for each in settings.logger] or False,
        "profiler": hooks.build("profiler", settings.profiler[0], folder) if settings.profiler else None,
        "default_root_dir": folder,
        "enable_checkpointing": any(isinstance(each, pl.callbacks.Checkpoint) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, pl.callbacks.ProgressBar) for each in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 1,
    }


def _reporter(advance: Callable[[int], None]) -> Report:
    """Return a function that advances the present progress bar, and shows any text beside it, from any thread."""
    annotate = annotator()

    def report(news: int | str) -> None:
        if isinstance(news, str):
            annotate(news)
        else:
            advance(news)

    return report


@contextmanager
def _released(module: "LoopModule") -> Iterator[None]:
    """Let go of the fit's tensors when the block ends, so that they are freed without a garbage collection.

    Lightning's objects refer to each other in cycles, and so may whatever the loop builds once it has started.
    """
    loop, given = module.loop, set(vars(module.loop))
    try:
        yield
    finally:
        del module.loop, module.saved
        for name in vars(loop).keys() - given:
            delattr(loop, name)


class LoopModule(pl.LightningModule):
    """This adapts a `TrainingLoop` to Lightning. The loop holds its own data, so a batch is only a number."""

    def __init__(
        self,
        loop: TrainingLoop,
        checkpoint: Checkpoint | None,
        saved: Saved | None,
        report: Report,
        readings: Readings | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.loop, self.checkpoint, self.saved, self.report, self.readings = loop, checkpoint, saved, report, readings
        self.epochs_done = saved["epochs"] if saved else 0
        self.is_done = False

    def configure_optimizers(self) -> None:
        """Give Lightning no optimiser, because the loop steps its own."""

    def train_dataloader(self) -> range:
        return range(self.loop.steps_per_epoch)

    def on_train_start(self) -> None:
        torch.manual_seed(self.loop.seed)
        self.loop.setup(self.device, Ranks(self.global_rank, self.trainer.world_size))
        if self.saved:
            self.loop.load_checkpoint_state(self.saved["loop"])
            torch.set_rng_state(self.saved["random"])
            if self.device.type == "cuda" and self.saved["cuda_random"] is not None:
                torch.cuda.set_rng_state(self.saved["cuda_random"], self.device)
        if self.global_rank != 0:
            self.report, self.readings = lambda news: None, None
        self.report(self.epochs_done)
        self.last_saved = time.monotonic()

    def on_train_epoch_start(self) -> None:
        self._save_if_due()

    def training_step(self, batch: int) -> None:
        self.loop.training_step(batch)
        if batch == self.loop.steps_per_epoch - 1:
            self._end_epoch()

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self.is_done

    def on_train_end(self) -> None:
        self.report(self.loop.max_epochs - self.epochs_done)
        self._save(finished=True)

    def _end_epoch(self) -> None:
        self.epochs_done += 1
        self.report(1)
        self.is_done = self.loop.should_stop(self.epochs_done) or self.epochs_done == self.loop.max_epochs
        if self.readings and (latest := self.readings.take(self.loop, self.epochs_done)):
            self.report(latest)

    def _save_if_due(self) -> None:
        """Write a checkpoint if it is time. Call this between epochs, when the callbacks have seen the last one."""
        is_due = time.monotonic() - self.last_saved >= self.loop.trainer.checkpoint_seconds
        if self.checkpoint and is_due and self.epochs_done > (self.saved["epochs"] if self.saved else 0):
            self._save(finished=False)

    def _save(self, finished: bool) -> None:
        if self.readings and (latest := self.readings.flush(self.loop, self.epochs_done)):
            self.report(latest)
        self.saved = {
            "loop": move_data_to_device(self.loop.checkpoint_state(), "cpu"),
            "epochs": self.epochs_done,
            "finished": finished,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
            "callbacks": {each.state_key: each.state_dict() for each in self.callbacks if _is_plain(each.state_dict())},
        }
        if self.checkpoint and self.global_rank == 0:
            self.checkpoint.write(self.saved)
        self.last_saved = time.monotonic()

    @property
    def callbacks(self) -> list[pl.Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]


class _OneStepModule(LoopModule):
    """This runs all of the loop's epochs in one Lightning step, because a step can cost more than a small epoch."""

    def train_dataloader(self) -> range:
        return range(1)

    def training_step(self, batch: int) -> None:
        loop, trainer = self.loop, self.trainer
        while not self.is_done:
            self._save_if_due()
            for batch in range(loop.steps_per_epoch):
                if trainer.received_sigterm:  # Lightning ends the process once this step has returned
                    return
                super().training_step(batch)


class _WatchedModule(LoopModule):
    """This shows callbacks and loggers what they expect: steps, a validation loop, and the metrics of each epoch."""

    def val_dataloader(self) -> range:
        return range(1)

    def on_fit_start(self) -> None:
        """Count epochs and steps from where a resumed fit had got to, and give the callbacks their state back."""
        fit_loop, steps = self.trainer.fit_loop, self.epochs_done * self.loop.steps_per_epoch
        epochs: Any = fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = self.epochs_done
        self._steps.total.completed = fit_loop.epoch_loop._batches_that_stepped = steps
        states = self.saved["callbacks"] if self.saved else {}
        for each in self.callbacks:
            if states.get(each.state_key):
                each.load_state_dict(states[each.state_key])

    def training_step(self, batch: int) -> None:
        super().training_step(batch)
        self._steps.increment_completed()
        with torch.no_grad():
            self.latest = self.loop.losses() if batch == self.loop.steps_per_epoch - 1 else {}
        self._log({name: value for name, value in self.latest.items() if name != "val_loss"})

    def validation_step(self, batch: int) -> None:
        self._log({name: value for name, value in self.latest.items() if name == "val_loss"})

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        if self.latest:
            hooks.check_monitors(self.trainer)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Keep the patients' data out of the files that `ModelCheckpoint` writes."""
        data = tuple(f"{name}." for name, each in self.named_modules() if isinstance(each, Buffers))
        checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if not k.startswith(data)}

    def _log(self, losses: dict[str, torch.Tensor]) -> None:
        self.log_dict(losses, prog_bar=True, on_step=False, on_epoch=True, batch_size=1)

    @property
    def _steps(self) -> Any:
        """Return the counter behind `trainer.global_step`, which only Lightning's own optimisers would advance."""
        return self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress


def _is_plain(state: object) -> bool:
    """Return whether a checkpoint, which holds no pickle, can keep this state."""
    if isinstance(state, dict):
        return all(isinstance(key, str) and _is_plain(value) for key, value in state.items())
    if isinstance(state, list):
        return all(map(_is_plain, state))
    return state is None or isinstance(state, str | int | float | torch.Tensor)


class _LocalDdp(DDPStrategy):
    """This is DDP on one machine. Ranks meet through a file and talk over loopback, so no port faces the network."""

    def __init__(self, rendezvous: Path) -> None:
        super().__init__(start_method="spawn")
        self.rendezvous = rendezvous

    def setup_distributed(self) -> None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        if self.root_device.type == "cuda":  # a spawned process does not inherit `devices.deterministic`
            torch.set_deterministic_debug_mode("warn")
        self.set_world_ranks()
        torch.distributed.init_process_group(
            self._get_process_group_backend(),
            self.rendezvous.as_uri(),
            world_size=self.world_size,
            rank=self.global_rank,
        )
        super().setup_distributed()


@contextmanager
def _forwarded(report: Report) -> Iterator[Report]:
    """Yield a function that a spawned process can call, and whose calls reach `report` in this process."""
    queue = multiprocessing.get_context("spawn").SimpleQueue()

    def pass_on() -> None:
        for news in iter(queue.get, None):
            report(news)

    relay = threading.Thread(target=pass_on, daemon=True)
    relay.start()
    yield queue.put
    queue.put(None)
    relay.join()
