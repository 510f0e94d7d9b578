"""Project and Probe: a classifier from a few labels."""
