"""These are scikit-learn's small data sets, which have a class or a number to predict."""

from typing import Literal

import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.data.source import Source
from survcli.data.table.reader import Reader
from survcli.outcomes import Targets


class Toy(Source):
    dataset: Literal["breast_cancer", "diabetes", "iris", "wine"]

    @property
    def label(self) -> str:
        return f"scikit-learn's {self.dataset.replace('_', ' ')} data"

    @property
    def layout(self) -> Reader:
        return Reader(target=("target",))

    @property
    def offers(self) -> set[str]:
        return {"target"}

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        from sklearn import datasets

        unscaled = {"scaled": False} if self.dataset == "diabetes" else {}
        found = getattr(datasets, f"load_{self.dataset}")(as_frame=True, **unscaled)
        target = pd.Categorical(found.target_names[found.target]) if "target_names" in found else 1.0 * found.target
        ids = pd.RangeIndex(1, len(target) + 1).astype(str)
        return Cohort(ids, found.data.astype(float), Targets(pd.DataFrame({"target": target})))
