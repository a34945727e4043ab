# NDPNet's Tables II and III, under its protocol. For Cottons, set protocol=ndpnet-cottons.
sampler: grid
pruning: none
settings:
  protocol: ndpnet
  method: [matchingnet, protonet, gnn, covamnet, dn4, pabn+_cpt, lrpabn_cpt, atlnet, ndpnet]
