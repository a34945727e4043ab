# One model that combines LRPABN's and NDPNet's settings.
sampler: gp
settings:
  shot: 1
  episodes: 20000
  lr: {low: 1e-4, high: 3e-3, log: true}
methods:
  hybrid:
    bilinear_dim: [16, 32, 64, 128, 256, 512, 1024, 2048]
    alignment_loss: [none, niv, cpt, cos]
    k: [1, 3, 5]
    alpha: {low: 0.25, high: 2}
    beta: {low: 0.25, high: 2}
    learn_factors: [true, false]
