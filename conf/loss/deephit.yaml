# DeepHit: the probability of each cause and bin of time, fitted by its likelihood and a term that ranks pairs.
_target_: survcli.losses.deephit.DeepHit
bins: 10 # how many
alpha: 0.5 # the likelihood's share of the cost, as in pycox; at 1 there is no ranking term
sigma: 0.25 # a pair's term grows by a factor of e for each this much by which its probabilities are the wrong way round
