# A long table, with one row for each visit.
# The other keys of table.yaml that say how to read a file, a covariate or an outcome work here too.
# Without `horizon` or `target`, the default model is recurrent, which gives each visit a survival curve.
defaults:
  - override /model@_global_.model: actpc

_target_: survcli.data.visits.source.Visits
path: ??? # the file
id: ??? # the patient
visit: ??? # its time, with the origin and unit of `time`; with `start`, its date
time: ??? # the time to the event or to the last contact
event: ??? # the column that says who had the event
censor_at: null # end all follow-up at this time
horizon: null # predict an event within this time of each visit
target: [] # or predict these columns of labels; `time` and `event` then only draw survival curves
