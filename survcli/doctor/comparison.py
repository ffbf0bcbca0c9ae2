"""Fitting one case on the CPU and in each mode of the GPU, and comparing the predictions."""

import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.console import quiet
from survcli.doctor.cases import Case, Values, merged
from survcli.doctor.checks import Diagnosis, diagnosis_of
from survcli.doctor.cohorts import simulated
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.models.base import Estimator, Model, Recipe, SurvivalModel
from survcli.models.phenotypes.model import PhenotypeModel
from survcli.models.targets import TargetModel
from survcli.outcomes import WITH_INTERVALS
from survcli.training.devices import true_float32
from survcli.training.sequences import by_visit
from survcli.training.settings import Optimizer, Trainer

CPU = {"accelerator": "cpu", "precision": "32", "cuda_graph": False}
GPU = CPU | {"accelerator": "gpu"}
# A failed graph can leave CUDA unusable, so it comes last.
MODES = {"cpu": CPU, "gpu": GPU, "bf16": GPU | {"precision": "bf16"}, "graph": GPU | {"cuda_graph": True}}
TOLERANCE = 0.01
BF16_TOLERANCE = 0.2
HORIZON = np.array([3.0])


class RefusedModeError(Exception):
    """The model says that it does not train in this mode, which is no fault of the machine."""


@dataclass(frozen=True)
class TimedFit:
    predictions: Floats  # for the test patients, [rows, columns]
    seconds: float


def compare(case: Case, modes: tuple[str, ...] = tuple(MODES)) -> Diagnosis:
    """Check that each mode predicts as the CPU does, and that it gives the same bits when it is repeated.

    The CPU and the GPU draw different random numbers, so they are compared without dropout. The repeat keeps it.
    TF32 is off throughout, since its rounding would hide a real fault in a convolution.
    """
    values = case.values()
    steady = values | {"model": _without_draws(values["model"])}
    compared: dict[str, TimedFit] = {}

    def in_mode(mode: str) -> Diagnosis:
        changes, repeated = {"trainer": MODES[mode]}, steady if mode == "cpu" else values
        try:
            compared[mode] = _fit(case, merged(steady, changes))
        except RefusedModeError as error:
            return Diagnosis("skipped", str(error).partition("\n")[0], {"refused": str(error)})
        first = compared[mode] if repeated == steady else _fit(case, merged(repeated, changes))
        second = _fit(case, merged(repeated, changes))
        tolerance = BF16_TOLERANCE if mode == "bf16" else TOLERANCE
        return _judged(compared[mode], compared["cpu"], first, second, tolerance)

    found: dict[str, Diagnosis] = {}
    with quiet(), true_float32():
        for mode in modes:
            found[mode] = diagnosis_of(partial(in_mode, mode))
            if "traceback" in found[mode].details or "cpu" not in compared:  # later results would mean nothing
                break
    return _summary(found)


def difference(predictions: Floats, reference: Floats) -> float:
    """Return the root mean square of the differences, as a share of how much the reference varies among patients."""
    spread = np.linalg.norm(reference - reference.mean(0))
    return float(np.linalg.norm(predictions - reference) / max(float(spread), 1e-12))


def _judged(compared: TimedFit, reference: TimedFit, first: TimedFit, second: TimedFit, tolerance: float) -> Diagnosis:
    if not np.isfinite(compared.predictions).all():
        return Diagnosis("failed", "the predictions are not finite", {"seconds": second.seconds})
    gap, repeats = (
        difference(compared.predictions, reference.predictions),
        np.array_equal(first.predictions, second.predictions),
    )
    details = {"difference": gap, "tolerance": tolerance, "repeats": repeats, "seconds": second.seconds}
    if gap > tolerance:
        return Diagnosis("failed", f"it differs from the CPU by {gap:.2g}, and the limit is {tolerance}", details)
    if not repeats:
        return Diagnosis("failed", "one seed gave two results", details)
    return Diagnosis("ok", "", details)


def _summary(found: dict[str, Diagnosis]) -> Diagnosis:
    details: dict[str, Any] = {mode: {"status": each.status, **each.details} for mode, each in found.items()}
    if found["cpu"].status == "skipped":
        return found["cpu"]
    if faults := [f"{mode}: {each.text}" for mode, each in found.items() if each.status == "failed"]:
        return Diagnosis("failed", "; ".join(faults), details)
    if lacking := [each for each in found.values() if each.status == "skipped" and "refused" not in each.details]:
        return lacking[0]
    details["peak_megabytes"] = round(torch.cuda.max_memory_allocated() / 1e6, 1)
    return Diagnosis("ok", "  ".join(_cell(mode, each) for mode, each in found.items()), details)


def _cell(mode: str, diagnosis: Diagnosis) -> str:
    if "refused" in diagnosis.details:
        return f"{mode} is refused"
    gap = "" if mode == "cpu" else f" ({diagnosis.details['difference']:.0e})"
    return f"{mode} {diagnosis.details['seconds']:.2f} s{gap}"


def _without_draws(values: Any) -> Any:
    """Return a model's settings without what draws random numbers on the device, at any depth."""
    if isinstance(values, list):
        return [_without_draws(each) for each in values]
    if not isinstance(values, dict):
        return values
    steady: Values = {key: 0 for key in values if key.endswith("dropout")}
    if values.get("gradient") == "sampled":
        steady["gradient"] = "exact"
    return {key: _without_draws(each) for key, each in values.items()} | steady


def _fit(case: Case, values: Values) -> TimedFit:
    """Fit and predict in a new folder, so that no fit finds the embeddings of another."""
    estimator, loss = Estimator.restore(values["model"]), Loss.restore(values["loss"])
    recipe = Recipe(loss, Optimizer(**values["optimizer"]), Trainer(**values["trainer"]), values["seed"])
    features = estimator.supports & (loss.supports | WITH_INTERVALS) & set(case.features)
    with tempfile.TemporaryDirectory() as folder:
        cohort = simulated(estimator.needs, features, case.has_strata, Path(folder))
        if cohort.follow_up is not None:
            try:
                estimator.check_outcome(cohort.follow_up, recipe)
            except InputError as error:
                raise RefusedModeError(error) from error
        quarter = cohort.patient_codes % 4
        start = time.perf_counter()
        model = estimator.fit(cohort[quarter < 2], cohort[quarter == 2], recipe)
        return TimedFit(_predictions(model, cohort[quarter == 3]), time.perf_counter() - start)


def _predictions(model: Model, test: Cohort) -> Floats:
    if isinstance(model, PhenotypeModel):
        return by_visit(model.clusterer.affinities, model.coding.sequences(test)).numpy()
    if isinstance(model, TargetModel):
        return model.estimates(model.encode(test)).reshape(len(test), -1)
    if test.entry is not None:  # a patient who enters after the horizon would have no risk
        test = replace(test, observed=replace(test.stratified_by(None), entry=None))
    return cast(SurvivalModel, model).predict(test).incidence(HORIZON)[..., 0].T
