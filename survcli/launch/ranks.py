"""Under srun, each device has a process. Rank 0 owns the run, and the other ranks only take part in its fits."""

import time

from survcli import slurm
from survcli.config.load import Config
from survcli.console import quiet
from survcli.errors import InputError
from survcli.launch.base import Command, Plan, StudyCommand
from survcli.store.folder import Run
from survcli.store.listing import find_runs
from survcli.store.preparation import prepare
from survcli.store.resume import in_working_folder

WAIT_FOR_RANK_0 = 600  # seconds


def check_supported(plan: Plan) -> None:
    """Refuse a plan that cannot be shared among the ranks that it would have."""
    trainer = plan.configs[0].trainer
    has_ranks = trainer.num_nodes > 1 or trainer.srun_rank is not None
    if has_ranks and plan.command.trains and not isinstance(plan.command, StudyCommand):
        raise InputError("reproduce runs as one task on one node.\nIt starts its own processes for trainer.devices.")


def wait_for_rank_0(plan: Plan) -> Run:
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


def train_as_worker(command: Command, run: Run, config: Config) -> None:
    """Take part in the run's fits as a rank other than 0, which prints nothing and leaves the run folder alone."""
    if isinstance(command, StudyCommand):
        with quiet(), in_working_folder(run):
            command.fit_parts(run, config, prepare(config))
