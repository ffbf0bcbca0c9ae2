"""The encoder turns the user's covariates into standardised numbers, and learns only from the training rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.labels import BLANK, as_known
from survcli.data.table.schema import MAX_LEVELS
from survcli.errors import InputError, counted, listing
from survcli.settings import Settings

MIN_ROWS_OF_COMMON_LEVEL = 10  # beyond MAX_LEVELS, only the commonest levels get a term
# A term for fewer blanks than this could not be estimated, and would give wild risks to new patients with one.
MIN_BLANK_LABELS = 5
MIN_BLANK_NUMBERS = 10
OTHER = "(other)"
FAR = 5  # sd beyond the training rows
COPY_DISTANCE = 1e-4  # between two standardised columns, in sd: what rounding to six digits leaves


class Term(Settings):
    """This is one input of a model: a number, the indicator of one level, or the indicator of a blank."""

    level: str | None = None
    center: float
    scale: float
    reach: int  # the training rows lie within this many sd of the center

    @classmethod
    def fit(cls, values: Floats, level: str | None) -> "Term":
        center, scale = float(values.mean()), float(values.std())
        return cls(level=level, center=center, scale=scale, reach=int(np.abs(values - center).max() / scale) + 1)


class Variable(Settings):
    name: str
    fill: float | str  # the median, or the commonest level
    levels: list[str] | None = None  # the reference first
    terms: list[Term]

    def codes(self, column: pd.Series) -> tuple[np.ndarray, Flags]:
        """Return each row's index into `levels`, and flags for the rows whose level training never saw."""
        assert self.levels is not None
        codes, fill = as_known(column, self.levels).codes, self.levels.index(str(self.fill))
        unseen = (codes < 0) & column.notna().to_numpy()
        if OTHER in self.levels:
            codes, unseen = np.where(unseen, self.levels.index(OTHER), codes), np.zeros_like(unseen)
        if BLANK in self.levels:
            codes = np.where(column.isna(), self.levels.index(BLANK), codes)
        return np.where(codes < 0, fill, codes), unseen

    def unscaled(self, column: pd.Series, levels: list[str | None]) -> Iterator[Floats]:
        if self.levels is None:
            values = column.to_numpy(float)
            blank = np.isnan(values)
            yield from (1.0 * blank if level == BLANK else np.where(blank, self.fill, values) for level in levels)
        else:
            codes, _ = self.codes(column)
            yield from (1.0 * (codes == self.levels.index(str(level))) for level in levels)


class Encoder(Settings):
    variables: list[Variable]

    @classmethod
    def fit(
        cls, covariates: pd.DataFrame, remarks: Remarks, marks_blanks: bool = True, keeps_copies: bool = False
    ) -> "Encoder":
        """Learn the terms. If it `marks_blanks`, being missing gets a term wherever there are enough blanks."""
        variables = []
        for name, column in covariates.items():
            variable = _describe(str(name), column, marks_blanks, remarks)
            if isinstance(variable, str):
                remarks.left_out[str(name)] = variable
            else:
                variables.append(variable)
        if not variables:
            reasons = listing(f'"{name}" {reason}' for name, reason in remarks.left_out.items())
            raise InputError(
                f"no covariate is left to learn from{': ' * bool(reasons)}{reasons}.\n"
                "Check data.features and data.drop."
            )
        encoder = cls(variables=variables)
        return encoder if keeps_copies else encoder._without_copies(covariates, remarks)

    @property
    def terms(self) -> list[tuple[Variable, Term]]:
        return [(variable, term) for variable in self.variables for term in variable.terms]

    @property
    def term_names(self) -> list[str]:
        return [v.name if term.level is None else f"{v.name}={term.level}" for v, term in self.terms]

    def transform(self, covariates: pd.DataFrame) -> Floats:
        x = np.empty((len(self.terms), len(covariates)))
        columns = (
            values
            for variable in self.variables
            for values in variable.unscaled(covariates[variable.name], [term.level for term in variable.terms])
        )
        for row, (_, term), values in zip(x, self.terms, columns, strict=True):
            row[:] = (values - term.center) / term.scale
        return np.ascontiguousarray(x.T)

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Note the levels that the training rows lack, and the numbers far outside theirs."""
        far = []
        for variable in self.variables:
            column, term = covariates[variable.name], variable.terms[0]
            if variable.levels is None:
                if (
                    term.level is None
                    and (np.abs(column.to_numpy() - term.center) > (term.reach + FAR) * term.scale).any()
                ):
                    far.append(variable.name)
            elif len(unseen := column[variable.codes(column)[1]]):
                remarks.note(f"{lacking(unseen)}; they are treated as {variable.fill}, the commonest level.")
        if far:
            remarks.note(
                f"Some values of {listing(far)} lie far outside the training rows'. Check them and their unit."
            )

    def _without_copies(self, covariates: pd.DataFrame, remarks: Remarks) -> "Encoder":
        originals = iter(_affine_originals(self.transform(covariates)))
        terms, variables = self.terms, []
        for variable in self.variables:
            found = [next(originals) for _ in variable.terms]
            kept = [term for term, original in zip(variable.terms, found, strict=True) if original < 0]
            if kept:
                variables.append(variable.replace(terms=kept))
            else:
                remarks.left_out[variable.name] = f'is a copy of "{terms[found[0]][0].name}"'
        return Encoder(variables=variables)


def filled_in(missing: pd.Series, limit: int = 8, carried: bool = False) -> str:
    """Return a sentence about the columns with these counts of missing values."""
    counts = listing((f"{name} ({count:,})" for name, count in missing.items()), limit)
    usual = "the training rows' median or commonest level"
    if carried:
        return f"Missing values in {counts} are filled with the patient's last earlier value, or else {usual}."
    return (
        f"Missing values in {counts} get a term of their own where the training rows have enough of them, and "
        f"otherwise take {usual}."
    )


def lacking(unseen: pd.Series) -> str:
    """Return the start of a sentence about the levels in `unseen`."""
    levels = (f"{level} ({counted(count, 'row')})" for level, count in unseen.astype(str).value_counts().items())
    return f'Column "{unseen.name}" has {listing(levels)}, which the training rows lack'


def _describe(name: str, column: pd.Series, marks_blanks: bool, remarks: Remarks) -> Variable | str:
    """Return how to encode a column, or the reason for leaving it out."""
    blanks = int(pd.isna(column.array).sum())
    if blanks == len(column):
        return "is empty in the training rows"
    if isinstance(column.dtype, pd.CategoricalDtype):
        counts = column.value_counts(sort=False)
        counts = counts[counts > 0]
        levels = list(counts.index)
        if len(counts) > MAX_LEVELS:
            counts = counts[counts >= MIN_ROWS_OF_COMMON_LEVEL].nlargest(MAX_LEVELS)
            if counts.empty:
                return "is free text: no value is common"
            remarks.note(f'Column "{name}" has {len(levels):,} levels; all but {len(counts)} are pooled.')
            levels = [*(level for level in levels if level in counts.index), OTHER]
        if marks_blanks and blanks >= MIN_BLANK_LABELS and BLANK not in levels:
            levels.append(BLANK)
        variable = Variable(name=name, fill=str(counts.idxmax()), levels=levels, terms=[])
        wanted: list[str | None] = [*levels[1:]]
    else:
        variable, wanted = Variable(name=name, fill=float(np.nanmedian(column)), terms=[]), [None]
        if marks_blanks and min(blanks, len(column) - blanks) >= MIN_BLANK_NUMBERS:
            wanted.append(BLANK)
    terms = [
        Term.fit(values, level)
        for level, values in zip(wanted, variable.unscaled(column, wanted), strict=True)
        if np.ptp(values) > 0
    ]
    if terms:
        return variable.replace(terms=terms)
    return "is constant in the training rows" + (", apart from a few blanks" if blanks else "")


def _affine_originals(x: Floats) -> list[int]:
    """Return, for each standardised column, the earliest one that equals it or its negative, or else -1.

    Copies have nearly the same projection on a random direction, so only neighbours there are compared.
    """
    projection = np.abs(np.random.default_rng(0).standard_normal(len(x)) @ x) / np.sqrt(len(x))
    order = np.argsort(projection)
    starts, ends = (np.searchsorted(projection[order], projection + side * 6 * COPY_DISTANCE) for side in (-1, 1))
    originals = [-1] * x.shape[1]
    for column in range(x.shape[1]):
        for other in np.sort(order[starts[column] : ends[column]]):
            if other >= column:
                break
            if 2 * (1 - abs(x[:, column] @ x[:, other]) / len(x)) < COPY_DISTANCE**2:
                originals[column] = int(other)
                break
    return originals
