"""`survcli embed --run` gives one vector for each case, as a run's model pools its patches."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import cast

import pandas as pd

from survcli.cohort import Remarks
from survcli.config.load import NOT_FOR_PREDICTION, for_another_file
from survcli.console import warn
from survcli.data.slides.cases import CaseReader
from survcli.data.table.read.files import Tabular
from survcli.data.table.reader import Reader
from survcli.data.table.spreadsheet import write_csv
from survcli.errors import InputError, counted
from survcli.evaluation.predictors.base import Predictor
from survcli.evaluation.predictors.slides import JointPredictor, SlidePredictor
from survcli.files import replacing
from survcli.store.contents import FinishedRun


def embed_cases(run: Path, slides: Path, typed: dict[str, str], out: Path | None, shard: str | None) -> None:
    if shard:
        raise InputError("--shard is for embedding patches.\nLeave it out with --run.")
    if out is not None and out.exists():
        raise InputError(f"{out} already exists.\nGive --out a new file.")
    with redirect_stdout(sys.stderr):  # progress must not get into the table
        table = case_embeddings(*FinishedRun.open(run).model(), slides, typed)
    if out is None:
        write_csv(table, sys.stdout)
        return
    with replacing(out) as partial:
        write_csv(table, partial)
    warn(f"The embeddings of {counted(len(table), 'case')} are in {out}")
    warn("Those of the run's training and validation cases were fitted to their outcomes, so test nothing on them.")


def case_embeddings(predictor: Predictor, layout: Reader, slides: Tabular, typed: dict[str, str]) -> pd.DataFrame:
    """Return the id and the features of each case that has a slide. A joint model gives those of its image."""
    if not isinstance(predictor, SlidePredictor | JointPredictor):
        raise InputError(f"{predictor.model.estimator.label} looks at no slides.\nGive a run on slides or embeddings.")
    remarks = Remarks()
    cases = cast(CaseReader, for_another_file(layout, typed, NOT_FOR_PREDICTION)).cases_with_slides(slides, remarks)
    for remark in (*remarks.alerts, *remarks.notes):
        warn(remark)
    features = pd.DataFrame(predictor.image_model.case_embeddings(cases))
    features = features.rename(columns=lambda number: f"feature_{number + 1}")
    return pd.concat([pd.DataFrame({"id": cases.ids}), features], axis=1)
