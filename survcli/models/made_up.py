"""A model that has a plug-in is tried on made-up patients. Their covariates come from its means and levels alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.data.inputs import Inputs
from survcli.outcomes import Unknown
from survcli.plug_ins import MADE_UP_ROWS, SPREADS, Trials, made_up

NEAR = 0.1


def patient_trials(name: str, inputs: Inputs, compute: Callable[[Cohort], Any]) -> Trials:
    """Return a trial of `compute` on each kind of made-up patients."""

    def trial(spread: float, keeps_sign: bool = False) -> Any:
        return compute(_patients(inputs, spread, keeps_sign))

    trials: Trials = {f"{name} of {kind} patients": partial(trial, spread) for kind, spread in SPREADS.items()}
    return trials | {f"{name} of average patients": partial(trial, NEAR, keeps_sign=True)}  # whom a logarithm takes


def _patients(inputs: Inputs, spread: float, keeps_sign: bool) -> Cohort:
    terms = {variable.name: variable.terms[0] for variable in inputs.encoder.variables}
    columns: dict[str, Any] = {}
    for (name, levels), draws in zip(inputs.columns.items(), made_up(len(inputs.columns), MADE_UP_ROWS), strict=True):
        if levels is not None:
            codes = draws.argsort() % len(levels) if levels else np.full(MADE_UP_ROWS, -1)
            columns[name] = pd.Categorical.from_codes(codes, levels)
        elif keeps_sign:
            columns[name] = terms[name].center * np.exp(spread * draws)
        else:
            columns[name] = terms[name].center + spread * terms[name].scale * draws
    ids = pd.RangeIndex(MADE_UP_ROWS)
    covariates = pd.DataFrame(columns, ids)
    return Cohort(ids.astype(str), covariates, Unknown.in_order(len(ids)), inputs.strata, treatment=inputs.treatment)
