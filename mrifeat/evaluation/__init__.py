"""Instruments that say how good an encoder is."""
