seed: 0
data:
  name: table
  _target_: survcli.data.table.source.Table
  path: cohort.csv
  time: time
  event: event
  target: []
  event_value: []
  start: null
  censor_time: null
  time_unit: null
  missing_outcome: check
  id: null
  features: []
  drop: []
  categorical: []
  reference: []
  strata: null
  treatment: null
  missing: []
  labels: []
  decimal: null
  date_order: null
  sheet: null
  encoding: null
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: beran
  _target_: survcli.models.kernels.beran.Beran
  scaling: sd
  sigma: []
  per_variable: false
  shrinkage: 4.0
loss:
  name: cox
  _target_: survcli.losses.cox.Cox
  ties: efron
optimizer:
  name: adam
  _target_: survcli.training.settings.Optimizer
  rule: adam
  lr: 0.01
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: null
trainer:
  max_epochs: 300
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  gpu_decoding: false
  cuda_graph: false
select:
  name: sigma
  _target_: survcli.protocol.study.OwnChoice
evaluation:
  times: []
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
  heatmaps: 0
  stage: null
tracking:
  enabled: false
  experiment: survcli
  upload_patient_rows: false
launcher:
  name: local
  _target_: survcli.runs.launcher.Launcher
