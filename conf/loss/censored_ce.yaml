# The probability of each bin of time; a censored patient is in its own bin or a later one.
_target_: survcli.losses.censored_ce.CensoredCe
bins: 4 # how many
