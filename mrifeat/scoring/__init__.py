"""Judging sets of reconstructions."""
