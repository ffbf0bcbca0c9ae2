"""A recalibrated model keeps another model's log hazard ratios, and takes its baseline hazard from a new cohort."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.losses.base import Loss
from survcli.models.base import Arrays, LossModel, Model, SurvivalModel
from survcli.plug_ins import Trials


@dataclass
class Recalibrated(LossModel):
    """Its outputs are the original's log hazards times the `slopes`.

    Its `loss` is Cox's or Fine and Gray's, unless the original's hazard ratios change with time, as they then still do.
    """

    original: LossModel
    slopes: Floats  # for each cause, the event of interest first

    def encode(self, cohort: Cohort) -> Floats:
        return self.original.encode(cohort)  # which refuses values for which its formula is not defined

    def narrowed(self, cohort: Cohort, learned: bool = False) -> tuple[SurvivalModel, Cohort]:
        narrow, cohort = self.original.narrowed(cohort)
        inputs = self.inputs.replace(encoder=narrow.inputs.encoder)
        return replace(self, inputs=inputs, original=cast(LossModel, narrow)), cohort

    def outputs(self, x: Floats) -> Floats:
        if self.loss.of_interest.varies_with_time:
            return self.original.outputs(x) * np.repeat(self.slopes, [own.outputs for own in self.loss.of_each_cause])
        return log_hazard_ratios(self.original, x) * self.slopes

    def before_recalibration(self) -> tuple[SurvivalModel, Floats]:
        return self.original, self.slopes

    def trials(self) -> Trials:
        return self.original.trials()

    def arrays(self) -> Arrays:
        return self.original.arrays()

    def state(self) -> dict[str, Any]:
        return self.original.state() | {"recalibration": super().state() | {"slopes": self.slopes}}


def log_hazard_ratios(model: LossModel, x: Floats) -> Floats:
    """Return the log hazards, [rows, causes] and up to a constant, of a model whose hazards are proportional."""
    causes = zip(model.loss.of_each_cause, model.loss.outputs_by_cause(model.outputs(x)), strict=True)
    return np.column_stack([own.risk(outputs) for own, outputs in causes])


def with_recalibration(model: Model, state: dict[str, Any]) -> Model:
    """Return a model that was loaded from this `state`, with the recalibration that was saved in it, if any."""
    saved = state.get("recalibration")
    if saved is None:
        return model
    original = cast(LossModel, model)
    return Recalibrated(model.estimator, model.inputs, Loss.restore(saved["loss"]), original, np.array(saved["slopes"]))
