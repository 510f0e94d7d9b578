"""Whether a patch's nearest patches from other subjects are like it, and stay the same when it is damaged."""

import numpy as np
import torch
from torch import Tensor

from mrifeat.adaptation.artefacts import Artefact, noisy, undersampled
from mrifeat.probing.logistic import fit_logistic
from mrifeat.scans.source import Array

ARTEFACTS: dict[str, Artefact] = {"undersampled": undersampled, "noisy": noisy}
_FOLDS, _STRENGTH = 5, 10.0


def pixel_features(patches: Tensor) -> Tensor:
    """Unit vectors whose dot product is the correlation of two patches' magnitudes."""
    magnitudes = patches.abs().flatten(1)
    return torch.nn.functional.normalize(magnitudes / magnitudes.mean(1, keepdim=True).clamp(min=1e-30) - 1)


def probe_hits(features: Array, classes: Array, subjects: Array) -> Array:
    """The paper's linear probe: whether each sample gets its class from a logistic regression on other subjects."""
    centred = features - features.mean(0)
    standard = centred / (np.sqrt(centred.var(0).sum()) or 1)
    fold = np.unique(subjects, return_inverse=True)[1] % _FOLDS
    used = fold != np.unique(fold)[:, None]
    models = fit_logistic(standard, classes, used, np.full(len(used), _STRENGTH))
    scores = (standard @ models[:, :-1] + models[:, -1:])[fold, np.arange(len(fold))]
    return np.asarray(scores.argmax(1) == classes)
