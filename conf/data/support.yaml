# 8,873 seriously ill adults in hospital.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: support/support_train_test.h5
sha256: e398f49930e4efc4ecd675a72ac547f0d1ae25ccf13f6a1024cded12ea88a83e
time_unit: days
