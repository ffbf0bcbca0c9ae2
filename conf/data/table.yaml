# Your own table: CSV, TSV, xlsx, Parquet, SPSS, Stata, SAS or RDS, also inside .gz or .zip.
_target_: survcli.data.table.source.Table
path: ??? # the file

time: ??? # the time to the event or to the last contact; with `start`, its date
event: ??? # the column that says who had the event
interval: [] # instead of `time`: [left,right], the bounds between which each event happened; `event` is then optional
current_status: false # true if `time` is one inspection, and `event` says whether the event had happened by then
event_value: [] # what means an event, where the coding is not evident
competing: null # the values of `event` that compete, or a column with another event's status; null takes the evident ones, [] none
entry: null # when a row comes under observation, on the scale of `time`; with several rows a patient, start/stop rows
weight: null # the column of sampling weights
censor_at: null # end all follow-up at this time
start: null # the date on which follow-up began
subtract_start: false # true subtracts a `start` that holds numbers; that is not delayed entry
censor_time: null # the column that holds the time of the censored rows, if it is another; or their one closing date
time_unit: null # hours, days, weeks, months or years; null takes it from dates, or from a name such as OS_MONTHS
missing_outcome: check # check: leave such rows out unless that biases the cohort; drop; censored (a blank status)
target: [] # instead of a time and an event: the class or number that model=pnn or grnn predicts
id: null # the patient; null looks for such a column
where: [] # keep only these rows, as in PARAMCD=OS or age>=18
join: [] # further tables of covariates, matched by id

features: [] # empty takes every usable column
drop: [] # columns to leave out
categorical: [] # numbers that are codes
reference: [] # column=level; otherwise the first, as <=20 is of <=20, 20-50 and >50
strata: null # a column whose levels each have a baseline hazard of their own
treatment: null # the arm; adds recommendations

missing: [] # further spellings of a missing value: 999 for every column, or grade=9 for one
labels: [] # spellings that are real labels, such as NA
recode: [] # column:old=new, as in sex:Male=M
scale: [] # column=factor, to convert a unit
trust: [] # columns to take as they are, whatever the audit makes of them
decimal: null # point or comma, where the file leaves it open
date_order: null # dmy or mdy, likewise
sheet: null # of a workbook; or a file in a zip archive
encoding: null # where it is not recognised
