"""Nearest neighbours of patches."""
