"""Many small logistic regressions at once.

Cross-validation needs thousands of fits to a few dozen labels each, where a library call's overhead is the whole
cost. These minimise the same objective as scikit-learn's multinomial `LogisticRegression(class_weight="balanced")`.
"""

import numpy as np
from scipy.special import softmax

from mrifeat.scans.source import Array

_STEPS, _TOLERANCE = 400, 1e-4


def fit_logistic(features: Array, classes: Array, used: Array, strengths: Array) -> Array:
    """Fit one model for each row of `used` `(models, N)` and each C in `strengths` `(models,)`.

    Returns:
        `(models, D + 1, classes)`, with the intercepts last.
    """
    n_classes = int(classes.max()) + 1
    x = np.c_[features, np.ones(len(features))]
    one_hot = np.eye(n_classes)[classes]
    penalised = np.r_[np.ones(features.shape[1]), 0][:, None]  # the intercept is not

    # 1. Each model's sample weights: 0 if unused, else balanced over the classes, times its C.
    class_sizes = np.maximum(used @ one_hot, 1)
    balanced = used / class_sizes[:, classes] * used.sum(1, keepdims=True) / n_classes
    weight = (balanced * strengths[:, None])[:, :, None]

    # 2. Böhning's bound on the Hessian does not depend on the coefficients, so it is inverted once.
    inverse_bound = np.linalg.inv(x.T @ (weight * x) / 2 + np.diag(penalised[:, 0]))

    # 3. Newton steps with that bound. Nesterov's momentum makes up for its slack, and restarts on an uphill move.
    current = ahead = np.zeros((len(used), x.shape[1], n_classes))
    since_restart = np.zeros((len(used), 1, 1))
    for _ in range(_STEPS):
        residual = softmax(x @ ahead, axis=-1) - one_hot
        gradient = x.T @ (weight * residual) + penalised * ahead
        step = inverse_bound @ gradient
        previous, current = current, ahead - step
        if np.abs(step).max() < _TOLERANCE:
            break
        move = current - previous
        uphill = (gradient * move).sum((1, 2), keepdims=True) > 0
        since_restart = np.where(uphill, 0, since_restart + 1)
        ahead = current + since_restart / (since_restart + 3) * move
    return current
