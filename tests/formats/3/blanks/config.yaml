seed: 0
data:
  name: table
  _target_: data/table
  path: cohort.csv
  time: time
  event: event
  target: []
  event_value: []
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
  train: 1000.0
  val: 0.0
  test: 550.0
model:
  name: linear
  _target_: model/linear
  penalty: null
loss:
  name: cox
  _target_: loss/cox
  ties: efron
optimizer:
  name: adam
  _target_: optimizer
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
  times: []
  resamples: 20
  risk_groups: 3
  importance: false
  seed: 0
  heatmaps: 8
  stage: null
tracking:
  enabled: false
  experiment: survcli
  upload_patient_rows: false
launcher:
  name: local
  _target_: launcher/local
