"""`data=whas500` has 500 heart-attack patients of the Worcester study (Hosmer, Lemeshow and May 2008)."""

from importlib.metadata import version

import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.data.source import Source
from survcli.data.table.reader import Reader
from survcli.outcomes import Outcome


class Whas500(Source):
    @property
    def label(self) -> str:
        return "WHAS500"

    @property
    def layout(self) -> Reader:
        return Reader(time="lenfol", event="fstat", time_unit="days")

    def fingerprint(self) -> str:
        return f"scikit-survival {version('scikit-survival')}"

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        from sksurv.datasets import load_whas500

        covariates, outcome = load_whas500()
        remarks.left_out["los"] = "the length of stay is not known at admission"
        return Cohort(
            ids=pd.RangeIndex(1, len(outcome) + 1).astype(str),
            covariates=covariates.drop(columns="los").astype(float),
            observed=Outcome(outcome["lenfol"].astype(float), outcome["fstat"].astype(bool)),
        )
