# Generated slides, in which the share of crowded, large nuclei carries the risk. Times are in months.
defaults:
  - override /model@_global_.model: patch_cnn

_target_: survcli.data.slides.demo.DemoSlides
cases: 150
seed: 0
mpp: 0.5
patch_size: 256
shuffled: false # deal the outcomes out at random, so that there is nothing to learn
