seed: 0
data:
  name: table
  _target_: data/table
  path: cohort.csv
  time: time
  event: event
  interval: []
  current_status: false
  target: []
  event_value:
  - '1'
  competing:
  - '2'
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
  name: ensemble
  _target_: model/ensemble
  kinds:
  - name: linear
    views: clipped
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 0.0
    gate_penalty: null
    fades: false
    large: false
    inputs_: null
  - name: fading linear
    views: clipped
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 15.0
    layer_penalty: 0.0
    gate_penalty: null
    fades: true
    large: false
    inputs_: null
  - name: sparse linear
    views: ranked
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 8.0
    layer_penalty: 0.0
    gate_penalty: 5.0
    fades: false
    large: false
    inputs_: null
  - name: additive
    views: piecewise
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 0.0
    gate_penalty: 3.0
    fades: false
    large: false
    inputs_: null
  - name: one layer
    views: clipped
    layers:
    - 16
    activation: smooth_abs
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 5.0
    gate_penalty: 8.0
    fades: false
    large: false
    inputs_: null
  - name: one sparse layer
    views: clipped
    layers:
    - 16
    activation: smooth_abs
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 6.0
    gate_penalty: 20.0
    fades: false
    large: false
    inputs_: null
  - name: two layers
    views: ranked
    layers:
    - 16
    - 16
    activation: silu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 6.0
    gate_penalty: 8.0
    fades: false
    large: false
    inputs_: null
  - name: two ReLU layers
    views: ranked
    layers:
    - 16
    - 16
    activation: relu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 6.0
    gate_penalty: 8.0
    fades: false
    large: false
    inputs_: null
  - name: two ReLU layers on ramps
    views: piecewise
    layers:
    - 16
    - 16
    activation: relu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 12.0
    gate_penalty: 8.0
    fades: false
    large: false
    inputs_: null
  - name: ridge
    views: ranked
    layers: []
    activation: silu
    dropout: 0.0
    linear_penalty: 300.0
    layer_penalty: 0.0
    gate_penalty: null
    fades: false
    large: true
    inputs_: null
  - name: smooth
    views: ranked
    layers:
    - 16
    - 16
    activation: silu
    dropout: 0.0
    linear_penalty: 100.0
    layer_penalty: 4.0
    gate_penalty: 40.0
    fades: false
    large: true
    inputs_: null
  - name: ReLU on ramps
    views: piecewise
    layers:
    - 24
    - 16
    activation: relu
    dropout: 0.0
    linear_penalty: 30.0
    layer_penalty: 6.0
    gate_penalty: 10.0
    fades: false
    large: true
    inputs_: null
  folds: 2
  steps: 60
  temperature: 1.0
  many_rows: 20000
loss:
  name: time_varying
  _target_: loss/time_varying
  intervals: 10
  degree: 3
  ties: efron
optimizer:
  name: ensemble
  _target_: optimizer
  rule: adam
  lr: 0.03
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: null
  weight_decay: 0.0
  schedule: cosine
  warmup: 0
trainer:
  max_epochs: 300
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  cuda_graph: null
  gradient_clip_val: null
  gradient_clip_algorithm: norm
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
  - 2.0
  - 5.0
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
  by: null
  effects: true
  heatmaps: 8
  stage: null
  regression_details: true
  spline_cox: true
  refits: 4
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
