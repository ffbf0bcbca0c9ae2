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
  features:
  - age
  - sex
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
  path: cohort.csv
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: ensemble
  _target_: survcli.models.ensemble.Ensemble
  kinds:
  - name: sparse linear
    views: ranked
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 10.0
    layer_penalty: 0.0
    gate_penalty: 3.0
  - name: additive
    views: piecewise
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 0.0
    gate_penalty: 2.0
  - name: one layer
    views: ranked
    layers:
    - 16
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 10.0
    gate_penalty: 3.0
  - name: one ReLU layer
    views: clipped
    layers:
    - 32
    activation: relu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 10.0
    gate_penalty: null
  - name: two layers
    views: ranked
    layers:
    - 24
    - 24
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 8.0
    gate_penalty: 3.0
  - name: two layers with dropout
    views: clipped
    layers:
    - 32
    - 32
    activation: silu
    dropout: 0.1
    linear_penalty: 30.0
    layer_penalty: 3.0
    gate_penalty: 3.0
  folds: 2
  temperature: 10.0
loss:
  name: cox
  _target_: survcli.losses.cox.Cox
  ties: efron
optimizer:
  name: ensemble
  _target_: survcli.training.settings.Optimizer
  rule: adam
  lr: 0.02
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: 8192
trainer:
  max_epochs: 10
  batch_size: null
  accelerator: auto
  devices: 1
  cuda_graph: false
select:
  name: grid
  _target_: survcli.protocol.grid.Grid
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
  times: []
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
tracking:
  enabled: false
  experiment: survcli
  upload_patient_rows: false
