# What `survcli benchmark` compares without a plan. A plan that has no cohorts, or no methods, takes these.
cohorts:
  WHAS500: [data=whas500]
  GBSG2: [data=gbsg2]
  ACTG 320: [data=aids]
  Veterans: [data=veterans]
  Simulated: [data=simulated]
methods:
  Penalised Cox: [model=linear, loss=cox]
  Forest: [model=forest]
  Boosting: [model=boosting]
  DeepSurv: [model=deepsurv, loss=cox]
  DeepHit: [model=deepsurv, loss=deephit]
  Logistic hazard: [model=deepsurv, loss=logistic_hazard]
  Ensemble: [model=ensemble]
repeats: 3
trials: 8
