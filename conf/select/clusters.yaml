# The number of phenotypes, for the models of visits.
_target_: survcli.selection.cluster_count.ClusterCount
clusters: [2, 3, 4, 5, 6] # the numbers to try
