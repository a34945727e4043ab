"""Running trials on Ray Tune: the cluster, its resources, the tuner and the workers."""
