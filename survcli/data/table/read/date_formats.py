"""Stata, SAS and SPSS keep a date or a duration as a number, and only its display format says which it is."""

import re
from collections.abc import Sequence

import numpy as np

from survcli.arrays import Floats

DAY, MONTH = 86_400, 365.25 / 12 * 86_400
LAST_SECOND = 1e13  # far beyond any placeholder such as 9999-12-31; R has infinite dates
SAS_DATES = (
    r"DATE\d*$|DAY\d*$|MONTH\d*$|YEAR\d*$|QTRR?\d*$|DDMMYY|MMDDYY|MMYY|YY(MM|MON|Q|WEEK)|MON(YY|NAME)|DOWNAME|JUL(DAY|IAN)"
    r"|WEEK(DAT|DAY|[UVW]\d*$)|WORDDAT|NLDATE|[A-Z]{3}DF(D[DENW]|M[NY]|W[DK]X)|(B|E|IS)8601DA|MINGUO|NENGO|H(EB)?DATE"
)
SAS_MOMENTS = r"DATE(TIME|AMPM)|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|MDYAMPM|NLDATM|[A-Z]{3}DFDT|(B|E|IS)8601(D[NTXZ]|LX)"
SAS_DURATIONS = r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS)\d*$|NLTIM|(B|E|IS)8601(T[MXZ]|LZ)"
# How a format starts, the seconds in its unit, and the day from which it counts. A duration has no such day.
SAS = [(SAS_MOMENTS, 1, "1960"), (SAS_DATES, DAY, "1960"), (SAS_DURATIONS, 1, None)]
SPSS = [(r"[AEJS]?DATE|YMDHMS|(Q|MO|WK)YR", 1, "1582-10-14"), (r"[DM]?TIME", 1, None)]
STATA_UNITS = {"t?d": DAY, "tc": 0.001, "tw": MONTH * 12 / 52, "tm": MONTH, "tq": 3 * MONTH, "th": 6 * MONTH}
STATA = [(f"%-?{code}", seconds, "1960") for code, seconds in STATA_UNITS.items()]
FORMATS: dict[str, Sequence[tuple[str, float, str | None]]] = {"sav": SPSS, "dta": STATA, "sas7bdat": SAS, "xport": SAS}


def as_displayed(numbers: Floats, program: str, display: str) -> np.ndarray:
    """Return the numbers as dates, as durations in days, or unchanged, according to their display format."""
    for pattern, seconds, epoch in FORMATS[program]:
        if re.match(pattern, display.partition(".")[0], re.IGNORECASE):
            return numbers * seconds / DAY if epoch is None else dates_from(numbers * seconds, epoch)
    return numbers


def dates_from(seconds: Floats, epoch: str = "1970") -> np.ndarray:
    """Return the moments so long after the epoch, to the millisecond. An infinite one is a blank."""
    milliseconds = np.where(np.abs(seconds) < LAST_SECOND, seconds * 1000, np.nan).round()
    return np.datetime64(epoch, "ms") + milliseconds.astype("timedelta64[ms]")
