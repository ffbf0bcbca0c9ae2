# Your own CSV, TSV, xlsx or Parquet file.
_target_: survcli.data.table.source.Table
path: ???

time: ??? # the time to the event or to the last contact; with `start`, its date
event: ???
event_value: [] # what means an event, where the coding is not evident
start: null # the date on which follow-up began
censor_time: null # the column that holds the time of the censored rows, if it is another
time_unit: null # days, months or years; gives round horizons and labelled axes
missing_outcome: check # check: leave such rows out unless that biases the cohort; drop; censored (a blank status)
target: [] # instead of a time and an event: the class or number that model=pnn or grnn predicts
id: null # the patient

features: [] # empty takes every usable column
drop: []
categorical: [] # numbers that are codes
reference: [] # column=level; otherwise the first in sorted order
strata: null
treatment: null # the arm; adds recommendations

missing: [] # further spellings of a missing value, such as 999
labels: [] # spellings that are real labels, such as NA
decimal: null # point or comma, where the file leaves it open
date_order: null # dmy or mdy, likewise
sheet: null # of a workbook
encoding: null # where it is not UTF-8, UTF-16 or Windows-1252
