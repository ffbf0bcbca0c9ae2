# 13 normal variables and a known nonlinear hazard. Times are in years.
_target_: survcli.data.examples.Simulated
patients: 1550 # how many to simulate
seed: 0 # of the simulation
