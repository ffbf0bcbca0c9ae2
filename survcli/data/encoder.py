"""The encoder turns the user's covariates into standardised numbers, and learns only from the training rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.labels import BLANK, as_known
from survcli.data.table.numbers import by_chunks, count_each
from survcli.data.table.schema import MAX_LEVELS
from survcli.disclosure import FEWEST_SHOWN, OTHER, private
from survcli.errors import InputError, counted, listing
from survcli.settings import Settings

MIN_ROWS_OF_COMMON_LEVEL = 10  # beyond MAX_LEVELS, only the commonest levels get a term
# A term for fewer blanks than this could not be estimated, and would give wild risks to new patients with one.
MIN_BLANK_LABELS = 5
MIN_BLANK_NUMBERS = 10
EMPTY = "is empty in the training rows"
CELLS_PER_BLOCK, ROWS_PER_BLOCK = 2**20, (256, 8192)
ROWS_TO_SCREEN = 4096  # for copies, in a long table
FAR = 5  # sd beyond the training rows
COPY_DISTANCE = 1e-4  # between two standardised columns, in sd: what rounding to six digits leaves


class Term(Settings):
    """One input of a model: a number, the indicator of one level, or the indicator of a blank."""

    level: str | None = None
    center: float
    scale: float
    reach: int  # the training rows lie within this many sd of the center

    @classmethod
    def fit_each(cls, values: Floats, levels: Sequence[str | None]) -> list["Term | None"]:
        """Return a term for each row of `values`, [terms, patients], or None where the row is constant."""
        center, scale, lowest, highest = values.mean(1), values.std(1), values.min(1), values.max(1)
        varies = highest > lowest
        reach = np.maximum(highest - center, center - lowest) / np.where(varies, scale, 1)
        return [
            cls(level=level, center=center[at], scale=scale[at], reach=int(reach[at]) + 1) if varies[at] else None
            for at, level in enumerate(levels)
        ]


class Variable(Settings):
    name: str
    fill: float | str  # the median, or the commonest level
    levels: list[str] | None = None  # the reference first
    terms: list[Term]
    is_single: bool = False  # whether the training table held it in single precision, to which new values are rounded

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

    def key(self, term: Term) -> float:
        """Return the code that a level's term marks, the value that a number's blanks take, or else NaN."""
        if self.levels is not None:
            return self.levels.index(str(term.level))
        return float(self.fill) if term.level is None else np.nan

    def unscaled(self, column: pd.Series, levels: list[str | None]) -> Iterator[Floats]:
        if self.levels is None:
            values = column.to_numpy(float)
            blank = np.isnan(values)
            yield from (1.0 * blank if level == BLANK else np.where(blank, self.fill, values) for level in levels)
        else:
            codes, _ = self.codes(column)
            yield from (1.0 * (codes == self.levels.index(str(level))) for level in levels)


class CovariateEncoder(Settings):
    variables: list[Variable]

    @classmethod
    def fit(
        cls, covariates: pd.DataFrame, remarks: Remarks, marks_blanks: bool = True, keeps_copies: bool = False
    ) -> "CovariateEncoder":
        """Learn the terms. If it `marks_blanks`, being missing gets a term wherever there are enough blanks."""
        variables = usable_variables(covariates, remarks, marks_blanks)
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
        """Return the standardised terms, [rows, terms]."""
        x, done = np.empty((len(covariates), len(self.terms))), 0
        for block in self.blocks(covariates, torch.device("cpu"), torch.float64):
            x[done : done + len(block)] = block.numpy()
            done += len(block)
        return x

    def blocks(self, covariates: pd.DataFrame, device: torch.device, dtype: torch.dtype) -> Iterator[Tensor]:
        """Yield the standardised terms of one block of rows after another. They are computed on the device."""
        numbers = [variable.name for variable in self.variables if variable.levels is None]
        codes = {v.name: v.codes(covariates[v.name])[0].astype(np.int16) for v in self.variables if v.levels}
        terms, places = self.terms, {name: place for place, name in enumerate([*numbers, *codes])}
        sources = torch.tensor([places[variable.name] for variable, _ in terms], dtype=torch.long, device=device)
        indicators = torch.tensor(np.flatnonzero([term.level is not None for _, term in terms]), device=device)
        constants = np.reshape([(variable.key(term), term.center, term.scale) for variable, term in terms], (-1, 3))
        keys, centers, scales = torch.tensor(constants.T, dtype=dtype, device=device)[..., None]
        size = int(np.clip(CELLS_PER_BLOCK // (len(terms) + 1), *ROWS_PER_BLOCK))
        precision = np.float32 if any(variable.is_single for variable in self.variables) else float
        for start in range(0, len(covariates), size):
            rows = slice(start, start + size)
            given = [covariates.iloc[rows][numbers].to_numpy(precision).T, *(each[rows] for each in codes.values())]
            x = torch.from_numpy(np.vstack(given)).to(device).index_select(0, sources).to(dtype)
            marked = x.index_select(0, indicators)
            is_marked = marked.isnan() | (marked == keys.index_select(0, indicators))
            x = torch.where(x.isnan(), keys, x, out=x).index_copy_(0, indicators, is_marked.to(dtype))
            yield x.sub_(centers).div_(scales).T

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        """Note the levels that the training rows lack, and the numbers far outside theirs."""
        for variable in self.variables:
            if variable.levels is not None:
                column = covariates[variable.name]
                if len(unseen := column[variable.codes(column)[1]]):
                    remarks.note(f"{lacking(unseen)}; they are treated as {variable.fill}, the commonest level.")
        numbers = {variable.name: term for variable, term in self.terms if term.level is None}
        names, far = pd.Index(numbers), []
        centers, reaches = np.reshape([(t.center, (t.reach + FAR) * t.scale) for t in numbers.values()], (-1, 2)).T
        for own, chunk in by_chunks(covariates[names]):
            ends = np.array([each.reduce(chunk, 1, initial=np.nan) for each in (np.fmin, np.fmax)])
            far += list(names[own][(np.abs(ends - centers[own]) > reaches[own]).any(0)])
        if far:
            remarks.note(
                f"Some values of {listing(far)} lie far outside the training rows'. Check them and their unit."
            )

    def _without_copies(self, covariates: pd.DataFrame, remarks: Remarks) -> "CovariateEncoder":
        originals = self._originals(covariates.iloc[:: len(covariates) // ROWS_TO_SCREEN + 1])
        if originals and len(covariates) >= ROWS_TO_SCREEN:  # only these need a look at every row
            alike = {*(name for name, _ in originals), *originals.values()}
            originals = self.replace(variables=[v for v in self.variables if v.name in alike])._originals(covariates)
        variables = []
        for variable in self.variables:
            kept = [term for term in variable.terms if (variable.name, term.level) not in originals]
            if kept:
                variables.append(variable if len(kept) == len(variable.terms) else variable.replace(terms=kept))
            else:
                remarks.left_out[variable.name] = f'is a copy of "{originals[variable.name, variable.terms[0].level]}"'
        return CovariateEncoder(variables=variables)

    def _originals(self, covariates: pd.DataFrame) -> dict[tuple[str, str | None], str]:
        """Return the terms that copy an earlier one in these rows, by column and level, each with that one's column."""
        terms = self.terms
        found = zip(terms, _affine_originals(self.transform(covariates)), strict=True)
        return {(variable.name, term.level): terms[place][0].name for (variable, term), place in found if place >= 0}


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
    levels = []
    for level, count in unseen.astype(str).value_counts().items():
        text = f"{level} ({counted(count, 'row')})"
        levels.append(text if count >= FEWEST_SHOWN else private(text))
    return f'Column "{unseen.name}" has {listing(levels)}, which the training rows lack'


def usable_variables(covariates: pd.DataFrame, remarks: Remarks, marks_blanks: bool = True) -> list[Variable]:
    """Return how to encode each column. One that is of no use is left out, and the remarks say why."""
    is_category = np.array([isinstance(dtype, pd.CategoricalDtype) for dtype in covariates.dtypes], bool)
    found: dict[int, Variable | str] = {}
    for place in np.flatnonzero(is_category).tolist():
        found[place] = _category(str(covariates.columns[place]), covariates.iloc[:, place], marks_blanks, remarks)
    numbers, places = covariates.loc[:, ~is_category], np.flatnonzero(~is_category)
    for own, chunk in by_chunks(numbers):
        found.update(zip(places[own], _numbers(numbers.columns[own], chunk, marks_blanks), strict=True))
    variables = []
    for place, name in enumerate(covariates.columns.tolist()):
        variable = found[place]
        if isinstance(variable, str):
            remarks.left_out[str(name)] = variable
        else:
            variables.append(variable)
    return variables


def _numbers(names: pd.Index, values: np.ndarray, marks_blanks: bool) -> Iterator[Variable | str]:
    """Yield how to encode each column of numbers, [columns, rows], or the reason for leaving it out."""
    blank, rows, is_single = np.isnan(values), values.shape[1], bool(values.dtype == np.float32)
    blanks = count_each(blank)
    middle = np.maximum(np.column_stack([rows - blanks - 1, rows - blanks]) // 2, 0)
    fills = np.nan_to_num(np.take_along_axis(np.sort(values), middle, 1).mean(1, float))
    filled = np.where(blank, fills[:, None], values) if blanks.any() else values.astype(float, copy=False)
    terms = Term.fit_each(filled, [None] * len(values))
    for at, name in enumerate(names.tolist()):
        own = [terms[at]]
        if marks_blanks and min(blanks[at], rows - blanks[at]) >= MIN_BLANK_NUMBERS:
            own += Term.fit_each(1.0 * blank[at, None], [BLANK])
        if any(own):
            yield Variable(name=str(name), fill=float(fills[at]), terms=list(filter(None, own)), is_single=is_single)
        else:
            yield EMPTY if blanks[at] == rows else _constant(blanks[at])


def _category(name: str, column: pd.Series, marks_blanks: bool, remarks: Remarks) -> Variable | str:
    """Return how to encode a column of labels, or the reason for leaving it out."""
    blanks = int(pd.isna(column.array).sum())
    if blanks == len(column):
        return EMPTY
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
    indicators = zip(levels[1:], variable.unscaled(column, levels[1:]), strict=True)
    terms = [term for level, values in indicators for term in Term.fit_each(values[None], [level]) if term]
    return variable.replace(terms=terms) if terms else _constant(blanks)


def _constant(blanks: int) -> str:
    return "is constant in the training rows" + (", apart from a few blanks" if blanks else "")


def _affine_originals(x: Floats) -> list[int]:
    """Return, for each standardised column, the earliest one that equals it or its negative, or else -1.

    Copies have nearly the same projection on a random direction, so only neighbours there are compared.
    """
    projection = np.abs(np.random.default_rng(0).standard_normal(len(x)) @ x) / np.sqrt(len(x))
    order = np.argsort(projection)
    starts, ends = (np.searchsorted(projection[order], projection + side * 6 * COPY_DISTANCE) for side in (-1, 1))
    originals, is_original = [-1] * x.shape[1], np.zeros(x.shape[1], bool)
    for column in range(x.shape[1]):
        near = order[starts[column] : ends[column]]
        for other in np.sort(near[is_original[near]]):
            own, earlier = x[:, column], x[:, other]
            if (own @ own + earlier @ earlier - 2 * abs(own @ earlier)) / len(x) < COPY_DISTANCE**2:
                originals[column] = int(other)
                break
        is_original[column] = originals[column] < 0
    return originals
