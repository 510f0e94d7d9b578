"""The named choices that settings and flags share. The CLI imports this, so it imports nothing heavy."""

from typing import Literal

MethodName = Literal["baseline", "finetune", "imix", "un-csg", "few-mix", "few-max"]
Backbone = Literal["resnet18", "resnet50", "resnet101"]
Stem = Literal["aligned", "random"]
Head = Literal["centred", "pooled", "grid", "mlp"]
Optimizer = Literal["adam", "sgd"]
