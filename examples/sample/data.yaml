# Drawn by examples/make_sample.py.
train: images/train
val: images/val
names: [balloon, boat, kite, bird, cable]
