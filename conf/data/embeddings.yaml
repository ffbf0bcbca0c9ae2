# One file of embeddings for each slide, as `survcli embed`, CLAM, TRIDENT and STAMP write them.
# The other keys of table.yaml that say how to read a file or an outcome work here too.
defaults:
  - override /model@_global_.model: bag

_target_: survcli.data.slides.source.Embeddings
path: ??? # a table with one row for each slide
folder: ??? # searched with its subfolders
slide: null # the column of file names, with or without their suffix; null takes data.id
id: null # the case
time: ??? # the time to the event or to the last contact
event: ??? # the column that says who had the event
competing: null # the values of `event` that compete, or a column with another event's status; null takes the evident ones, [] none
weight: null # the column of each case's sampling weight
censor_at: null # end all follow-up at this time
clinical: [] # the baseline that a model of the image alone is compared with; other columns are not read
features: [] # clinical columns for one joint model with the image
join: [] # further tables, such as RNA, matched by id; each is a modality of that joint model
strata: null # such as the cancer type; bins, risk sets, risk groups and concordance are within each
unusable: refuse # or skip: go on without the slides that cannot be used, and say so
same_encoder: false # true takes your word that one encoder made every file, whatever the files suggest
