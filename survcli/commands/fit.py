"""`survcli train` and `survcli select-architecture`, alone or as a sweep."""

from pathlib import Path

from survcli.commands.finish import finish
from survcli.console import say, warn
from survcli.data.prepared import Prepared
from survcli.protocol.results import Results
from survcli.protocol.study import AsConfigured, Study
from survcli.runs import preparation
from survcli.runs.config import Config, Request, load_config
from survcli.runs.folder import check_free, new_folder, start_run


def fit(requests: list[Request], out: Path | None, is_sweep: bool) -> None:
    configs, command = [load_config(request) for request in requests], requests[0].command
    for key in requests[0].overrides:
        if key.startswith("select.") if command == "train" else key in configs[0].select.chooses:
            warn(f"Warning: {key} has no effect on {command}; see the keys of `select`.")
    if not is_sweep:
        fit_one(command, configs[0], out)
        return
    if out is not None:
        check_free(out)
    for config in configs:  # so that bad data stop a sweep before its first run
        preparation.prepare(config)
    root = out or new_folder(f"{command}-sweep")
    swept = [key for key in requests[0].overrides if len({each.overrides[key] for each in requests}) > 1]
    for number, (request, config) in enumerate(zip(requests, configs, strict=True)):
        say(f"\nRun {number + 1} of {len(configs)}: " + " ".join(f"{k}={request.overrides[k]}" for k in swept))
        fit_one(command, config, root / str(number))


def study_of(config: Config, prepared: Prepared) -> Study:
    return Study(prepared, config.model, config.recipe, config.evaluation, config.data.layout.time_unit)


def fit_one(command: str, config: Config, out: Path | None, show: bool = True) -> Results:
    with start_run(command, out, config.values()) as run:
        with run.stage("prepare"):
            done = preparation.prepare(config)
        cohort, layout = done.prepared.cohort, config.data.layout
        run.update(data_fingerprint=done.fingerprint, loss=config.values()["loss"])
        size = cohort.size
        say(f"Data: {config.data.label}, {size}")
        with run.stage("fit"):
            study = study_of(config, done.prepared)
            results = (AsConfigured() if command == "train" else config.select).run(study)
        results.layout = layout.replace(id=cohort.id_column)
        results.tables["cohort"] = done.description
        sizes = ", ".join(f"{name} {len(rows):,}" for name, rows in done.prepared.groups().items())
        results.methods[:0] = [f"The cohort had {size} ({sizes}).", config.split.description]
        verb = "Survival model" if command == "train" else "Choice of architecture"
        finish(run, f"{verb} for {config.data.label}", results, config.tracking, show)
    return results
