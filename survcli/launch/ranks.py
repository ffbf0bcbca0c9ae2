"""Under srun, each device has a process. Rank 0 owns the run, and the other ranks only take part in its fits."""

import os
import sys
import time
from contextlib import suppress

from survcli import slurm
from survcli.config.launcher import Slurm
from survcli.config.load import Config
from survcli.console import quiet, say
from survcli.errors import InputError
from survcli.launch.base import Command, Plan, StudyCommand
from survcli.store.folder import OUTPUTS, StoredRun
from survcli.store.listing import find_runs
from survcli.store.preparation import prepare
from survcli.store.resume import in_working_folder
from survcli.training.checkpoints import digest

WAIT_FOR_RANK_0 = 600  # seconds
CLAIMS = OUTPUTS / "slurm" / "tasks"


def check_command(plan: Plan) -> None:
    """Refuse a command that cannot be shared among the ranks that it would have."""
    trainer = plan.configs[0].trainer
    has_ranks = trainer.num_nodes > 1 or trainer.srun_rank is not None
    if has_ranks and plan.command.trains and not isinstance(plan.command, StudyCommand):
        raise InputError(
            f"{plan.command.name.partition('-')[0]} runs as one task on one node.\n"
            "It starts its own processes for trainer.devices."
        )


def check_supported(plan: Plan) -> None:
    """Refuse a plan that cannot be shared among the tasks of the srun that this process belongs to."""
    check_command(plan)
    trainer, layout = plan.configs[0].trainer, os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    wanted = f"{trainer.devices}(x{trainer.num_nodes})".removesuffix("(x1)")
    if trainer.srun_rank is not None and layout not in (None, wanted):
        raise InputError(
            f"srun has put {layout} tasks on its nodes, and the trainer needs {wanted}.\n"
            f"Use srun --nodes={trainer.num_nodes} --ntasks-per-node={trainer.devices} survcli ..."
        )


def leave_to_one_task(configs: list[Config]) -> None:
    """End this process if another task of the same srun is doing the very same work, and needs no more ranks.

    Tasks that differ, as by seed=$SLURM_PROCID, each do their own. The first to claim a piece of work keeps it.
    """
    is_rank = any(each.trainer.srun_rank is not None and not isinstance(each.launcher, Slurm) for each in configs)
    if slurm.step_tasks() == 1 or is_rank:
        return
    task, work = os.environ["SLURM_PROCID"], digest([sys.argv[1:], [each.values() for each in configs]])
    claim = CLAIMS / f"{slurm.current_step()}-{work[:16]}"
    CLAIMS.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        claim.symlink_to(task)  # one step that sets the contents too, and is atomic on a network file system
    if (owner := str(claim.readlink())) != task:
        say(f"Task {task} has nothing to do: task {owner} was given the same command, and one process runs it.")
        sys.exit(0)


def wait_for_rank_0(plan: Plan) -> StoredRun:
    """Return the run that rank 0 of this job step has started for the plan."""
    if plan.is_sweep:
        raise InputError("a sweep under srun would hold all its devices throughout.\nUse launcher=slurm.")
    deadline = time.monotonic() + WAIT_FOR_RANK_0
    while time.monotonic() < deadline:
        for run in find_runs():
            if run.record.get("step") == slurm.current_step():
                return run
        time.sleep(1)
    raise InputError("rank 0 started no run.\nSee its error, and check that all nodes share the working folder.")


def train_as_worker(command: Command, run: StoredRun, config: Config) -> None:
    """Take part in the run's fits as a rank other than 0, which prints nothing and leaves the run folder alone."""
    if isinstance(command, StudyCommand):
        with quiet(), in_working_folder(run):
            command.fit_parts(run, config, prepare(config))
