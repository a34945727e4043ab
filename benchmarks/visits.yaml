# A small search with one fine-tuning, for `benchmarks.visits`.
sampler: grid
pruning: none
settings:
  encoder: hf:facebook/dinov2-small
  way: all
  val_episodes: 100
  eval_view: resize
  augment: none
  tune_blocks: [0, 2]
  whitening: [0, 0.5, 0.8, 0.95]
methods:
  prototypes: {}
