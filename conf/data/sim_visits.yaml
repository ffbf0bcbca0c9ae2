# Four phenotypes that show only in the first three visits. Times are in years, and the horizon is 3.
defaults:
  - override /model@_global_.model: actpc

_target_: survcli.data.visits.simulated.SimulatedVisits
patients: 5000 # how many to simulate
seed: 0 # of the simulation
