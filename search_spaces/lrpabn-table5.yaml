# LRPABN's Table V, the ablation of its parts, under its first protocol.
sampler: grid
pruning: none
settings:
  protocol: lrpabn-1
  method: [pabn_cpt, pabn+_cpt, pabn_new, lrpabn_wo, lrpabn_only_cpt, lrpabn_cpt, dn4]
