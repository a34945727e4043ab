# NDPNet's Table IV: another encoder, no projection, cosines, and a Gaussian kernel.
sampler: grid
pruning: none
settings:
  method: [ndpnet, conv64f_ndpsm, fraenet, ndpnet_cos, gk_fraenet]
