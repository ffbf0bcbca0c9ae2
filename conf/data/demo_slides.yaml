# Generated slides, in which the share of crowded, large nuclei carries the risk. Times are in months.
defaults:
  - override /model@_global_.model: patch_cnn

_target_: survcli.data.slides.demo.DemoSlides
cases: 150 # how many to generate
seed: 0 # of the simulation
mpp: 0.5 # microns per pixel of a patch
patch_size: 256 # a patch's side, in pixels
shuffled: false # deal the outcomes out at random, so that there is nothing to learn
