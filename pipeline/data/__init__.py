"""Sources, splits, packs, episodes and augmentation."""
