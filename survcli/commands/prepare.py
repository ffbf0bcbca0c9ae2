"""The work of `survcli prepare`."""

import re

from survcli.cohort import Remarks, SlideCohort
from survcli.commands.finish import left_out_table, print_notes
from survcli.config.load import Config
from survcli.console import say
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.report.tables import print_tables
from survcli.store import preparation


def prepare_cohort(config: Config) -> None:
    done, remarks = preparation.prepare(config), Remarks()
    remarks.include([done.prepared.remarks])
    if not isinstance(done.prepared.cohort, SlideCohort):
        inputs = Inputs.fit(done.prepared.partition().train, config.loss.stratified, remarks)
        inputs.note_unseen(done.prepared.cohort.covariates, remarks)
    for alert in remarks.alerts:
        say(alert)
    print_tables({"cohort": done.description, **left_out_table(remarks)})
    print_notes(remarks.notes)
    say(f"\n{'Already prepared' if done.reused else 'Prepared'} in {done.folder}")
    if done.reused and config.data.report:
        say(f"See {config.data.report} for each slide.")


def prepare_shard(config: Config, shard: str) -> None:
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {shard} is not a share of the slides.\nWrite the second of eight as --shard 2/8.")
    config.data.make_files(int(match[1]) - 1, int(match[2]))
    say(f"Shard {shard} is done. After the last, run this without --shard, to check the slides and split the cohort.")
