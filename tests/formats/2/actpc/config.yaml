seed: 0
data:
  name: visits
  _target_: survcli.data.visits.source.Visits
  path: visits.csv
  time: time
  event: event
  target: []
  event_value: []
  start: null
  censor_time: null
  time_unit: null
  missing_outcome: check
  id: id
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
  visit: day
  horizon: 365.0
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: actpc
  _target_: survcli.models.phenotypes.actpc.AcTpc
  clusters: 2
  hidden:
  - 4
  dropout: 0.2
  weight_decay: 0.0005
  restarts: 1
  patience: 10
  alpha: 1.0
  beta: 0.001
  gradient: exact
loss:
  name: cox
  _target_: survcli.losses.cox.Cox
  ties: efron
optimizer:
  name: visits
  _target_: survcli.training.settings.Optimizer
  rule: adam
  lr: 0.005
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: null
trainer:
  max_epochs: 30
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  gpu_decoding: false
  cuda_graph: false
select:
  name: clusters
  _target_: survcli.protocol.cluster_count.ClusterCount
  clusters:
  - 2
  - 3
  - 4
  - 5
  - 6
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
