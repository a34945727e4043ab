# A pretrained encoder, frozen and fine-tuned, under three heads. Pack at --size 224.
# `--set encoder=...` takes another. Trial 0 is plain cosine prototypes, the score to beat.
sampler: gp
settings:
  encoder: hf:facebook/dinov2-small
  way: all
  shot: 1
  val_episodes: 100
  eval_view: resize
  episodes: 1000
  tune_blocks: [0, 2, 4]
  tune_epochs: [4, 8]
  tune_lr: [2e-4, 6e-4]
  whitening: {low: 0, high: 0.95}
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
start:  # the cheapest first
  - {method: prototypes, whitening: 0.8}
  - {method: prototypes, whitening: 0.5, tune_blocks: 2, tune_epochs: 4}
  - {method: prototypes, whitening: 0.5, tune_blocks: 4, tune_epochs: 8}
