# LRPABN's Table III, under its first protocol.
sampler: grid
pruning: none
settings:
  protocol: lrpabn-1
  method: [pcm, relationnet, pabn_wo, pabn_niv, pabn_cpt, pabn+_niv, pabn+_cpt, pabn+_cos,
           lrpabn_niv, lrpabn_cpt]
