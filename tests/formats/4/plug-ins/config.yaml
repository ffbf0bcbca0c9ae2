seed: 0
data:
  name: table
  _target_: data/table
  path: cohort.csv
  time: time
  event: event
  target: []
  event_value: []
  competing: null
  entry: null
  weight: null
  censor_at: null
  start: null
  subtract_start: false
  censor_time: null
  time_unit: null
  missing_outcome: check
  id: null
  where: []
  join: []
  features: []
  drop: []
  categorical: []
  reference: []
  strata: null
  treatment: null
  missing: []
  labels: []
  recode: []
  scale: []
  trust: []
  decimal: null
  date_order: null
  sheet: null
  encoding: null
split:
  name: holdout
  _target_: split/holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: module
  _target_: model/module
  restarts: 1
  folds: null
  module: tests.edited.Net
  inputs: inputs
  outputs: outputs
loss:
  name: concordance
  _target_: tests.edited.Aft
optimizer:
  name: adam
  _target_: optimizer
  rule: adam
  lr: 0.01
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: null
  weight_decay: 0.0
  schedule: constant
  warmup: 0
trainer:
  max_epochs: 20
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  cuda_graph: null
  callbacks: []
  logger: []
  profiler: []
select:
  name: grid
  _target_: select/grid
  hidden:
  - 1
  - 2
  - 3
  - 4
  - 5
  - 6
  - 7
  - 8
  - 9
  - 10
  restarts: 10
  bias: true
evaluation:
  times:
  - 3.0
  - 6.0
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
  by: null
  effects: false
  heatmaps: 8
  stage: null
  regression_details: false
  spline_cox: false
  refits: 0
  anticipated_r2: null
  subgroups: []
  comparator: null
  site: null
  thresholds: []
  landmarks: []
report:
  labels: []
  units: []
  word: false
tracking:
  enabled: false
  experiment: survcli
  upload_patient_rows: false
launcher:
  name: local
  _target_: launcher/local
