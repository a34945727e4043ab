# What each cell of a comparison searches: one recipe for all methods, and each one's own keys.
pruning: strict
settings:
  images: 1600000
  train_way: [5, 10, 15, 20]
  train_queries: [1, 2, 15]
  optimiser: [adam, muon]
  decoupled_decay: {low: 0, high: 1}
  schedule: [halving, cosine]
  lr: {low: 5e-4, high: 1e-2, log: true}
  class_loss: {low: 0, high: 3}
  eval_view: [crop, resize]
methods:
  lrpabn:
    relation_loss: [squared_error, cross_entropy]
    bilinear_dim: [64, 128, 256, 512, 1024]
    alignment_loss: [none, niv, cpt, cos]
    alignment_update: [separate, joint]
  pabn:
    relation_loss: [squared_error, cross_entropy]
    alignment_loss: [none, niv, cpt, cos]
    alignment_update: [separate, joint]
  ndpnet:
    k: [1, 3, 5]
    alpha: {low: 0.5, high: 2}
    beta: {low: 0.5, high: 2}
  hybrid:
    bilinear_dim: [64, 128, 256, 512, 1024]
    alignment_loss: [none, niv, cpt, cos]
    k: [1, 3, 5]
    alpha: {low: 0.5, high: 2}
    beta: {low: 0.5, high: 2}
  dn4:
    k: [1, 3, 5]
    score: [mean, sum]
  protonet:
    score: [mean, sum]
start:  # every method's second trial. It names none of their own keys, which would favour some.
  encoder: conv4_fine
  train_way: 15
  train_queries: 1
  optimiser: muon
  decoupled_decay: 0.5
  schedule: cosine
  lr: 0.004
  class_loss: 1
