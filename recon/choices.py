"""The named choices that settings and flags share. The CLI imports this, so it imports nothing heavy."""

from typing import Literal

Model = Literal["modl", "varnet"]
MaskKind = Literal["random", "equispaced"]
Precision = Literal["auto", "float32"]
Mode = Literal["dense", "patch"]
