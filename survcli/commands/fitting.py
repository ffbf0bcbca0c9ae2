"""The work of `train` and `select-architecture` in a run's folder, from wherever it had got to."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from survcli import __version__
from survcli.commands.finish import finish, working_on
from survcli.console import say
from survcli.data.prepared import Prepared
from survcli.errors import InputError
from survcli.files import replacing
from survcli.protocol.results import Results
from survcli.protocol.study import AsConfigured, Selection, Study
from survcli.runs import preparation
from survcli.runs.config import Config
from survcli.runs.folder import Run
from survcli.runs.preparation import Preparation
from survcli.training.checkpoints import keeping_checkpoints

TITLES = {"train": "Model for {}", "select-architecture": "Choice of architecture for {}"}


def study_of(config: Config, prepared: Prepared) -> Study:
    return Study(prepared, config.model, config.recipe, config.evaluation, config.data.layout.time_unit)


@dataclass
class Fitting:
    command: str
    config: Config
    checkpoints: Path

    @cached_property
    def preparation(self) -> Preparation:
        return preparation.prepare(self.config)

    @cached_property
    def study(self) -> Study:
        return study_of(self.config, self.preparation.prepared)

    @property
    def procedure(self) -> Selection:
        return AsConfigured() if self.command == "train" else self.config.select

    def part(self, number: int, keeps: bool = True) -> Any:
        """The fit of one of the study's parts. Those of a cross-validation are kept whole, for any job to use."""
        kept = self.checkpoints / f"part-{number}.pickle"
        if kept.exists():
            return pickle.loads(kept.read_bytes())
        self.procedure.check(self.study)
        self.config.trainer.require_devices()
        with keeping_checkpoints(self.checkpoints / f"part-{number}"):
            fit = self.procedure.fit(self.study.parts[number], self.study)
        if keeps and len(self.study.parts) > 1:
            with replacing(kept) as partial:
                partial.write_bytes(pickle.dumps(fit))
        return fit

    def results(self) -> Results:
        config, prepared = self.config, self.preparation.prepared
        results = self.procedure.conclude(list(map(self.part, range(len(self.study.parts)))), self.study)
        results.layout = config.data.layout.replace(schema_=prepared.schema)
        results.tables["cohort"] = self.preparation.description
        sizes = ", ".join(f"{name} {prepared.cohort.ids[rows].nunique():,}" for name, rows in prepared.groups().items())
        results.methods[:0] = [f"The cohort had {prepared.cohort.size} ({sizes}).", config.split.description]
        return results

    def check_unchanged(self, run: Run) -> None:
        """Checkpoints are of one cohort, and of one version's way of fitting it."""
        if run.record["versions"]["survcli"] != __version__:
            raise InputError(
                f"survcli {run.record['versions']['survcli']} started this run.\nResume it with that version."
            )
        if run.record["data_fingerprint"] not in (None, self.preparation.fingerprint):
            raise InputError(
                f"{self.config.data.label} has changed since this run was started.\nPut it back, or start a new run."
            )

    def complete(self, run: Run, show: bool = True) -> Results:
        config = self.config
        with working_on(run):
            with run.stage("prepare"):
                self.check_unchanged(run)
                fingerprint = self.preparation.fingerprint
            run.update(
                data_fingerprint=fingerprint, loss=None if "loss" in config.model.ignores else config.values()["loss"]
            )
            say(f"Data: {config.data.label}, {self.preparation.prepared.cohort.size}")
            for alert in self.preparation.prepared.remarks.alerts:
                say(alert)
            with run.stage("fit"):
                results = self.results()
            finish(run, TITLES[self.command].format(config.data.label), results, show)
        return results
