"""The engine gives a `Fit` to Lightning's `Trainer`, on one device or several, and resumes it from its checkpoint."""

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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from survcli.console import annotator, is_quiet
from survcli.errors import InputError
from survcli.training import hooks, journal
from survcli.training.checkpoints import Checkpoint, State
from survcli.training.devices import OutOfGpuMemoryError, deterministic
from survcli.training.fit import Fit
from survcli.training.journal import Journal

for name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(name).setLevel(logging.ERROR)

SECONDS_BETWEEN_READINGS = 0.25
# The losses can cost a fifth of an epoch. Of quick epochs, the first 25 are noted, then every second of the next 25,
# and so on.
EPOCHS_PER_STRIDE = 25
OWN_FILE = "survcli.safetensors"  # the name by which `_CheckpointIO` tells the fit's checkpoint from a callback's

Report = Callable[[int | str], None]  # takes a number of epochs just done, or the latest losses as text


def train_or_resume(fit: Fit, advance: Callable[[int], None]) -> State:
    """Train, or resume from this fit's checkpoint, and return the final `checkpoint_state`.

    `advance` is called with the number of epochs just done. A finished checkpoint is returned without training, so
    callers must take the weights from the result, and not from the network.
    """
    checkpoint = Checkpoint.of(fit.inputs(), fit.settings.checkpoint_folder_)
    saved = checkpoint.read() if checkpoint else None
    if saved:
        saved["loop"] = fit.checked(saved["loop"])
    if saved and saved["finished"]:
        advance(fit.max_epochs)
        return saved["loop"]
    try:
        with deterministic(fit.settings):
            return train(fit, checkpoint, saved or {}, advance)["loop"]
    except torch.OutOfMemoryError:
        pass  # The error's traceback holds the fit's tensors, so the next one is raised outside this block.
    finally:
        fit.release()
    raise OutOfGpuMemoryError(
        "the GPU ran out of memory.\nLower trainer.batch_size or the size of the network (for slides, model.patches), "
        "or use trainer.accelerator=cpu."
    )


def train(fit: Fit, checkpoint: Checkpoint | None, saved: State, advance: Callable[[int], None]) -> State:
    """Run Lightning from what was `saved`, which is empty for a new fit. Return the final checkpoint's contents."""
    settings, kept = fit.settings, journal.current()
    spawns = settings.processes > 1 and settings.srun_rank is None
    number = kept.number_of(checkpoint.path.stem if checkpoint else uuid.uuid4().hex) if kept else 0
    report = _reporter(advance)
    with ExitStack() as stack:
        # A root and an environment of its own keep Lightning from resuming or requeueing anything under SLURM.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = LightningEnvironment() if settings.srun_rank is None else SLURMEnvironment(auto_requeue=False)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        stack.enter_context(torch.random.fork_rng(devices=[0] if settings.on_gpu else []))
        strategy: Any = "auto"
        if spawns:
            if checkpoint is None:  # a spawned rank can hand its result back only in a file
                checkpoint = Checkpoint(root / "result.safetensors")
            strategy, report = _LocalDdp(root / "ranks"), stack.enter_context(_forwarded(report))
            stack.callback(lambda: strategy.launcher and strategy.launcher.kill(signal.SIGKILL))
        elif settings.processes > 1:
            strategy = DDPStrategy()

        folder = root
        if settings.has_hooks:
            folder = kept.folder / f"fit-{number}" if kept else Path.cwd()
        callbacks = [hooks.build("callbacks", each, folder) for each in settings.callbacks]
        hooks.check_optimizers(callbacks, fit)
        if spawns:
            callbacks = [hooks.for_spawning(*pair, folder) for pair in zip(callbacks, settings.callbacks, strict=True)]
        loggers = [hooks.build("logger", each, folder) for each in settings.logger]
        if settings.has_hooks:
            loggers.append(_JournalLogger(kept, number, folder))
            callbacks.insert(0, loggers[-1])
        keeper = _Keeper(checkpoint, saved, report, _Readings(kept, number) if kept or not is_quiet() else None)
        if saved:
            fit.epochs = saved["epochs"]
            fit.uncounted_epochs = saved["uncounted" if "lightning" in saved else "epochs"]
        clips = fit.automatic_optimization and settings.gradient_clip_val is not None  # any other fit clips itself
        trainer = pl.Trainer(
            max_epochs=fit.max_epochs - fit.uncounted_epochs,
            gradient_clip_val=settings.gradient_clip_val if clips else None,
            gradient_clip_algorithm=settings.gradient_clip_algorithm if clips else None,
            accelerator="cuda" if settings.on_gpu else "cpu",
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            strategy=strategy,
            use_distributed_sampler=False,
            plugins=[environment, _CheckpointIO(checkpoint, saved)],
            callbacks=[*callbacks, keeper],
            logger=loggers,
            profiler=hooks.build("profiler", settings.profiler[0], folder) if settings.profiler else None,
            default_root_dir=folder,
            enable_progress_bar=any(isinstance(each, pl.callbacks.ProgressBar) for each in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1 if loggers else 0,
        )
        stack.callback(_release, trainer)
        # Given no path, Lightning would start from any file that this callback left in the middle of an epoch.
        resumes = saved or any(isinstance(each, pl.callbacks.OnExceptionCheckpoint) for each in callbacks)
        trainer.fit(fit, ckpt_path=OWN_FILE if resumes else None)
        final = checkpoint.read() if spawns and checkpoint else keeper.saved
    if not (final and final["epochs"]):
        raise InputError("a callback stopped the fit before its first epoch.\nCorrect trainer.callbacks.")
    return final


def _release(trainer: pl.Trainer) -> None:
    """Take the tensors from a trainer, whose parts refer to each other and so last until a garbage collection."""
    trainer.optimizers = []
    trainer.lr_scheduler_configs.clear()
    trainer.callbacks = []  # type: ignore[attr-defined]


class _Keeper(pl.callbacks.Checkpoint):
    """This callback restores a fit, reports its progress and writes its checkpoint.

    Lightning calls a `Checkpoint` last, so this one saves what all other callbacks have made of the epoch.
    """

    def __init__(
        self, checkpoint: Checkpoint | None, saved: State, report: Report, readings: "_Readings | None"
    ) -> None:
        self.checkpoint, self.saved, self.report, self.readings = checkpoint, saved, report, readings

    def on_train_start(self, trainer: pl.Trainer, fit: Any) -> None:
        torch.manual_seed(fit.seed)
        if self.saved:
            fit.load_checkpoint_state(self.saved["loop"])
            for optimizer, group in zip(trainer.optimizers, self.saved.get("groups", ()), strict=False):
                optimizer.param_groups[0].update(group)
            torch.set_rng_state(self.saved["random"])
            if fit.device.type == "cuda" and self.saved["cuda_random"] is not None:
                torch.cuda.set_rng_state(self.saved["cuda_random"], fit.device)
        if not trainer.is_global_zero:
            self.report, self.readings = lambda news: None, None
        self.report(fit.epochs)
        self.last_saved = time.monotonic()

    def on_train_epoch_end(self, trainer: pl.Trainer, fit: Any) -> None:
        self.report(1)
        if self.readings and (latest := self.readings.take(fit)):
            self.report(latest)
        if self.checkpoint is None or trainer.should_stop:
            return
        is_due = time.monotonic() - self.last_saved >= fit.settings.checkpoint_seconds
        if trainer.strategy.broadcast(is_due):
            self._save(trainer, fit, finished=False)

    def on_train_end(self, trainer: pl.Trainer, fit: Any) -> None:
        if fit.settings.averages_weights:
            fit.keep_average()
        self.report(fit.max_epochs - fit.epochs)
        self._save(trainer, fit, finished=True)

    def _save(self, trainer: pl.Trainer, fit: Fit, finished: bool) -> None:
        if self.readings and (latest := self.readings.flush(fit)):
            self.report(latest)
        self.saved = {
            "loop": move_data_to_device(fit.checkpoint_state(), "cpu"),
            "epochs": fit.epochs,
            "finished": finished,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(fit.device) if fit.device.type == "cuda" else None,
        }
        if not (finished or fit.is_one_step):
            groups = [dict(optimizer.param_groups[0]) for optimizer in trainer.optimizers]  # with the learning rates
            for group in groups:
                del group["params"]
            own = self.saved | {"uncounted": fit.uncounted_epochs, "groups": groups}
            trainer.save_checkpoint(OWN_FILE, storage_options=own)
        elif self.checkpoint and trainer.is_global_zero:
            self.checkpoint.write(self.saved)
        self.last_saved = time.monotonic()


class _CheckpointIO(TorchCheckpointIO):
    """This keeps Lightning's counters, schedulers and callbacks in the fit's checkpoint, which holds no pickle.

    The fit's own state comes as the `storage_options`. Any other file, as of `ModelCheckpoint`, is Lightning's usual.
    """

    def __init__(self, checkpoint: Checkpoint | None, saved: State) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        # Lightning has no part in the file of a fit that runs in one step, or in that of an earlier release.
        without = {"pytorch-lightning_version": pl.__version__, "state_dict": {}, "lr_schedulers": []}
        self.resumed = saved.get("lightning") or without | {"callbacks": saved.get("callbacks", {})}

    def save_checkpoint(self, checkpoint: State, path: Any, storage_options: Any = None) -> None:
        if path != OWN_FILE or self.checkpoint is None:
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        # The fit's state has the weights and the optimisers. Weight averaging puts its average in the `state_dict`.
        lightning = checkpoint | {"callbacks": _plain_items(checkpoint["callbacks"]), "optimizer_states": []}
        if "averaging_state" not in lightning:
            lightning["state_dict"] = {}
        self.checkpoint.write(storage_options | {"lightning": _plain_items(lightning)})

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> State:
        if path != OWN_FILE:
            return super().load_checkpoint(path, *arguments, **options)
        return self.resumed | {"optimizer_states": []}


def _plain_items(state: State) -> State:
    """Return the items that a checkpoint can keep: numbers, text and tensors, in lists and in dicts with text keys."""

    def is_plain(value: object) -> bool:
        if isinstance(value, dict):
            return all(isinstance(key, str) and is_plain(each) for key, each in value.items())
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return value is None or isinstance(value, str | int | float | Tensor)

    return {key: value for key, value in state.items() if is_plain(value)}


@dataclass
class _Readings:
    """This collects the losses of the fit with this `number`, and writes them to the journal if there is one.

    They are read from the device in batches, since each reading makes the host wait for a GPU.
    """

    journal: Journal | None
    number: int
    waiting: list[tuple[int, float, Tensor]] = field(default_factory=list)  # the epoch, the time and the losses
    names: list[str] = field(default_factory=list)
    last_epoch: int = 0
    last_read: float = 0

    def take(self, fit: Fit) -> str:
        """Note the losses of the latest epoch. If it is time to read them, return the latest as text."""
        if time.monotonic() - self.last_read >= SECONDS_BETWEEN_READINGS:
            return self.flush(fit)
        if fit.epochs > self.last_epoch and fit.epochs % (1 + (fit.epochs - 1) // EPOCHS_PER_STRIDE) == 0:
            self._note(fit)
        return ""

    def flush(self, fit: Fit) -> str:
        """Note the losses of the latest epoch in any case, and read all that are waiting."""
        if fit.epochs > self.last_epoch:
            self._note(fit)
        self.last_read = time.monotonic()
        if not self.waiting:
            return ""
        epochs, times, losses = zip(*self.waiting, strict=True)
        rows = [
            {"epoch": epoch, "time": round(at, 3), **dict(zip(self.names, values, strict=True))}
            for epoch, at, values in zip(epochs, times, torch.stack(losses).tolist(), strict=True)
        ]
        if self.journal:
            self.journal.append(self.number, rows)
        self.waiting = []
        return ", ".join(f"{name} {rows[-1][name]:.4g}" for name in self.names if name != "lr")

    @torch.no_grad()
    def _note(self, fit: Fit) -> None:
        losses = fit.losses()
        self.names, self.last_epoch = list(losses), fit.epochs
        self.waiting.append((fit.epochs, time.time(), torch.stack(list(losses.values()))))


class _JournalLogger(pl.loggers.Logger, pl.Callback):
    """This logger writes each epoch's last value of every metric to the journal, which MLflow mirrors.

    It is also the first callback, from which it learns when an epoch begins.
    """

    name = version = ""

    def __init__(self, kept: Journal | None, number: int, folder: Path) -> None:
        super().__init__()
        self.journal, self.number, self.folder = kept, number, folder
        self.epoch = 0
        self.latest: dict[str, float] = {}

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, params: Any, *arguments: Any, **options: Any) -> None:
        """Do nothing, since the run's config has the settings."""

    @pl.utilities.rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        self.latest |= {name: float(value) for name, value in metrics.items() if name not in journal.COLUMNS}

    def on_train_epoch_start(self, trainer: pl.Trainer, fit: Any) -> None:
        if self.epoch:
            self.finalize("running")
        self.epoch = fit.epochs + 1

    def finalize(self, status: str) -> None:
        if self.journal and self.latest:
            self.journal.append_metrics(self.number, self.epoch, self.latest)
        self.latest = {}


def _reporter(advance: Callable[[int], None]) -> Report:
    """Return a function that advances the present progress bar, and shows any text beside it, from any thread."""
    annotate = annotator()

    def report(news: int | str) -> None:
        if isinstance(news, str):
            annotate(news)
        else:
            advance(news)

    return report


class _LocalDdp(DDPStrategy):
    """DDP on one machine. Ranks meet through a file and talk over loopback, so no port faces the network."""

    def __init__(self, rendezvous: Path) -> None:
        super().__init__(start_method="spawn")
        self.rendezvous = rendezvous

    def setup_distributed(self) -> None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        on_gpu = self.root_device.type == "cuda"
        if on_gpu:  # a spawned process does not inherit `devices.deterministic`
            torch.set_deterministic_debug_mode("warn")
        self.set_world_ranks()
        torch.distributed.init_process_group(
            "nccl" if on_gpu else "gloo", self.rendezvous.as_uri(), world_size=self.world_size, rank=self.global_rank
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
