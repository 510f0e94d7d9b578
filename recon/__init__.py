"""Reconstruction pipeline."""
