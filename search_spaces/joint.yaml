# LRPABN, NDPNet and BiFRN: the training recipe and the encoder, which move accuracy most, and the
# papers' own axes: bilinear dimension, alignment loss, nearest neighbours and projection factors.
sampler: gp
settings:
  shot: 1
  images: 1600000
  train_way: [5, 10, 15, 20]
  train_queries: [1, 2, 15]
  optimiser: [adam, muon]
  decoupled_decay: [0, 0.1, 0.25, 0.5, 1, 2, 4, 8]  # a shorter run wants more
  schedule: [halving, cosine]
  lr: {low: 5e-4, high: 2e-2, log: true}
  class_loss: {low: 0, high: 3}
  augment: [flip, none, affine, medium]
  eval_view: [crop, resize]
methods:
  lrpabn:
    encoder: [conv64, conv4_fine]
    relation_loss: [squared_error, cross_entropy]
    bilinear_dim: [64, 128, 256, 512, 1024]
    alignment_loss: [none, niv, cpt, cos]
    alignment_update: [separate, joint]
  ndpnet:
    encoder: [frae, conv64, conv4_fine]
    k: [1, 3, 5]
    alpha: {low: 0.5, high: 2}
    beta: {low: 0.5, high: 2}
  bifrn:
    encoder: [conv4, conv4_fine]
start:  # found on birds
  - method: ndpnet
    encoder: conv4_fine
    train_way: 15
    train_queries: 1
    optimiser: muon
    decoupled_decay: 0.5
    schedule: cosine
    lr: 0.004
    class_loss: 1
  - method: lrpabn
    encoder: conv4_fine
    train_way: 15
    train_queries: 1
    optimiser: muon
    decoupled_decay: 0.5
    schedule: cosine
    lr: 0.004
    class_loss: 1
    relation_loss: cross_entropy
    bilinear_dim: 256
    alignment_update: joint
  - &bifrn  # for small images and short runs
    method: bifrn
    encoder: conv4_fine
    train_way: 15
    train_queries: 2
    optimiser: muon
    decoupled_decay: 0.1
    schedule: cosine
    lr: 0.005
    class_loss: 1
  - {<<: *bifrn, encoder: conv4, augment: medium}  # for long runs at 84 px
