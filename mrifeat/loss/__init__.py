"""The perceptual loss."""
