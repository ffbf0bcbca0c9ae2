# 1,904 patients with breast cancer: four genes and five clinical variables.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: metabric/metabric_IHC4_clinical_train_test.h5
sha256: e959131973c906c7e8b1e662c81160914768156a6da145a9bfed9b9ee8bf3e72
time_unit: months
