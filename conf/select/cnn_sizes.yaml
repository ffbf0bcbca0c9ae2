# Every combination is fitted, for model=patch_cnn.
_target_: survcli.selection.candidates.Candidates
space:
  model.channels: [8, 16, 32]
