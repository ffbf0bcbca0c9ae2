"""`survcli prepare` reads, checks, splits and describes a cohort."""

import re

from survcli.cohort import Remarks, SlideCohort
from survcli.commands.finish import left_out_table, working_on
from survcli.config.launcher import Slurm
from survcli.config.load import Config, Request, load_config
from survcli.console import say, warn
from survcli.data.inputs import Inputs
from survcli.errors import InputError, listing
from survcli.evaluation.section import Results
from survcli.launch.base import Command, Plan
from survcli.launch.choose import launcher_for
from survcli.report.terminal import print_notes, print_tables
from survcli.report.wording import Wording
from survcli.store import preparation
from survcli.store.folder import Status, StoredRun

# It takes a whole line of `train`, and reads these groups and keys of it.
READS = {"data", "split", "launcher", "experiment", "tracking", "loss.stratified"}
READS |= {"evaluation.subgroups", "evaluation.comparator", "evaluation.site"}


def prepare(requests: list[Request], shard: str | None, dry_run: bool) -> None:
    """Prepare each cohort. Only one that is left to SLURM gets a run folder, by which to follow its jobs."""
    configs = [load_config(request) for request in requests]
    launcher = launcher_for(configs, dry_run)
    if others := [key for key in requests[0].overrides if key not in READS and key.partition(".")[0] not in READS]:
        warn(f"Warning: {listing(others)} {'has' if len(others) == 1 else 'have'} no effect on prepare.")
    for config in configs:
        if isinstance(config.launcher, Slurm):
            if shard:
                raise InputError("launcher=slurm makes the shards itself.\nLeave out --shard.")
            launcher.start(Plan(Prepare(), [config]))
        elif shard:
            prepare_shard(config, shard)
        else:
            prepare_cohort(config)


class Prepare(Command):
    """Prepares a cohort as a run, whose folder records only how that went."""

    name = "prepare"
    trains = False

    def execute(self, run: StoredRun, config: Config) -> None:
        with working_on(run):
            prepare_cohort(config)
            run.become(Status.FINISHED)


def prepare_cohort(config: Config) -> None:
    done, remarks = preparation.prepare(config), Remarks()
    remarks.include([done.prepared.remarks])
    if not isinstance(done.prepared.cohort, SlideCohort):
        inputs = Inputs.fit(done.prepared.partition().train, config.loss.stratified, remarks)
        inputs.note_unseen(done.prepared.cohort.covariates, remarks)
    for alert in remarks.alerts:
        say(alert)
    wording = Wording.of(Results(layout=config.data.layout.trained_on(done.prepared.schema)), config.report)
    print_tables({"cohort": done.description, **left_out_table(remarks)}, wording=wording)
    print_notes(remarks.notes)
    say(f"\n{'Already prepared' if done.reused else 'Prepared'} in {done.folder}")
    if done.reused and config.data.report:
        say(f"See {config.data.report} for each slide.")


def shard_of(shard: str) -> tuple[int, int]:
    """Return the number of a share of the slides, counted from 0, and the number of shares."""
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {shard} is not a share of the slides.\nWrite the second of eight as --shard 2/8.")
    return int(match[1]) - 1, int(match[2])


def prepare_shard(config: Config, shard: str) -> None:
    config.data.make_files(*shard_of(shard))
    say(f"Shard {shard} is done. After the last, run this without --shard, to check the slides and split the cohort.")
