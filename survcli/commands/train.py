"""`survcli train` reads the config, prepares the data, fits, evaluates, and stores and tracks the results."""

import re
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from survcli.cohort import distinct_count
from survcli.commands.finish import finish, working_on
from survcli.commands.sync import sync
from survcli.config.effects import check_reports, is_unused
from survcli.config.load import Config, Request, load_config
from survcli.config.stored import Frames
from survcli.console import say, warn
from survcli.data.prepared import Prepared
from survcli.data.table.source import FileSource
from survcli.errors import InputError, counted, listing
from survcli.evaluation.predictions.base import PATIENTS
from survcli.evaluation.section import Results, Section
from survcli.launch.base import Plan, StudyCommand
from survcli.launch.choose import launcher_for
from survcli.models.base import Recipe
from survcli.selection.study import AsConfigured, Selection, Stage, Study, check_folds
from survcli.store.folder import StoredRun
from survcli.store.preparation import Preparation, prepare
from survcli.store.resume import prepare_unchanged
from survcli.tracking.sync import following, telling_keys
from survcli.training import journal
from survcli.training.devices import describe_device, gpu_is_expected, why_no_gpu

if TYPE_CHECKING:
    from survcli.models.joint import Joint

NAMED_IN_TITLE = 2  # covariates
NO_TIME_UNIT = (
    'The unit of "{}" is not known. For round horizons and labelled axes, add data.time_unit=days, or months or years.'
)


class Train(StudyCommand):
    """Fits the model as it is configured."""

    name = "train"
    after_jobs = staticmethod(sync)

    def start(
        self,
        requests: list[Request],
        out: Path | None,
        is_sweep: bool = False,
        dry_run: bool = False,
        frames: Frames | None = None,
    ) -> Path | None:
        """Check the configs and hand them to their launcher, which calls `execute` for each run."""
        configs = [load_config(request) for request in requests]
        check_reports(requests[0].overrides, configs)
        for key in requests[0].overrides:
            if all(self.ignores(key, config) for config in configs):
                warn(f"Warning: {key} has no effect on {self.name}; see the keys of `select`.")
            elif all(is_unused(key, config) for config in configs):
                warn(f"Warning: {key} has no effect on model={configs[0].names['model']} with these settings.")
        sweep_overrides = [request.overrides for request in requests] if is_sweep else None
        plan = Plan(self, configs, out, sweep_overrides, frames, typed=telling_keys(requests[0].overrides))
        return launcher_for(configs, dry_run).start(plan)

    def execute(self, run: StoredRun, config: Config, checkpoints: Path | None = None, show: bool = True) -> Results:
        """Take the run from its data to its report. A paper keeps the `checkpoints` of its runs with its own."""
        checkpoints = checkpoints or run.checkpoints
        with working_on(run):
            with run.stage("prepare"):
                data = prepare_unchanged(run, config)
            loss = None if "loss" in config.model.ignores else config.values()["loss"]
            run.update(data_fingerprint=data.fingerprint, loss=loss)
            say(f"Data: {config.data.label}, {data.prepared.cohort.size}")
            config.report.check_columns([*data.prepared.schema.columns, *data.prepared.cohort.covariates])
            layout = config.data.layout.trained_on(data.prepared.schema)
            if layout.time_column and not layout.time_unit and isinstance(config.data, FileSource):
                say(NO_TIME_UNIT.format(layout.time_column))
            for alert in data.prepared.remarks.alerts:
                say(alert)
            run.update(**announce_device(config))
            if found := len(list(checkpoints.glob("*.safetensors"))):
                say(f"Found {counted(found, 'checkpoint')}; finished training is not repeated.")
            saving = replace(config, evaluation=config.evaluation.replace(saves_model_=True))
            results = self.fit_and_evaluate(saving, data, checkpoints, run.stage)
            chosen = self.chosen(config, results)
            of_loss = {key.removeprefix("loss."): value for key, value in chosen.items() if key.startswith("loss.")}
            run.update(chosen=chosen, loss=loss and loss | of_loss)
            finish(run, self.title(config, results), results, show)
        return results

    def fit_and_evaluate(
        self, config: Config, data: Preparation, checkpoints: Path, stage: Stage = nullcontext
    ) -> Results:
        prepared = data.prepared
        results = self.selection(config).run(self._study_to_fit(config, data, checkpoints), stage)
        sizes = ", ".join(
            f"{PATIENTS.get(name, name)}: {distinct_count(prepared.cohort.people[rows]):,}"
            for name, rows in prepared.groups().items()
        )
        methods = [f"The cohort had {prepared.cohort.size} ({sizes}).", config.split.description]
        if "optimizer" not in config.model.ignores:
            methods += config.trainer.description
        results = results.preceded_by(Section(methods=methods)) + Section(tables={"cohort": data.description})
        return replace(results, layout=config.data.layout.trained_on(prepared.schema))

    def fit_parts(self, run: StoredRun, config: Config, data: Preparation, only: int | None = None) -> None:
        announce_device(config)
        study = self._study_to_fit(config, data, run.checkpoints)
        with ExitStack() as stack:
            if not config.trainer.srun_rank:
                stack.enter_context(following(run, only))
                stack.enter_context(journal.keeping(run.folder, has_folds=True))
            self.selection(config).fit_parts(study, only)

    def check_data(self, config: Config) -> str:
        data = prepare(config)
        self.selection(config).check(study_of(config, data.prepared))
        return data.fingerprint

    def selection(self, config: Config) -> Selection:
        """Return the way in which the architecture is chosen."""
        return AsConfigured()

    def ignores(self, key: str, config: Config) -> bool:
        """Return whether a config key has no effect on this command."""
        return key.partition(".")[0] == "select"

    def title(self, config: Config, results: Results) -> str:
        """Return a title such as 'Regression for cohort.csv: death by age and sex'."""
        assert results.predictor is not None
        model, layout = results.predictor.model, config.data.layout
        kind = re.sub("^(the|an?) ", "", model.estimator.label)
        names = [variable.name for variable in model.inputs.encoder.variables]
        inputs = listing(names) if len(names) <= NAMED_IN_TITLE else counted(len(names), "covariate")
        outcome = listing(layout.target) or layout.event_name or "the outcome"
        by = f" by {inputs}" if config.model.analysis not in ("slides", "joint") else ""
        return f"{kind[0].upper()}{kind[1:]} for {config.data.label}: {outcome}{by}"

    def chosen(self, config: Config, results: Results) -> dict[str, Any]:
        """Return the settings of the saved model that differ from the config's, by their keys."""
        return {}

    def _study_to_fit(self, config: Config, data: Preparation, checkpoints: Path) -> Study:
        study = study_of(config, data.prepared, checkpoints)
        self.selection(config).check(study)
        return study


def study_of(config: Config, prepared: Prepared, checkpoints: Path | None = None) -> Study:
    """Return the study that the config describes. Its fits keep their checkpoints in the folder, if one is given."""
    recipe, time_unit = recipe_of(config, checkpoints), config.data.layout.trained_on(prepared.schema).time_unit
    if config.model.fuses:
        recipe = replace(recipe, fused=_columns_to_fuse(prepared))
    study = Study(prepared, config.model, recipe, config.evaluation, time_unit, _joint_of(config, prepared))
    check_folds(study)
    return study


def _columns_to_fuse(prepared: Prepared) -> dict[str, list[str]]:
    from survcli.data.slides.modalities import of_cohort
    from survcli.models.images.fusion import require_slides

    if not (modalities := of_cohort(prepared.cohort, prepared.schema)):
        raise InputError(
            "this network takes a case's columns beside its slides, and none are named.\n"
            "List the clinical columns in data.features, or an assay's table in data.join."
        )
    require_slides(prepared.cohort)
    return modalities


def _joint_of(config: Config, prepared: Prepared) -> "Joint | None":
    """Return the joint model that the data's keys ask for, if any. The default model of a table takes its scores."""
    if not prepared.schema.modalities or config.model.fuses:
        return None
    from survcli.data.slides.modalities import of_cohort
    from survcli.models.joint import Joint

    if config.model.analysis != "slides":
        raise InputError(
            f"model={config.names['model']} looks at no slides, so it cannot join them with other columns.\n"
            "Leave out model=, or use data=table with one row for each case."
        )
    default, modalities = load_config(Request("train")), of_cohort(prepared.cohort, prepared.schema)
    return Joint(
        image=config.model.dump(), table=default.model.dump(), optimizer=default.optimizer, modalities=modalities
    )


def recipe_of(config: Config, checkpoints: Path | None) -> Recipe:
    return replace(config.recipe, trainer=config.trainer.replace(checkpoint_folder_=checkpoints))


def announce_device(config: Config) -> dict[str, str]:
    """Check and print the device, and return what run.json records of it.

    Call it in the job that trains, since a login node may have no GPU.
    """
    trainer = config.trainer
    if not config.model.uses_gpu:
        trainer = trainer.replace(accelerator="cpu")
    trainer.require_devices()
    reason = why_no_gpu() if trainer.accelerator == "auto" and gpu_is_expected() else None
    if reason:
        warn(f"Warning: there should be a GPU here, but training is on the CPU. {reason}")
    device = describe_device(trainer)
    say(f"Device: {device}")
    return {"device": device} | ({"why_no_gpu": reason} if reason else {})
