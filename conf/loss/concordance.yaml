# A smooth lower bound on the concordance, within each of data.strata.
_target_: survcli.losses.concordance.ConcordanceBound
