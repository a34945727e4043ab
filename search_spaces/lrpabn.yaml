# LRPABN: the bilinear dimension, and the alignment loss with its weight.
sampler: gp
settings:
  shot: 1
  episodes: 20000
  lr: {low: 1e-4, high: 3e-3, log: true}
methods:
  lrpabn:
    bilinear_dim: [16, 32, 64, 128, 256, 512, 1024, 2048]
    alignment_loss: [none, niv, cpt, cos]
    alignment_weight: {low: 0.1, high: 10, log: true}
