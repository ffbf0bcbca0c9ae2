# Every combination is fitted, for model=recurrent.
_target_: survcli.selection.candidates.Candidates
space:
  model.hidden: [8, 32]
  model.layer_penalty: [1, 3, 10]
