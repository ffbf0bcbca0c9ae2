"""The work of `train` and `select-architecture` in a run's folder, from wherever it had got to."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from survcli.commands.finish import finish, working_on
from survcli.config.load import Config
from survcli.console import say
from survcli.data.prepared import Prepared
from survcli.errors import InputError, counted
from survcli.evaluation.results import Results
from survcli.evaluation.section import Section
from survcli.selection.study import AsConfigured, Selection, Study
from survcli.store import preparation
from survcli.store.folder import Run
from survcli.store.preparation import Preparation
from survcli.version import __version__

TITLES = {"train": "Model for {}", "select-architecture": "Choice of architecture for {}"}


def study_of(config: Config, prepared: Prepared, checkpoints: Path | None = None) -> Study:
    """Return the study that the config describes. Its fits keep their checkpoints in the folder, if one is given."""
    recipe = replace(config.recipe, trainer=config.trainer.replace(checkpoint_folder_=checkpoints))
    return Study(prepared, config.model, recipe, config.evaluation, config.data.layout.time_unit)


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
        return study_of(self.config, self.preparation.prepared, self.checkpoints)

    @property
    def procedure(self) -> Selection:
        return AsConfigured() if self.command == "train" else self.config.select

    def part(self, number: int) -> Any:
        """Fit one of the study's parts. Networks that any job has finished are read from their checkpoints."""
        self.procedure.check(self.study)
        self.config.trainer.require_devices()
        return self.procedure.fit_part(self.study.parts[number], self.study)

    def results(self) -> Results:
        config, prepared = self.config, self.preparation.prepared
        results = self.procedure.conclude(list(map(self.part, range(len(self.study.parts)))), self.study)
        sizes = ", ".join(f"{name} {prepared.cohort.ids[rows].nunique():,}" for name, rows in prepared.groups().items())
        methods = [f"The cohort had {prepared.cohort.size} ({sizes}).", config.split.description]
        results = results.preceded_by(Section(methods=methods)) + Section(
            tables={"cohort": self.preparation.description}
        )
        return replace(results, layout=config.data.layout.replace(schema_=prepared.schema))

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
            if found := len(list(self.checkpoints.glob("*.safetensors"))):
                say(f"Found {counted(found, 'checkpoint')}; finished training is not repeated.")
            with run.stage("fit"):
                results = self.results()
            finish(run, TITLES[self.command].format(config.data.label), results, show)
        return results
