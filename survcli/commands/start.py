"""The commands that take a launcher: check the config, claim the folders, then do the work or submit it."""

import shutil
from contextlib import chdir
from pathlib import Path

from survcli import slurm
from survcli.commands import reproduce
from survcli.commands.fitting import Fitting
from survcli.commands.prepare import prepare_cohort, prepare_shard
from survcli.commands.submit import Plan, plan_of, show_scripts, submit
from survcli.commands.work import config_of, follow, go_on, work, work_through, working_folder
from survcli.config.frames import Frames
from survcli.config.launcher import Slurm
from survcli.config.load import Config, Request, load_config
from survcli.console import warn
from survcli.errors import InputError, listing
from survcli.store.folder import Run, check_free
from survcli.store.formats import write_json
from survcli.store.listing import find_runs
from survcli.store.locks import holding
from survcli.store.sweep import Sweep


def fit(
    requests: list[Request],
    out: Path | None,
    is_sweep: bool = False,
    dry_run: bool = False,
    frames: Frames | None = None,
) -> Path | None:
    """Return the folder of the run or of the sweep. `frames` are the DataFrames that a single run's config names."""
    configs, command = [load_config(request) for request in requests], requests[0].command
    _warn_of_idle_keys(command, requests[0].overrides, configs)
    submits = check_launcher(configs, dry_run)
    if out is not None and not (slurm.restarts() or configs[0].trainer.srun_rank):
        check_free(out)
    plan = plan_of(command, configs) if submits else None
    fingerprints = [_checked(command, config, submits) if submits or is_sweep else None for config in configs]
    if plan and dry_run:
        show_scripts(plan)
        return None
    if not submits and configs[0].trainer.srun_rank:
        if is_sweep:
            raise InputError("a sweep under srun would hold all its devices throughout.\nUse launcher=slurm.")
        follow(None)
        return None
    if earlier := _before_requeue(command, configs, out, is_sweep):
        go_on(earlier)
        return earlier

    if not is_sweep:
        return _launch(Run.claim(command, out, configs[0].values(), fingerprints[0], frames), plan)
    sweep = Sweep.claim(command, out, [request.overrides for request in requests])
    with holding(sweep.folder, f"the sweep in {sweep.folder}"):
        runs = [
            Run.claim(command, sweep.folder / str(number), config.values(), fingerprint)
            for number, (config, fingerprint) in enumerate(zip(configs, fingerprints, strict=True))
        ]
    if plan:
        submit(plan, runs, sweep)
    else:
        work_through(sweep)
    return sweep.folder


def _checked(command: str, config: Config, submits: bool) -> str | None:
    """Refuse bad data before the first run, and return the fingerprint that the run must still find.

    Slides that a job is to cut have none yet.
    """
    if submits and config.data.files_to_make():
        return None
    fitting = Fitting(command, config, Path())
    fitting.procedure.check(fitting.study)
    return fitting.preparation.fingerprint


def reproduce_paper(paper: str, request: Request, out: Path | None, dry_run: bool = False) -> Path | None:
    command, configs = f"reproduce-{paper}", reproduce.experiment(paper, request).configs
    plan = plan_of(command, configs[:1]) if check_launcher(configs[:1], dry_run) else None
    if plan and dry_run:
        show_scripts(plan)
        return None
    if configs[0].trainer.num_nodes > 1 or configs[0].trainer.srun_rank is not None:
        raise InputError("reproduce runs as one task on one node.\nIt starts its own processes for trainer.devices.")
    config_dir = request.config_dir and str(request.config_dir.resolve())
    if earlier := _before_requeue(command, configs[:1], out, is_sweep=False):
        go_on(earlier)
        return earlier
    run = Run.claim(command, out, configs[0].values(), overrides=request.overrides, config_dir=config_dir)
    return _launch(run, plan)


def prepare(requests: list[Request], shard: str | None, dry_run: bool) -> None:
    configs = [load_config(request) for request in requests]
    if check_launcher(configs, dry_run) and shard:
        raise InputError("launcher=slurm makes the shards itself.\nLeave out --shard.")
    for config in configs:
        if dry_run:
            show_scripts(plan_of("prepare", [config]))
        elif isinstance(config.launcher, Slurm):
            submit(plan_of("prepare", [config]), [Run.claim("prepare", None, config.values())])
        elif shard:
            prepare_shard(config, shard)
        else:
            prepare_cohort(config)


def resume(folder: Path, typed: dict[str, str], dry_run: bool) -> None:
    """By the launcher that the run had, unless `typed` gives another."""
    if others := [key for key in typed if key.partition(".")[0] != "launcher"]:
        raise InputError(f"a run goes on as it started, so {others[0]} cannot change.\nOnly launcher and its keys can.")
    sweep = Sweep.at(folder := folder.absolute())
    runs = sweep.runs() if sweep else [Run.open(folder)]
    if not (runs := [run for run in runs if run.status != "finished"]):
        go_on(folder)
        return
    command = runs[0].record["command"]
    if command == "evaluate" or not (runs[0].checkpoints / "resume.json").exists():
        raise InputError(f"the run in {runs[0].folder} has nothing to go on from.\nRun its command again.")
    earlier = runs[0].to_resume().get("launcher", {})  # what an earlier resume changed still holds
    current = earlier.get("launcher") or config_of(runs[0]).names["launcher"]
    if typed.get("launcher", current) == current:  # naming it again must not reset its keys
        typed = earlier | {key: value for key, value in typed.items() if key != "launcher"}
    configs = [config_of(run, typed) for run in runs]
    if configs[0].trainer.srun_rank:
        follow(runs[0])
        return
    if queued := slurm.still_queued(job for run in runs for job in run.jobs()) if shutil.which("squeue") else None:
        raise InputError(f"job {listing(sorted(queued))} is still working on it.\nWait for it, or scancel it first.")
    if not check_launcher(configs, dry_run):
        go_on(folder)
    elif dry_run:
        show_scripts(plan_of(command, configs))
    elif any(run.is_locked() for run in runs):
        raise InputError(f"the run in {folder} is still running.\nWait for it, or stop it first.")
    else:
        for run in runs:
            write_json(run.checkpoints / "resume.json", run.to_resume() | {"launcher": typed})
        with chdir(working_folder(runs[0])):
            submit(plan_of(command, configs), runs, sweep)


def _launch(run: Run, plan: Plan | None) -> Path:
    if plan:
        submit(plan, [run])
    else:
        work(run)
    return run.folder


def check_launcher(configs: list[Config], dry_run: bool) -> bool:
    """Whether the work goes to SLURM."""
    submits = isinstance(configs[0].launcher, Slurm)
    if dry_run and not submits:
        raise InputError("--dry-run shows the scripts of jobs, and there are none.\nAdd launcher=slurm.")
    if len({(each.launcher, each.trainer.devices * submits, each.trainer.num_nodes) for each in configs}) > 1:
        raise InputError(
            "the runs of one array share their resources.\nDo not sweep launcher, its keys or the devices."
        )
    return submits


def _before_requeue(command: str, configs: list[Config], out: Path | None, is_sweep: bool) -> Path | None:
    """When SLURM runs a user's own script again, the run or the sweep that this line started the first time."""
    if not (slurm.current_job() and slurm.restarts()) or (out and not out.exists()):
        return None
    for run in find_runs([out] if out else []):
        if (run.record.get("job"), run.record["command"]) == (slurm.current_job(), command):
            sweep = Sweep.at(run.folder.parent)
            stored = [each.config() for each in (sweep.runs() if sweep else [run])]
            if bool(sweep) == is_sweep and stored == [config.values() for config in configs]:
                return sweep.folder if sweep else run.folder
    return None


def _warn_of_idle_keys(command: str, typed: dict[str, str], configs: list[Config]) -> None:
    for key in typed:
        if key.startswith("select.") if command == "train" else key in configs[0].select.chooses:
            warn(f"Warning: {key} has no effect on {command}; see the keys of `select`.")
        elif all(key.partition(".")[0] in config.model.ignores for config in configs):
            warn(f"Warning: {key} has no effect on model={configs[0].names['model']}.")
