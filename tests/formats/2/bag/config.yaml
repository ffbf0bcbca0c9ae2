seed: 0
data:
  name: embeddings
  _target_: survcli.data.slides.source.Embeddings
  path: cases.csv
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
  strata: study
  treatment: null
  missing: []
  labels: []
  decimal: null
  date_order: null
  sheet: null
  encoding: null
  folder: embeddings
  slide: slide
  clinical: []
  unusable: refuse
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: bag
  _target_: survcli.models.images.bag.Bag
  patches: 16
  validation_patches: 64
  evaluation_patches: 1024
  patience: 8
  hidden: 4
  pooling: mean
  weight_decay: 10.0
  by_stratum: true
  restarts: 2
  folds: 2
loss:
  name: cox
  _target_: survcli.losses.cox.Cox
  ties: efron
optimizer:
  name: bag
  _target_: survcli.training.settings.Optimizer
  rule: adam
  lr: 0.02
  lr_decay: 0.0
  momentum: 0.9
  clip: null
  batch_size: 128
trainer:
  max_epochs: 10
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  gpu_decoding: false
  cuda_graph: false
select:
  name: bag_heads
  _target_: survcli.protocol.candidates.Candidates
  space:
    model.hidden:
    - 0
    - 128
    model.pooling:
    - mean
    - attention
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
