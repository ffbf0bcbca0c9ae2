# 2,232 patients with breast cancer: the Rotterdam bank to train on, the GBSG trial to test on.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: gbsg/gbsg_cancer_train_test.h5
sha256: bd455f4395322a8b23040c15cedbef00ad51a447d02c95f1f1d686a6b196484b
time_unit: months
treatment: x0
