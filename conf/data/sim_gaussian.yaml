# 6,000 simulated patients whose log hazard is a bell in x0 and x1.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: gaussian/gaussian_survival_data.h5
sha256: 47e362c361de31dabf941fefec3b37cccf9fbaaebb1db5382063668e7c17738a
