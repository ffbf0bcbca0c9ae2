"""A new table is read as the training table was, and what the model cannot have seen is refused."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.console import LONG_FILE, progress
from survcli.data.encoder import filled_in
from survcli.data.inputs import Inputs
from survcli.data.table.audit.codes import WIDE, code_question, numeric_codes
from survcli.data.table.audit.leaks import cohort_leaks
from survcli.data.table.audit.readings import without_leaks
from survcli.data.table.audit.sampling import with_audited_rows
from survcli.data.table.identifiers import find_id_column, patient_ids, read_ids, row_numbers
from survcli.data.table.infer import given_roles
from survcli.data.table.labels import BLANK, as_known, label_of, tally
from survcli.data.table.layout import KeyedTable, Layout
from survcli.data.table.names import fold
from survcli.data.table.outcomes import for_validation, new_entries, read_outcome, read_targets, times_survived
from survcli.data.table.questions import Problems, Question, with_all_problems
from survcli.data.table.read.files import Tabular
from survcli.data.table.read.frame import Frame
from survcli.data.table.reported import read_reported
from survcli.data.table.schema import OTHER_TIME_UNIT, ColumnSchema, Role, Schema, time_scale
from survcli.data.table.statuses import ANSWERS
from survcli.data.table.values import Values, same_unit
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome, Targets, Unknown
from survcli.settings import Settings

SIGNIFICANT = 1e-6
OUTSIDE_BY_CHANCE = 0.05  # at most this share of the training population lies outside the table's central 98%
MANY_ROWS = 20
MANY_COLUMNS = 50
OTHER_SCALE = 5  # both quartiles move by this factor when a unit changes
UNDESCRIBED = ColumnSchema(role="covariate", kind="number")


class Reader(Layout):
    """A layout that is saved with a model. It reads a table, and each other kind of data has a subclass."""

    fixed: ClassVar[tuple[str, ...]] = ()  # keys that the model depends on
    carries_forward: ClassVar[bool] = False  # whether a blank takes the patient's last earlier value

    @classmethod
    def of(cls, source: Settings) -> Self:
        """Return the keys of `source` that concern reading."""
        return cls(**source.model_dump(include=set(cls.model_fields)))

    def new_patients(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read patients to predict for, who need no outcome and no treatment."""
        return self._read_with(Reader._new_patients, table, list(inputs.columns), inputs, remarks)

    def new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read patients to validate on, whose outcomes are given the meaning that they had in training."""
        reader = self
        if self.competing is None and not (self.schema_ and self.schema_.causes):
            reader = self.replace(competing=())
        return for_validation(reader.read_new_cohort(table, inputs, remarks), self, remarks)

    def read_new_cohort(self, table: Tabular, inputs: Inputs, remarks: Remarks) -> Cohort:
        """Read and audit patients to validate on, with all their follow-up."""
        return self._read_with(Reader._new_cohort, table, self.expected, inputs, remarks)

    def _read_with(
        self, read: Callable[..., Cohort], table: Tabular, expected: list[str], inputs: Inputs, remarks: Remarks
    ) -> Cohort:
        is_long = isinstance(table, Path) and table.is_file() and table.stat().st_size > LONG_FILE
        with progress("Reading and checking the patients", 2, is_long) as advance:
            frame = self.open(table, expected)
            advance(1)
            return with_all_problems(partial(read, frame=frame, inputs=inputs), self, remarks)

    def known_covariates(self, values: Values, inputs: Inputs, patients: int, remarks: Remarks) -> pd.DataFrame:
        """Return the columns that the model needs, checked against the training table's."""
        optional = [inputs.treatment, None if inputs.known_strata else inputs.strata]
        absent = [name for name in optional if name and not values.frame.matches(name)]
        wanted = {name: levels for name, levels in inputs.columns.items() if name not in absent}
        covariates = read_known(values, self.schema_ or Schema(), wanted, patients, self.trusted(values.frame))
        missing = covariates.isna().sum().drop([inputs.treatment], errors="ignore")
        if missing.any():
            remarks.note(filled_in(missing[missing > 0], carried=self.carries_forward))
        return covariates.assign(**{name: pd.Categorical([None] * len(covariates)) for name in absent})

    def check_time_unit(self, cohort: Cohort, frame: Frame) -> None:
        """Refuse times in another unit. A shorter study changes the times too, but not the rate of events."""
        schema = self.schema_
        name = frame.find(self.time_column, "data.time") if self.time_column and schema else None
        if not (name and schema and schema.follow_up) or name in self.trusted(frame) or cohort.follow_up is None:
            return
        follow_up, event_rate = time_scale(cohort)
        longer = follow_up / schema.follow_up
        if schema.event_rate:
            slower = schema.event_rate / event_rate
            is_other = min(longer, slower) > OTHER_TIME_UNIT or max(longer, slower) < 1 / OTHER_TIME_UNIT
        else:  # a model of format 2 knows only its longest time
            is_other = not 1 / 16 < longer < 4
        if is_other:
            raise Question(
                f'column "{name}" seems to be in another unit of time: nine in ten times lie from 0 to '
                f"{follow_up:.4g}, against 0 to {schema.follow_up:.4g} in training.\nConvert it with a factor, as in "
                f'"data.scale=[{name}=1/24]" for hours to days, or "data.scale=[{name}=30.44]" for months to days.',
                trust=[name],
            )

    def _new_patients(self, remarks: Remarks, frame: Frame, inputs: Inputs) -> Cohort:
        problems, values = Problems(), self.values(frame, remarks)
        taken = {*frame.joined, *frame.present([*inputs.columns, *self.outcome_columns.values()])}
        named = frame.present([self.id, *(self.schema_.named("id") if self.schema_ else ())])
        id_column = named[0] if named else find_id_column(values, [name for name in frame.columns if name not in taken])
        ids = row_numbers(values)
        with problems.collecting():
            ids = read_ids(values, id_column) if id_column else ids
        with problems.collecting():
            covariates = self.known_covariates(values, inputs, ids.nunique(), remarks)
        with problems.collecting():
            entry = None if self.survived_ else new_entries(values, self, remarks)
            survived = times_survived(values, self, remarks) if self.survived_ else None
        problems.stop()
        if covariates.shape[1] > 1 and (unknown := covariates.isna().all(axis=1).to_numpy()).any():
            remarks.alert(f"No covariate is given in {values.frame.where(unknown)}, so the risk there means nothing.")
        unknown_outcome = Unknown(values.frame.rows - 1, entry, survived, *frame.present([self.time])[:1])
        return Cohort(ids, covariates, unknown_outcome, id_column=id_column)

    def _new_cohort(self, remarks: Remarks, frame: Frame, inputs: Inputs) -> Cohort:
        problems, values, outcomes = Problems(), self.values(frame, remarks), None
        with problems.collecting():
            found, complete = read_outcomes(values, self, remarks)
            values, outcomes = values[complete], found
        roles = given_roles(values, self.replace(strata=None, treatment=None), None)
        id_column, ids = id_column_of(values, self, roles, outcomes), row_numbers(values)
        with problems.collecting():
            ids = patient_ids(values, id_column, is_given=bool(self.id))
        if outcomes is not None:
            with problems.collecting():
                self.check_time_unit(Cohort(ids, pd.DataFrame(), outcomes), frame)
        with problems.collecting():
            covariates = self.known_covariates(values, inputs, ids.nunique(), remarks)
        problems.stop()
        assert outcomes is not None
        reported = read_reported(values, self, covariates.columns)
        cohort = Cohort(ids, covariates, outcomes, id_column=id_column, strata=inputs.strata, reported=reported)
        if cohort.has_targets:
            return cohort

        taken = {*roles, *frame.repeated, *frame.present([id_column, *covariates])}
        unused, fixed = [name for name in frame.columns if name not in taken], {inputs.strata, inputs.treatment}
        whole = with_audited_rows(KeyedTable(values, self, remarks), cohort, unused, list(filter(None, fixed)))
        if lost := [name for name in covariates if name not in whole.covariates]:
            raise InputError(
                f"the model needs {listing(lost)}, but a patient's rows often have different values there.\n"
                "Give all of a patient's rows the same value, or keep one of them with data.where."
            )
        others = whole.covariates.drop(columns=list(covariates))  # which may show that this is no plain cohort
        leaks = cohort_leaks(others, whole.stratified_by(None), whole.patient_codes)
        whole = replace(whole, covariates=whole.covariates[covariates.columns])
        return without_leaks(whole, leaks, self.trusted(frame), problems, remarks)


def read_outcomes(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome | Targets, Flags]:
    """Return the follow-up or the targets of the rows that have an outcome, and flags for those rows."""
    if not layout.target:
        return read_outcome(values, layout, remarks)
    targets, complete = read_targets(values, layout.target, remarks)
    return Targets(targets)[complete], complete


def id_column_of(
    values: Values, layout: Layout, roles: Mapping[str, Role], observed: Outcome | Targets | None
) -> str | None:
    """Return the column that names the patients, whether it was given or has to be found."""
    frame = values.frame
    if layout.id:
        return frame.find(layout.id, "data.id; data.id=null goes without")
    known = layout.schema_.named("covariate") if layout.schema_ else []
    taken = {*roles, *frame.joined, *frame.present([*layout.features, *layout.categorical, *known])}
    # A dropped id still says which rows belong together, unless it is incomplete.
    taken |= {name for name in frame.present(layout.drop) if values.absent(name).any()}
    time = observed.time if isinstance(observed, Outcome) else None
    return find_id_column(values, [name for name in frame.columns if name not in taken], time)


def read_known(
    values: Values, schema: Schema, wanted: Mapping[str, list[str] | None], patients: int, trusted: Collection[str]
) -> pd.DataFrame:
    """Return the columns that a model needs, under the training table's names.

    `wanted` gives each one's levels, or None for a number. `patients` says how many different ones the rows are.
    """
    problems, frame, columns = Problems(), values.frame, {}
    _require_columns(values, schema, wanted)
    is_wide = len(wanted) > WIDE
    for name, levels in wanted.items():
        described, found = schema.columns.get(name, UNDESCRIBED), frame.find(name, "the model needs it")
        with problems.collecting():
            if levels is None:
                columns[name] = numbers = _numbers(values, found, described)
                if found not in trusted and described.quantiles:
                    _check_quantities(values, found, numbers, described)
                    _check_numbers(values, found, numbers, described, patients, is_wide)
            else:
                columns[name] = labels = _labels(values, found, described, described.levels or levels)
                if found not in trusted and described.levels:
                    _check_levels(found, labels, described.levels)
            if found not in trusted and patients >= MANY_ROWS and described.role != "treatment":
                _check_filled(found, columns[name], described)
    (_by_file(problems, frame) if is_wide else problems).stop()
    return pd.DataFrame(columns, index=range(len(frame)))


def _by_file(problems: Problems, frame: Frame) -> Problems:
    """Ask once about a file in which many columns differ from the training table's, as another batch's genes may."""
    files: dict[str, list[Question]] = {}
    merged = Problems()
    for problem in problems:
        if isinstance(problem, Question) and problem.trust and not problem.keys:
            files.setdefault(frame.origin_of(problem.trust[0]).name, []).append(problem)
        else:
            merged.append(problem)
    for file, questions in files.items():
        if len(questions) > MANY_COLUMNS:
            text = (
                f"{len(questions):,} columns of {file} are unlike the training table's. For example, "
                f"{questions[0].text.splitlines()[0]}\nNormalise them as the training table was."
            )
            questions = [Question(text, trust=[file])]
        merged += questions
    return merged


def _require_columns(values: Values, schema: Schema, wanted: Collection[str]) -> None:
    frame, problems = values.frame, Problems()
    lacking = [name for name in wanted if not frame.matches(name)]
    for name in lacking:
        if not schema.columns.get(name, UNDESCRIBED).block and len(problems) < MANY_ROWS:
            with problems.collecting():
                frame.find(name, "the model needs it")
    if blocks := dict.fromkeys(block for name in lacking if (block := schema.columns.get(name, UNDESCRIBED).block)):
        problems.append(
            InputError(
                f"{frame.name} lacks the columns that came from {listing(blocks)} in training, such as "
                f'"{lacking[-1]}".\nName the tables that hold them for these patients, as in '
                f"data.join=[{','.join(blocks)}]."
            )
        )
    problems.stop()


def _numbers(values: Values, name: str, described: ColumnSchema) -> Floats:
    text = values.numbers_and_text(name)[1]
    if not (described.values and text.any()):
        return values.numbers(name)
    labels, known = values.frame.spellings(text, name), listing(map(label_of, described.values))
    cause = f'column "{name}" has {listing(labels)}, but in training the numbers {known}.\n'
    if described.values == [0, 1] and all(fold(label) in ANSWERS for label in labels):
        recode = [f"{name}:{label}={ANSWERS[fold(label)]}" for label in labels]
        raise Question(f"{cause}It may be 1 for yes, and 0 for no.", recode=recode)
    raise InputError(f'{cause}Say which number each is, as in "data.recode=[{name}:{labels[0]}=NUMBER]".')


def _labels(values: Values, name: str, described: ColumnSchema, known: list[str]) -> pd.Categorical:
    """Return a column as labels. A known level is never taken for a missing value, however few the rows are.

    One table may have the value labels of SPSS or Stata, and the other only their codes.
    """
    protected = values.protecting(known)
    labels = protected.strata(name) if described.role == "strata" else protected.categories(name)
    to_codes = {label: label_of(code) for label, code in values.frame.codes.get(name, {}).items()}
    for spellings in (described.spellings, to_codes):
        if as_known(pd.Series(labels), known).isna().all() and set(labels.categories) <= set(spellings):
            return pd.Categorical(pd.Series(labels).map(spellings).astype(str))
    return labels


def _check_levels(name: str, labels: pd.Categorical, known: list[str]) -> None:
    unseen = pd.Series(labels[as_known(pd.Series(labels), known).isna() & labels.notna() & (labels != BLANK)])
    if unseen.empty:
        return
    counts = unseen.astype(str).value_counts()
    guesses = {label: _nearest_level(label, known) for label in counts.index}
    text = f'column "{name}" has {tally(counts)}, but the model knows only {listing(known, 20)}.\n'
    if None not in guesses.values():
        recode = [f"{name}:{label}={level}" for label, level in guesses.items()]
        raise Question(f"{text}Each may be another spelling of a known level.", trust=[name], recode=recode)
    advice = f'Say which level each is, as in "data.recode=[{name}:{counts.index[0]}=LEVEL]".'
    raise Question(text + advice, trust=[name])


def _nearest_level(label: str, known: list[str]) -> str | None:
    """Return M for Male, and III for IIIB or for Stage III."""
    key, by_key = fold(label), {fold(level): level for level in known}
    if key[:1].isdigit() and key[-1:].isdigit():
        return None
    if key.split()[-1] in by_key:
        return by_key[key.split()[-1]]
    if shorter := [each for each in by_key if key.startswith(each)]:
        return by_key[max(shorter, key=len)]
    longer = [each for each in by_key if each.startswith(key)] or difflib.get_close_matches(key, by_key, cutoff=0.75)
    return by_key[longer[0]] if len(longer) == 1 else None


def _check_quantities(values: Values, name: str, numbers: Floats, described: ColumnSchema) -> None:
    """Refuse another unit, and a bound within which the training table told values apart."""
    if name not in values.quantities:
        return
    _, unit, bounds = values.quantities[name]
    if unit and described.unit and not same_unit(unit, described.unit) and name not in values.scales:
        raise Question(
            f'column "{name}" is in {unit}, but in training in {described.unit}.\n'
            f'Convert it with a factor, as in "data.scale=[{name}=FACTOR]".',
            trust=[name],
        )
    for bound in bounds:
        number = numbers[values.frame.text(name).index(bound).as_py()]
        if number > described.quantiles[0] if bound[0] in "<≤" else number < described.quantiles[-1]:
            raise Question(
                f'column "{name}" has {bound}, but in training there were exact values beyond that.\n'
                f'Say which number it is, as in "data.recode=[{name}:{bound}=NUMBER]".',
                trust=[name],
            )


def _check_numbers(
    values: Values, name: str, numbers: Floats, described: ColumnSchema, patients: int, is_wide: bool
) -> None:
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return
    lowest, low, _, _, _, high, highest = described.quantiles
    outside = (known < lowest) | (known > highest)
    if outside.any() and not is_wide:
        # The training table's own values stand in for the rest, so that a code is seen even in a single row.
        codes = numeric_codes(np.concatenate([known[outside], known, np.repeat(described.quantiles, 3)]))
        rows = np.isin(numbers, codes) & ((numbers < lowest) | (numbers > highest))
        if rows.any() and outside.sum() - rows.sum() <= 0.2 * len(known):
            raise code_question(values, name, rows, f"{lowest:g} to {highest:g} in training")
    if described.values:
        _check_few_values(name, known, described.values, is_wide)
    if described.values and len(described.values) == 2:
        return
    share, count = ((known < low) | (known > high)).mean(), min(patients, len(known))
    is_outside = share > 0.5 and bdtrc(int(np.ceil(share * count)) - 1, count, OUTSIDE_BY_CHANCE) < SIGNIFICANT
    far = _far(known, described) if outside.any() and not is_wide else outside & False
    is_far = far.mean() > 0.5 or (far.sum() >= 3 and far.mean() >= OUTSIDE_BY_CHANCE)
    if is_outside or is_far or (count >= MANY_ROWS and _is_rescaled(known, described, count)):
        raise Question(
            f'column "{name}" runs from {known.min():g} to {known.max():g} (median {np.median(known):g}), but in '
            f"training from {lowest:g} to {highest:g} (median {described.quantiles[3]:g}).\nIf its unit differs, "
            f'convert it with a factor, as in "data.scale=[{name}=FACTOR]".',
            trust=[name],
        )


def _check_few_values(name: str, known: Floats, usual: list[float], is_wide: bool) -> None:
    """Refuse any new value of a binary column. A rare grade may well be new, but a common one is another coding."""
    is_new = ~np.isclose(known[:, None], usual).any(1)
    is_common = is_new.sum() >= 5 and is_new.mean() >= 0.1
    found = np.unique(known)
    is_shifted = len(found) == len(usual) and np.ptp(found - usual) == 0
    if not (is_common or (is_new.any() and (len(usual) == 2 or is_shifted) and not is_wide)):
        return
    text = (
        f'column "{name}" has {listing(map(label_of, found))}, but in training only {listing(map(label_of, usual))}.\n'
    )
    if len(found) == len(usual):
        recode = [f"{name}:{label_of(old)}={label_of(new)}" for old, new in zip(found, usual, strict=True)]
        raise Question(f"{text}It may be the same values, coded in the same order.", trust=[name], recode=recode)
    example = f"{name}:{label_of(known[is_new][0])}=NUMBER"
    raise Question(f'{text}Say what each new value is, as in "data.recode=[{example}]".', trust=[name])


def _far(known: Floats, described: ColumnSchema) -> np.ndarray:
    """Flag the values that are twice as far from the median as any in training: by ratio, if all were positive."""
    lowest, median, highest = (described.quantiles[at] for at in (0, 3, 6))
    if lowest > 0:
        return (known < lowest**2 / median * 0.9) | (known > highest**2 / median * 1.1)
    reach = 2 * (highest - lowest)
    return (known < lowest - reach) | (known > highest + reach)


def _is_rescaled(known: Floats, described: ColumnSchema, count: int) -> bool:
    """Return whether a column seems to have another unit, though it may still lie inside the training range."""
    before = np.array(described.quantiles[2:5])
    beyond = max(np.count_nonzero(known > before[2]), np.count_nonzero(known < before[0])) / len(known)
    if before[0] <= 0 or not bdtrc(int(beyond * count) - 1, count, 0.3) < SIGNIFICANT:
        return False
    ratios = np.quantile(known, [0.25, 0.5, 0.75]) / before
    return bool(ratios[0] >= 0 and (ratios.min() >= OTHER_SCALE or ratios.max() <= 1 / OTHER_SCALE))


def _check_filled(name: str, column: Floats | pd.Categorical, described: ColumnSchema) -> None:
    if pd.isna(column).all() and described.blank_share < 0.5 and not described.block:
        raise Question(
            f'column "{name}" is blank in every row, so each patient would be given the same value.\nFill it in.',
            trust=[name],
        )
