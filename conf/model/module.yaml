# Any torch module, as in model._target_=mine.Net. Each argument of its constructor is a key too.
_target_: survcli.models.module.PlainModule
module: torch.nn.Linear # model._target_ sets this
restarts: 5 # the best on the validation set is kept
folds: null # or average one network per fold of the training and validation patients instead
