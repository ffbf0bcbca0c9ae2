"""`model=grnn` is Specht's general regression neural network (1991), the Nadaraya-Watson estimator."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.models.base import Arrays
from survcli.models.kernels.base import KernelEstimator, KernelModel
from survcli.models.kernels.smoothing import Smoother
from survcli.models.targets import TargetModel, numbers_of


class WeightedMean(Smoother):
    y: Tensor
    variance: Tensor

    def forward(self, weights: Tensor) -> Tensor:
        return (weights @ self.y / weights.sum(1))[:, None]

    def scores(self, weights: Tensor, rows: Tensor) -> dict[str, Tensor]:
        errors = (self(weights)[:, 0] - self.y[rows]).square()
        return {"mse": errors, "r2": 1 - errors / self.variance}


@dataclass
class GrnnModel(KernelModel, TargetModel):
    def estimates(self, x: Floats) -> Floats:
        return self.smoothed(x)


class Grnn(KernelEstimator):
    needs = "target"
    analysis = "numbers"

    @property
    def label(self) -> str:
        return "the general regression network"

    def smoother(self, learning: Cohort) -> Smoother:
        y = numbers_of(learning)
        if not y.var():
            raise InputError("data.target has one value in the training rows.\nName the column to predict.")
        return WeightedMean(y=y, variance=y.var(keepdims=True))

    def model(self, learning: Cohort, val_rows: slice, **parts: Any) -> GrnnModel:
        from sklearn.linear_model import LinearRegression

        model = GrnnModel(**parts)
        regression = LinearRegression().fit(model.units.x, numbers_of(learning)[:, None])
        return replace(model, out_of_fold=model.left_out(val_rows), rivals={"linear regression": regression.predict})

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> GrnnModel:
        return GrnnModel(**self.parts(inputs, arrays, state, WeightedMean))
