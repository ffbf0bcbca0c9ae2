"""95% intervals from resampling patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from survcli.arrays import LARGE_COHORT, Floats, Indices
from survcli.console import progress

Statistics = Callable[[Floats], dict[str, Floats]]
Part = Callable[[], tuple[Statistics, Indices]]  # It makes the statistics of some rows, and numbers their patients.

Z_95 = 1.959963984540054
ENOUGH_FOR_PERCENTILES = 500
WEIGHTS_PER_BLOCK = 250_000
MIN_BLOCK = 8


@dataclass(frozen=True)
class Estimate:
    value: Floats
    lower: Floats
    upper: Floats

    def within(self, lowest: float, highest: float) -> "Estimate":
        """The interval keeps the value inside it, as a Brier score of several classes can be above 1."""
        lower = np.maximum(self.lower, lowest)
        upper = np.where(self.value > highest, self.upper, self.upper.clip(max=highest))
        return Estimate(self.value, lower, upper)

    def __getitem__(self, index: int | Indices) -> "Estimate":
        return Estimate(self.value[index], self.lower[index], self.upper[index])

    def __neg__(self) -> "Estimate":
        return Estimate(0 - self.value, 0 - self.upper, 0 - self.lower)  # which gives no zero a minus sign

    def __sub__(self, amount: float) -> "Estimate":
        return Estimate(self.value - amount, self.lower - amount, self.upper - amount)

    def numbers(self) -> tuple[float, float, float]:
        """Return a single estimate and its bounds."""
        return float(self.value), float(self.lower), float(self.upper)

    def columns(self, name: str) -> dict[str, Floats]:
        """Return the estimate and its bounds as three named columns."""
        return {name: self.value, f"{name}_lower": self.lower, f"{name}_upper": self.upper}

    def cells(self, name: str) -> dict[str, float]:
        """Return a single estimate and its bounds as three named cells of a row."""
        return dict(zip(self.columns(name), self.numbers(), strict=True))


def wald(value: Floats | float, error: Floats | float) -> Estimate:
    """Return an estimate with the normal interval of its standard error."""
    return Estimate(np.asarray(value), np.asarray(value - Z_95 * error), np.asarray(value + Z_95 * error))


def default_resamples(rows: int) -> int:
    """1,000 up to 10,000 rows; fewer beyond, where the estimates are normal and only their sd is needed."""
    return int(np.clip(10**7 // rows, 50, 1000))


def bootstrap(
    statistics: Statistics, patients: Indices, resamples: int, seed: int, parts: Sequence[Part] = ()
) -> dict[str, Estimate]:
    """Estimate what `statistics` computes from case weights [rows, resamples], with intervals.

    `patients` numbers each row's patient from 0; a resample draws whole patients. Given some random `parts` of a
    large cohort, each resample is of one part. If that holds one patient in K, the resample's deviation from the part's
    value is √K times too large, and is scaled down, as in the bag of little bootstraps (Kleiner et al. 2014).
    """
    values, rng = statistics(np.ones((len(patients), 1))), np.random.default_rng(seed)
    draws = [] if parts else list(_draws(statistics, patients, resamples, rng))
    for number, part in enumerate(parts):
        own_statistics, own_patients = part()
        own = own_statistics(np.ones((len(own_patients), 1)))
        scale = np.sqrt((own_patients.max() + 1) / (patients.max() + 1))
        for draw in _draws(own_statistics, own_patients, len(range(number, resamples, len(parts))), rng):
            draws.append({name: values[name] + (draw[name] - own[name]) * scale for name in values})
    return {
        name: _estimate(value[..., 0], np.concatenate([draw[name] for draw in draws], axis=-1))
        for name, value in values.items()
    }


def _draws(
    statistics: Statistics, patients: Indices, resamples: int, rng: np.random.Generator
) -> Iterator[dict[str, Floats]]:
    """Yield the statistics of the resamples, in blocks."""
    count, block = patients.max() + 1, max(MIN_BLOCK, WEIGHTS_PER_BLOCK // len(patients) // 2 * 2)
    with progress("Resampling", resamples, len(patients) >= LARGE_COHORT) as advance:
        for start in range(0, resamples, block):
            size = min(block, resamples - start)
            drawn = rng.integers(count, size=(size, count)) * size + np.arange(size)[:, None]
            weights = np.bincount(drawn.ravel(), minlength=count * size).reshape(count, size)
            yield statistics(weights[patients].astype(float))
            advance(size)


def _estimate(value: Floats, draws: Floats) -> Estimate:
    bounds = np.full((2, *value.shape), np.nan)
    for index in np.ndindex(value.shape):
        defined = draws[index][np.isfinite(draws[index])]
        if len(defined) < 2 or not np.isfinite(value[index]):
            continue
        if draws.shape[-1] >= ENOUGH_FOR_PERCENTILES:
            bounds[:, *index] = np.quantile(defined, [0.025, 0.975])
        else:
            bounds[:, *index] = value[index] + stdtrit(len(defined) - 1, [0.025, 0.975]) * defined.std(ddof=1)
    return Estimate(value, bounds[0], bounds[1])


def sum_and_error(per_row: Floats, patients: Indices) -> tuple[float, float]:
    """A sum over patients and its standard error, √n × the sd of the patients' terms."""
    terms = np.bincount(patients, per_row)
    if not np.isfinite(terms).all():  # as is the cost of a patient whose outcome the model holds to be impossible
        return sum(terms.tolist()), np.nan
    return float(terms.sum()), float(np.sqrt(len(terms)) * terms.std(ddof=1))
