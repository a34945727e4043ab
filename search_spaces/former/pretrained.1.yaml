# `pretrained` as it was when some sweeps began. They go on with this.
sampler: tpe
settings:
  encoder: hf:facebook/dinov2-small
  shot: 1
  episodes: 1000
  whitening: {low: 0, high: 0.8}
methods:
  prototypes: {}
  ndpnet:
    lr: {low: 1e-4, high: 3e-3, log: true}
    k: [1, 3, 5]
    alpha: {low: 0.25, high: 2}
    beta: {low: 0.25, high: 2}
    learn_factors: [true, false]
  lrpabn:
    lr: {low: 1e-4, high: 3e-3, log: true}
    bilinear_dim: [64, 128, 256, 512, 1024]
    alignment_loss: [none, niv, cpt, cos]
