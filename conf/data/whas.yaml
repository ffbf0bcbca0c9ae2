# 1,638 rows of heart-attack patients. Most of its test rows repeat training rows.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: whas/whas_train_test.h5
sha256: 2ed86f073fdbe34be10f7e485eeaf67b61004521390c46b9a18aa9b82d5e8f9c
time_unit: days
