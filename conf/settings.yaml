# The keys that belong to no group.

seed: 0 # initial weights and batches; the split has its own

trainer:
  max_epochs: 300 # iterations; every network runs them all, and keeps its best
  batch_size: null # null leaves it to the optimizer
  accelerator: auto # auto, cpu or gpu
  devices: 1 # on each node; only the slide models use several
  num_nodes: 1 # the machines that they are on
  checkpoint_seconds: 30 # a checkpoint is written at the first end of an epoch after this long
  precision: 32 # or bf16, for networks on patches and for frozen encoders
  cuda_graph: null # on a GPU, replay each step on a table as a CUDA graph; null does so for built-in networks and losses
  gradient_clip_val: null # the largest norm, or value, of each network's gradient
  gradient_clip_algorithm: norm # or value
  callbacks: [] # Lightning's, as in [{_target_: EarlyStopping, monitor: val_loss}]
  logger: [] # such as CSVLogger or TensorBoardLogger
  profiler: null # simple, advanced or pytorch

evaluation:
  times: [] # horizons for survival, AUC and Brier; empty chooses up to five inside the follow-up
  landmarks: [] # for model=recurrent, from which `times` are counted; empty takes the visits' quartiles, rounded up
  resamples: null # null is 1,000, and fewer above 10,000 rows
  risk_groups: 3 # how many groups the predicted risk is cut into
  subgroups: [] # columns to report performance by, such as [sex]; a measurement is cut into thirds
  comparator: null # the column of an existing score to compare with; it is a covariate only if data.features lists it
  site: null # the column of sites, to see how well site alone predicts; null takes the split's groups, or TCGA's ids
  by: null # a covariate by which to give Table 1 and Kaplan-Meier curves
  thresholds: [] # risks above which to treat, for net benefit, such as [0.2,0.4]; empty spans the predicted risks
  refits: null # to halves of the patients, for intervals and instability (null is 12); of a regression, to bootstrap resamples, for optimism (null is 200 without a test set); 0 makes none
  anticipated_r2: null # Nagelkerke's, for Riley's sample size; null is 0.15
  importance: true # each covariate's permutation importance
  regression_details: true # of model=linear: the Cox table, joint tests, the equation, and their plots
  effects: true # each covariate's effect curve, and the strongest interactions
  spline_cox: true # compare a network on a table with a spline Cox model of the same patients
  heatmaps: 8 # cases to draw, half of the highest risk and half of the lowest
  stage: null # the clinical column to show risk groups by; null takes one with "stage" in its name
  seed: 0 # of the bootstrap and the shuffles

report:
  labels: [] # what tables and figures call a column, as in [age=Age,nodes=Positive nodes]
  units: [] # as in [age=years]; data.time_unit gives that of the time
  word: true # write the tables to tables.docx too

tracking:
  enabled: true # mirror the run to MLflow
  experiment: survcli # its name there
  upload_patient_rows: false # also send predictions and ids to an MLflow server
