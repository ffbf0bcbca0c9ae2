"""When each row comes under observation (`data.entry`), and how many patients it stands for (`data.weight`)."""

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.questions import Question
from survcli.data.table.values import Values
from survcli.errors import InputError, counted


def rows_at_risk(
    values: Values, name: str, entry: Floats, time: Floats, ended: Flags, may_drop: bool, remarks: Remarks
) -> Flags:
    """Flag the rows that are observed for some time. `ended` flags those with an event of any cause."""
    frame = values.frame
    if (negative := entry < 0).any():
        raise InputError(
            f'column "{name}" (data.entry) is before time zero in {frame.where(negative, name)}.\n'
            "Correct those rows. A patient who is observed from the start enters at time zero."
        )
    if (late := entry > time).any():
        raise InputError(
            f'column "{name}" (data.entry) is after the end of follow-up in {frame.where(late, name)}.\n'
            "Correct or remove those rows. data.entry and data.time need the same origin and unit."
        )
    empty = entry == time
    if (empty & ended).any() and not may_drop:
        raise Question(
            f'an event happens at the very time of entry in {frame.where(empty & ended, name)}, but by "{name}" '
            "(data.entry) a row is at risk only after it.\nTo count those events, move their time a little later, "
            "such as by half a day. Otherwise they can be left out.",
            missing_outcome="drop",
        )
    if empty.any():
        events = f", with {counted((empty & ended).sum(), 'event')}" if (empty & ended).any() else ""
        remarks.note(f"Left out {counted(empty.sum(), 'row')} whose follow-up ends at entry{events}.")
    return ~empty


def read_weights(values: Values, name: str, used: Flags, remarks: Remarks) -> Floats:
    """Return each row's weight. Those of the `used` rows must be finite, and not negative."""
    weight = values.numbers_and_text(name)[0]
    if (wrong := used & ~(weight >= 0)).any():
        raise InputError(
            f'column "{name}" (data.weight) is blank, negative or not a finite number in '
            f"{values.frame.where(wrong, name)}.\nGive each row a weight; 0 leaves it out."
        )
    if not (weight[used] > 0).any():
        raise InputError(f'column "{name}" (data.weight) is 0 in every row.\nName another column.')
    if zeros := (weight[used] == 0).sum():
        remarks.note(f"Left out {counted(zeros, 'row')} with a weight of 0.")
    kept = weight[used & (weight > 0)]
    remarks.note(f'The rows are weighted by "{name}", which runs from {kept.min():.4g} to {kept.max():.4g}.')
    return weight
