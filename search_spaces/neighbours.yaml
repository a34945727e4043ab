# NDPNet's Table V: accuracy against the number of nearest neighbours.
sampler: grid
pruning: none
methods:
  ndpnet:
    k: [1, 3, 5]
