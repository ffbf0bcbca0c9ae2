# SOM-VAE with the predictor in place of its decoder.
defaults: [som_vae]
aim: predict
