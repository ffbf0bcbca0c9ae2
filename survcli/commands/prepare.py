"""`survcli prepare`."""

from survcli.cohort import Remarks
from survcli.commands.finish import left_out_table, print_notes
from survcli.console import say
from survcli.data.inputs import Inputs
from survcli.report.tables import print_tables
from survcli.runs import preparation
from survcli.runs.config import Request, load_config


def prepare(requests: list[Request]) -> None:
    for config in [load_config(request) for request in requests]:
        done = preparation.prepare(config)
        remarks = Remarks()
        remarks.include([done.prepared.remarks])
        if done.prepared.cohort.slides is None:
            inputs = Inputs.fit(done.prepared.partition().train, config.loss.stratified, remarks)
            inputs.note_unseen(done.prepared.cohort.covariates, remarks)
        print_tables({"cohort": done.description, **left_out_table(remarks)})
        print_notes(remarks.notes)
        say(f"\n{'Already prepared' if done.reused else 'Prepared'} in {done.folder}")
