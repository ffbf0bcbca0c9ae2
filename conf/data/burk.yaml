# One of Burk et al.'s cohorts, with the columns time, status and fold. It is taken as published, with no audit.
_target_: survcli.data.examples.BurkCohort
path: ??? # its file
