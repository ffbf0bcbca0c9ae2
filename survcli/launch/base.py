"""A `Command` says what to compute, a `Plan` says for which runs, and a `Launcher` decides where and when."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from survcli.config.load import Config, Request
from survcli.config.stored import Frames
from survcli.store.folder import StoredRun, holding
from survcli.store.preparation import Preparation
from survcli.store.sweep import Sweep


class Share(NamedTuple):
    """A part of a run's work that a job of its own can do beforehand."""

    call: Callable[[], object]
    name: str


class Command(ABC):
    """A command does the work of one run. A SLURM job receives it as a pickle."""

    name: str  # as stored in run.json
    trains = True  # If it does, its job needs the GPUs.
    after_jobs: Callable[[Sequence[Path]], None] | None = None  # called with the run folders when all jobs have ended

    @abstractmethod
    def execute(self, run: StoredRun, config: Config) -> object:
        """Do the run's work from wherever it had got to, and record how it ends."""

    def check_data(self, config: Config) -> str | None:
        """Refuse bad data before a run waits for its turn. Return the fingerprint that it must then find, if any."""
        return None

    def shares(self, folder: Path) -> list[Share]:
        """Return the parts of the work that can be an array. Each leaves its results in the run's folder."""
        return []

    def request_of(self, config: Config) -> Request:
        """Return what was typed for the run that has this config."""
        return replace(config.request, command=self.name)

    def resume_record(self) -> dict[str, Any]:
        """Return what `survcli resume` needs, besides the config, to build this command again."""
        return {}


class StudyCommand(Command):
    """A command that fits one study, whose parts can be fitted by other jobs and on several ranks."""

    @abstractmethod
    def fit_parts(self, run: StoredRun, config: Config, data: Preparation, only: int | None = None) -> None:
        """Fit every part of the study, or `only` one. The checkpoints are the only result."""


@dataclass(frozen=True)
class Plan:
    """A plan lists the runs that one command line asks for, before they have folders."""

    command: Command
    configs: list[Config]  # one for each run
    out: Path | None = None
    sweep_overrides: list[dict[str, str]] | None = None  # what was typed for each run, if this is a sweep
    frames: Frames | None = None  # the DataFrames that a single run's config names
    typed: list[str] | None = None  # the settings that a single run is named after in MLflow

    @property
    def is_sweep(self) -> bool:
        return self.sweep_overrides is not None

    def claim(self, fingerprints: Sequence[str | None]) -> tuple[list[StoredRun], Sweep | None]:
        """Make a folder for each run. Return the runs, and their sweep if they have one."""
        name = self.command.name
        if self.sweep_overrides is None:
            values, record = self.configs[0].values(), self.command.resume_record()
            run = StoredRun.claim(name, self.out, values, fingerprints[0], self.frames, **record)
            if self.typed is not None:
                run.update(typed=self.typed)
            return [run], None
        sweep = Sweep.claim(name, self.out, self.sweep_overrides)
        with holding(sweep.folder, f"the sweep in {sweep.folder}"):
            runs = [
                StoredRun.claim(name, sweep.folder / str(number), config.values(), fingerprint)
                for number, (config, fingerprint) in enumerate(zip(self.configs, fingerprints, strict=True))
            ]
        return runs, sweep


class Launcher(ABC):
    """A launcher starts and resumes runs."""

    @abstractmethod
    def start(self, plan: Plan) -> Path | None:
        """Start the plan's runs. Return the folder of the run or sweep, or None if this process made none."""

    @abstractmethod
    def resume(self, plan: Plan, runs: list[StoredRun], folder: Path, overrides: dict[str, str]) -> None:
        """Continue the unfinished `runs` in `folder`, whose configs the plan holds with the launcher's `overrides`."""
