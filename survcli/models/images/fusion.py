"""A fused network takes a case's clinical columns and assays beside its patches, and learns from them all at once."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import CovariateEncoder, usable_variables
from survcli.data.slides.modalities import CLINICAL, Modalities, has_slide
from survcli.disclosure import private
from survcli.errors import InputError, counted, listing

COLUMNS = ("covariates", "omics")  # the names under which an aggregator takes them
CLIP = 5.0  # sd
# Under `concat` one penalty and one step serve every weight, so a column's scale sets how freely it is used.
COVARIATE_SCALE = 4.0
ASSAY_SCALE = 2.5  # over the square root of its number of terms


@dataclass(frozen=True)
class Fusion:
    """Encodes a case's columns as one row: the clinical terms, and then each assay's in turn."""

    modalities: Modalities
    encoder: CovariateEncoder

    @classmethod
    def fit(cls, cases: Cohort, modalities: Modalities, remarks: Remarks) -> Self:
        """Learn the terms. As in the stacked model, only a clinical column can have one for its blanks."""
        names = sorted(modalities, key=lambda name: name != CLINICAL)
        variables = []
        for name in names:
            variables += usable_variables(cases.covariates[modalities[name]], remarks, marks_blanks=name == CLINICAL)
        used = {variable.name for variable in variables}
        kept = {name: [column for column in modalities[name] if column in used] for name in names}
        return cls({name: own for name, own in kept.items() if own}, CovariateEncoder(variables=variables))

    def __call__(self, cases: Cohort) -> np.ndarray:
        """Return the standardised columns, [cases, terms]."""
        return self.encoder.transform(cases.covariates).clip(-CLIP, CLIP).astype(np.float32)

    @cached_property
    def sizes(self) -> dict[str, Any]:
        """Return the numbers of terms that an aggregator's constructor may ask for."""
        terms = pd.Series({variable.name: len(variable.terms) for variable in self.encoder.variables})
        counts = {name: int(terms[columns].sum()) for name, columns in self.modalities.items()}
        covariates = counts.pop(CLINICAL, 0)
        return {"covariates": covariates, "omics": sum(counts.values()), "omic_sizes": list(counts.values())}

    @property
    def width(self) -> int:
        return self.sizes["covariates"] + self.sizes["omics"]

    @property
    def clinical(self) -> CovariateEncoder:
        return CovariateEncoder(variables=self.encoder.variables[: len(self.modalities.get(CLINICAL, []))])

    def named(self, columns: Tensor) -> dict[str, Tensor]:
        """Split the columns [cases, terms] into an aggregator's arguments."""
        return dict(zip(COLUMNS, columns.split([self.sizes[name] for name in COLUMNS], 1), strict=True))

    def scales(self) -> Tensor:
        """Return what `concat` multiplies each term by, so that thousands of genes do not drown the stage."""
        assays = [torch.full((size,), ASSAY_SCALE / size**0.5) for size in self.sizes["omic_sizes"]]
        return torch.cat([torch.full((self.sizes["covariates"],), COVARIATE_SCALE), *assays])


def require_arguments(taken: Collection[str], modalities: Modalities) -> None:
    """Refuse a network unless the arguments that it has `taken` are those that the cohort's modalities need."""
    if bool(taken) != bool(modalities):
        raise InputError(
            "a search cannot mix networks that take a case's columns with networks that do not.\n"
            "Train one run of each, and compare them with survcli evaluate."
        )
    for name in modalities:
        if (argument := "covariates" if name == CLINICAL else "omics") not in taken:
            keys = "data.features and data.clinical" if name == CLINICAL else f"{name} of data.join"
            raise InputError(
                f"the aggregator has no argument `{argument}`, so it would ignore some of the cohort's columns.\n"
                f"Add that argument to its forward, or leave out {keys}."
            )


def require_slides(cases: Cohort) -> None:
    if len(lacking := cases.ids[~has_slide(cases)]):
        raise InputError(
            f"a fused network needs a slide of every case, and there is none for {counted(len(lacking), 'case')}: "
            f"{private(listing(lacking))}.\nLeave them out of the table, or train the stacked model, which is the "
            "default and takes cases that lack any modality."
        )
