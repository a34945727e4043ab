"""Finding wrong labels and near-copies in a data set."""
