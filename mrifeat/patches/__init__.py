"""From slices to 90×90 patches of tissue."""
