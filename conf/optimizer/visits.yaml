# What the models of visits use unless told otherwise. A null batch is an eighth of the patients, from 16 to 256.
defaults: [adam]
lr: 0.005
