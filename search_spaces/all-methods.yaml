# Every method with its defaults, on the same episodes and an equal number of them.
sampler: grid
pruning: none
settings:
  method: [lrpabn, pabn, ndpnet, hybrid, matchingnet, protonet, relationnet, gnn, covamnet, dn4,
           pcm, atlnet, frn, bifrn, prototypes]
