# A Kaplan-Meier curve for each patient, weighted by the kernel.
defaults:
  - /kernel_model@_here_

_target_: survcli.models.kernels.beran.Beran
