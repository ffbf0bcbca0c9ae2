# 6,000 simulated patients whose log hazard is linear in x0 and x1.
defaults:
  - /deepsurv_data@_here_
  - override /split@_global_.split: published

file: linear/linear_survival_data.h5
sha256: d360a7969ce3e18d3ce681b743198bc83e4f59bd24455727fc90f51c4894d574
