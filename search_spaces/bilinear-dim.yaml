# LRPABN's Figure 5: accuracy against the bilinear dimension.
sampler: grid
pruning: none
methods:
  lrpabn:
    bilinear_dim: [16, 32, 64, 128, 256, 512, 1024, 2048]
