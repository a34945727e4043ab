# LRPABN's Table IV, under its second protocol.
sampler: grid
pruning: none
settings:
  protocol: lrpabn-2
  method: [relationnet, covamnet, dn4, pabn+_niv, pabn+_cpt, pabn+_cos, lrpabn_niv, lrpabn_cpt]
