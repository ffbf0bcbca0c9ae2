seed: 0
data:
  name: slides
  _target_: survcli.data.slides.source.Slides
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
  strata: null
  treatment: null
  missing: []
  labels: []
  decimal: null
  date_order: null
  sheet: null
  encoding: null
  folder: slides
  slide: slide
  clinical: []
  unusable: refuse
  mpp: 2.0
  patch_size: 32
  min_tissue: 0.5
  max_patches: null
  slide_mpp: null
  workers: null
split:
  name: holdout
  _target_: survcli.data.splits.Holdout
  seed: 0
  train: 700.0
  val: 300.0
  test: 550.0
model:
  name: patch_cnn
  _target_: survcli.models.images.patch_cnn.PatchCnn
  patches: 4
  validation_patches: 64
  evaluation_patches: 1024
  patience: 25
  brightness: 0.1
  contrast: 0.2
  saturation: 0.25
  hue: 0.04
  channels: 4
  growth: 1.25
  stages: 2
  weight_decay: 1.0
loss:
  name: cox
  _target_: survcli.losses.cox.Cox
  ties: efron
optimizer:
  name: rmsprop
  _target_: survcli.training.settings.Optimizer
  rule: rmsprop
  lr: 0.002
  lr_decay: 0.03
  momentum: 0.9
  clip: null
  batch_size: 8
trainer:
  max_epochs: 2
  batch_size: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  checkpoint_seconds: 30.0
  precision: '32'
  gpu_decoding: false
  cuda_graph: false
select:
  name: cnn_sizes
  _target_: survcli.protocol.candidates.Candidates
  space:
    model.channels:
    - 8
    - 16
    - 32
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
