# 6,000 simulated patients, for whom the treatment's effect is a bell in x0 and x1.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: treatment/sim_treatment_dataset.h5
sha256: d39e041b13c56969a5eccc9b8371084fde977a8ac7648a41b8fe14ca06393343
treatment: x10
