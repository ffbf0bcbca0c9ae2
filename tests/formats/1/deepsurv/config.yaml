seed: 0
data:
  name: table
  _target_: survcli.data.table.source.Table
  time: time
  event: event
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
  treatment: sex
  missing: []
  labels: []
  decimal: null
  date_order: null
  sheet: null
  encoding: null
  path: cohort.csv
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: deepsurv
  _target_: survcli.models.deepsurv.DeepSurv
  restarts: 5
  folds: null
  depth: 2
  hidden: 3
  activation: relu
  batch_norm: null
  dropout: 0.2
  weight_decay: 3.0
loss:
  name: logistic_hazard
  _target_: survcli.losses.logistic_hazard.LogisticHazard
  bins: 3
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
  max_epochs: 10
  batch_size: null
  accelerator: auto
  devices: 1
  cuda_graph: false
select:
  name: search
  _target_: survcli.protocol.search.Search
  trials: 24
  folds: 3
  space:
    model.depth:
    - 1
    - 2
    - 3
    model.hidden:
    - 16
    - 32
    model.activation:
    - relu
    - selu
    model.dropout:
      low: 0.0
      high: 0.4
      log: false
    model.weight_decay:
      low: 1.0
      high: 100.0
      log: true
    optimizer.rule:
    - adam
    - sgd
    optimizer.lr:
      low: 0.005
      high: 0.1
      log: true
    optimizer.lr_decay:
      low: 0.0001
      high: 0.01
      log: true
    optimizer.clip:
    - 1
    - 5
evaluation:
  times: []
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
tracking:
  enabled: false
  experiment: survcli
  upload_patient_rows: false
