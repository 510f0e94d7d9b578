"""Judging scans that have no reference image: unusual ones, copies, and the distance between two sets."""
