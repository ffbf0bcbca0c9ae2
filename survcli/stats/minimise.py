"""The two methods by which regressions are solved: Newton's, and L-BFGS for those with many terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from survcli.arrays import Flags, Floats

MAX_STEPS = 60
MAX_HALVINGS = 40
FLAT = 1e-13  # a curvature this small, beside the largest, is rounding error


class Evaluated(Protocol):
    """A cost at some `parameters`, [..., parameters]. Any leading axes hold independent problems."""

    parameters: Floats
    cost: Floats

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian."""


P = TypeVar("P", bound=Evaluated)


class NewtonStep:
    """The `step` to subtract from the parameters, and the `fall` in cost that each one's part of it promises.

    The `curvature` along each of the Hessian's `axes` is made positive, so that the step goes downhill even where the
    cost is not convex. It does not move along an axis that `is_flat`, such as Cox's intercept.
    """

    def __init__(self, gradient: Floats, hessian: Floats) -> None:
        curvature, self.axes = np.linalg.eigh(hessian)
        floor = FLAT * np.abs(curvature).max(-1, keepdims=True, initial=1)
        self.is_flat: Flags = np.abs(curvature) <= floor
        self.curvature: Floats = np.maximum(np.abs(curvature), floor)
        along_axes = (gradient[..., None, :] @ self.axes)[..., 0, :] * ~self.is_flat / self.curvature
        self.step: Floats = (self.axes @ along_axes[..., None])[..., 0]
        self.fall: Floats = self.step * gradient


@dataclass(frozen=True)
class Minimum(Generic[P]):
    point: P
    last: NewtonStep  # the one that led to the point
    converged: bool


def newton(
    evaluate: Callable[[Floats], P], start: P, is_last: Callable[[NewtonStep], bool], rounding: float = 1e-9
) -> Minimum[P]:
    """Take Newton's steps until one `is_last`. A step is halved while it raises the cost by more than `rounding`."""
    point = start
    for _ in range(MAX_STEPS):
        proposed = NewtonStep(*point.derivatives())
        step, highest = proposed.step, point.cost + rounding * np.abs(point.cost)
        for _ in range(MAX_HALVINGS):
            point_after = evaluate(point.parameters - step)
            is_lower = np.asarray(point_after.cost <= highest)
            if is_lower.all():
                break
            step = np.where(is_lower[..., None], step, step / 2)
        else:
            return Minimum(point, proposed, is_last(proposed))
        point = point_after
        if is_last(proposed):
            return Minimum(point, proposed, True)
    return Minimum(point, proposed, False)


def lbfgs(cost: Callable[[Floats], tuple[float, Floats]], curvature: Floats, **options: float) -> tuple[Floats, float]:
    """Minimise from zero a `cost` that also returns its gradient. The `options` are those of SciPy's L-BFGS-B.

    The parameters have the shape of their rough `curvature`, which puts them in units of about a standard error.
    Return them, and the largest gradient that is left in those units.
    """
    from scipy.optimize import minimize  # torch's own would import its compiler, which takes a second

    if not curvature.size:
        return curvature, 0.0
    unit = curvature**-0.5

    def in_units(values: Floats) -> tuple[float, Floats]:
        value, gradient = cost(values.reshape(unit.shape) * unit)
        return value, (gradient * unit).ravel()

    found = minimize(in_units, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(unit.shape) * unit, float(np.abs(found.jac).max())
