# LRPABN's alignment ablation: each transform with each loss.
sampler: grid
pruning: none
methods:
  lrpabn:
    transform: [none, shared, pairwise]
    alignment_loss: [none, niv, cpt, cos]
