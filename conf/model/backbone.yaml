# A pretrained encoder under the networks of bag.yaml, whose keys it has.
defaults: [bag]

_target_: survcli.models.images.backbone.Backbone
encoder: resnet18.a1_in1k # a preset such as uni_v2, a name from timm, OWNER/NAME, torchvision/NAME, or a folder
weights: pretrained # or random, or a file or a folder
mean: [] # of red, green and blue, for an architecture's name with a file of weights; empty takes the encoder's own
std: [] # likewise
side: null # of the encoder's input, in pixels; null takes its own
frozen: true # embed each patch once; false trains one network, encoder and all, and stops it on the validation set

tuning_lr: 0.00002 # the encoder's step; this key and the rest are for frozen: false only
tuning_batch: 8 # cases in a step
brightness: 0.1 # each factor is drawn within 1 ± this, for each patch
contrast: 0.2 # likewise
saturation: 0.25 # likewise
hue: 0.04 # the share of the colour circle
