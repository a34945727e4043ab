# NDPNet: nearest neighbours and projection factors.
sampler: gp
settings:
  shot: 1
  episodes: 20000
  lr: {low: 1e-4, high: 3e-3, log: true}
methods:
  ndpnet:
    k: [1, 3, 5]
    alpha: {low: 0.25, high: 2}
    beta: {low: 0.25, high: 2}
    learn_factors: [true, false]
