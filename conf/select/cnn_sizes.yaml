# Every combination is fitted, for model=patch_cnn.
_target_: survcli.protocol.candidates.Candidates
space:
  model.channels: [8, 16, 32]
