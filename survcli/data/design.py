"""A design turns encoded covariates into the columns of a regression: splines, transformations and interactions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.encoder import CovariateEncoder, Variable
from survcli.data.formula import FEWEST_KNOTS, Effect, Product
from survcli.data.table.labels import BLANK
from survcli.data.transformations import Step, quantile_knots, spline_basis, transformed
from survcli.errors import InputError, counted, listing
from survcli.settings import Settings


class Factor(Settings):
    """A factor is a function of one covariate.

    With a `level`, it is 1 for that level and otherwise 0. Without one, it is the number after the `steps`, or with
    `knots` that number's nonlinear spline term that starts at `knots[basis]`. A blank takes the encoder's fill.
    """

    name: str
    variable: str
    level: str | None = None
    steps: tuple[Step, ...] = ()
    knots: tuple[float, ...] = ()
    basis: int = 0

    @property
    def effect(self) -> str:
        """Return the name without the primes that number the terms of a spline."""
        return self.name.removesuffix("'" * (self.basis + 1)) if self.knots else self.name

    def of(self, numbers: Floats) -> Floats:
        values = transformed(numbers, self.steps)
        return spline_basis(values, self.knots, self.basis) if self.knots else values


Factors = tuple[Factor, ...]


class DesignColumn(Settings):
    """A column of the design is the product of its factors, less the `center` and divided by the `scale`."""

    factors: Factors
    center: float = 0
    scale: float = 1

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @property
    def effect(self) -> str:
        """Return a name that the columns of one spline share."""
        return ":".join(factor.effect for factor in self.factors)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor.variable for factor in self.factors))


@dataclass(frozen=True)
class Design:
    """A design has the columns of a formula. Without a `formula`, they are the encoder's own terms."""

    encoder: CovariateEncoder
    formula: Sequence[DesignColumn] | None = None

    @classmethod
    def fit(cls, terms: Sequence[Product] | None, encoder: CovariateEncoder, covariates: pd.DataFrame) -> "Design":
        """Learn the columns of terms whose knots are placed, leaving out covariates that the encoder lacks."""
        if terms is None:
            return cls(encoder)
        variables = {variable.name: variable for variable in encoder.variables}
        terms = [term for term in terms if all(effect.column in variables for effect in term)]
        present = {frozenset(term) for term in terms} | {frozenset(map(_linear_part, term)) for term in terms}
        found: list[Factors] = []
        for term in terms:
            # As in R, a category has a reference level only if the rest of the term is in the model without it.
            has_reference = [len(term) == 1 or frozenset(term) - {effect} in present for effect in term]
            found += product(
                *(
                    _factors(effect, variables[effect.column], has, len(term) > 1)
                    for effect, has in zip(term, has_reference, strict=True)
                )
            )
        found += [(_indicator(variable.name, BLANK),) for variable, term in encoder.terms if term.level == BLANK]
        return cls.standardised({frozenset(factors): factors for factors in found}.values(), encoder, covariates)

    @classmethod
    def standardised(cls, products: Iterable[Factors], encoder: CovariateEncoder, covariates: pd.DataFrame) -> "Design":
        unscaled = cls(encoder, [DesignColumn(factors=factors) for factors in products])
        unscaled.check_domain(covariates)
        x = unscaled.expand(encoder.transform(covariates))
        # An empty cell of an interaction is constant but for rounding. It stays so, and is reported as not estimable.
        scales = np.where(x.std(0) > 1e-12 * np.abs(x).max(0), x.std(0), 1)
        columns = zip(unscaled.columns, x.mean(0).tolist(), scales.tolist(), strict=True)
        return cls(encoder, [column.replace(center=center, scale=scale) for column, center, scale in columns])

    @cached_property
    def columns(self) -> Sequence[DesignColumn]:
        if self.formula is not None:
            return self.formula
        return [
            DesignColumn(factors=(_indicator(variable.name, term.level),), center=term.center, scale=term.scale)
            for variable, term in self.encoder.terms
        ]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def families(self) -> Indices:
        """Number the columns so that those of one covariate, or of covariates that interact, share a number."""
        family = {name: name for column in self.columns for name in column.variables}
        for variables in {column.variables for column in self.columns if len(column.variables) > 1}:
            joined = {family[name] for name in variables}
            family |= {name: min(joined) for name, own in family.items() if own in joined}
        return pd.factorize(np.array([family[column.variables[0]] for column in self.columns]))[0]

    @cached_property
    def against_references(self) -> list[tuple[DesignColumn, Floats]]:
        """Return the same model with every category coded against its reference, however the formula was written.

        `a + a:b` becomes `a + b + a:b`. Each column has the weights that give its coefficient from the fitted ones.
        """
        variables = {variable.name: variable for variable in self.encoder.variables}
        found: dict[frozenset[Factor], tuple[DesignColumn, Floats]] = {}
        for place, column in enumerate(self.columns):
            for parts in product(*(_without_reference(each, variables[each.variable]) for each in column.factors)):
                if factors := tuple(factor for factor, _ in parts if factor):
                    empty = DesignColumn(factors=factors), np.zeros(len(self.columns))
                    _, weights = found.setdefault(frozenset(factors), empty)
                    weights[place] += np.prod([sign for _, sign in parts]) / column.scale
        return list(found.values())

    def expand(self, x: Floats) -> Floats:
        """Return the standardised columns [rows, columns] for encoded rows [rows, terms]."""
        if self.formula is None:
            return x
        given: dict[str, dict[str | None, Floats]] = {}
        for values, (variable, term) in zip(x.T, self.encoder.terms, strict=True):
            values = values * term.scale + term.center
            given.setdefault(variable.name, {})[term.level] = values if term.level is None else values.round()
        expanded = np.ones((len(x), len(self.formula)))
        for values, column in zip(expanded.T, self.formula, strict=True):
            for factor in column.factors:
                own = given[factor.variable]
                values *= factor.of(own[factor.level]) if factor.level in own else 1 - sum(own.values())
            values[:] = (values - column.center) / column.scale
        return expanded

    def sample(self, encoded: Sample) -> Sample:
        return replace(encoded, x=self.expand(encoded.x))

    def check_domain(self, covariates: pd.DataFrame) -> None:
        """Refuse values for which a transformation is not defined."""
        for factor in dict.fromkeys(factor for column in self.formula or () for factor in column.factors):
            if factor.steps and not factor.knots:
                _check_domain(covariates[factor.variable], factor.steps, factor.name)


def with_knots(terms: Sequence[Product], cohort: Cohort, remarks: Remarks) -> list[Product]:
    """Check that the terms suit their covariates, and place each spline's knots among the values that are known."""
    placed = {}
    for effect in dict.fromkeys(effect for term in terms for effect in term if effect.steps or effect.knots):
        column = cohort.covariates[effect.column]
        if isinstance(column.dtype, pd.CategoricalDtype):
            raise InputError(
                f'model.formula transforms "{effect.column}", which is a category with the levels '
                f"{listing(column.cat.categories, 4)}.\nName it in the formula as it is."
            )
        _check_domain(column, effect.steps, effect.label)
        values = transformed(cohort.values_held(effect.column).to_numpy(float), effect.steps)
        if isinstance(effect.knots, int) and len(values):
            knots = quantile_knots(values, effect.knots)
            if len(knots) < FEWEST_KNOTS:
                raise InputError(
                    f'"{effect.column}" has too few different values for a spline.\n'
                    "Name it in model.formula without rcs(), or add it to data.categorical."
                )
            if len(knots) < effect.knots:
                remarks.note(f"The spline of {effect.label} has only {len(knots)} knots, because of tied values.")
            placed[effect] = replace(effect, knots=knots)
    return [tuple(placed.get(effect, effect) for effect in term) for term in terms]


def _check_domain(column: pd.Series, steps: Sequence[Step], label: str) -> None:
    """Refuse any value for which the transformation is not defined."""
    given = column.dropna().to_numpy(float)
    values = transformed(given, steps)
    if len(outside := given[np.isnan(values)]):
        examples = listing((f"{value:g}" for value in np.unique(outside)), 3)
        raise InputError(
            f'{label} in model.formula is not defined for {counted(len(outside), "row")}, where "{column.name}" is '
            f"{examples}.\nCorrect them, or train with a formula that allows them, such as log(x + 1) for zeros."
        )


def _linear_part(effect: Effect) -> Effect:
    return replace(effect, knots=None)


def _indicator(variable: str, level: str | None) -> Factor:
    return Factor(name=variable if level is None else f"{variable}={level}", variable=variable, level=level)


def _without_reference(factor: Factor, variable: Variable) -> list[tuple[Factor | None, int]]:
    """Write a factor as a signed sum. A reference level's indicator is 1, given as None, less the other levels'."""
    if variable.levels is None or factor.level != variable.levels[0]:
        return [(factor, 1)]
    return [(None, 1), *((_indicator(variable.name, term.level), -1) for term in variable.terms)]


def _factors(effect: Effect, variable: Variable, has_reference: bool, interacts: bool) -> list[Factor]:
    """Return the factors of one effect. Blank labels may be few, so they share the reference level's interactions."""
    if variable.levels is not None:
        levels = variable.levels
        if has_reference:
            levels = [level for level in levels[1:] if level != BLANK or not interacts]
        return [_indicator(variable.name, level) for level in levels]
    if all(term.level for term in variable.terms):  # the number is constant, and only its blanks have a term
        return []
    linear = Factor(name=effect.label, variable=variable.name, steps=effect.steps)
    knots = effect.knots if isinstance(effect.knots, tuple) else ()
    return [
        linear,
        *(linear.replace(name=effect.label + "'" * (i + 1), knots=knots, basis=i) for i in range(len(knots) - 2)),
    ]
