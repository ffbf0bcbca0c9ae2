# Any estimator of scikit-survival, as in model._target_=sksurv.svm.FastSurvivalSVM. Each of its parameters is a key too.
defaults:
  - override /select@_global_.select: tune

_target_: survcli.models.scikit_survival.ScikitSurvival
estimator: sksurv.linear_model.CoxPHSurvivalAnalysis # model._target_ sets this
