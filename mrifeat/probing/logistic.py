"""Many small logistic regressions at once.

Cross-validation needs thousands of fits to a few dozen labels each, where a library call's overhead is the whole
cost. These minimise the same objective as scikit-learn's multinomial `LogisticRegression(class_weight="balanced")`.
"""

import numpy as np

from mrifeat.scans.source import Array

_STEPS, _TOLERANCE = 400, 1e-4


def softmax(logits: Array) -> Array:
    """Probabilities along the last axis."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def fit_logistic(features: Array, classes: Array, used: Array, strengths: Array) -> Array:
    """Fit one model for each row of `used` `(models, N)` and each C in `strengths` `(models,)`.

    Returns:
        `(models, D + 1, classes)`, with the intercepts last.
    """
    n_classes = int(classes.max()) + 1
    x, truth = np.c_[features, np.ones(len(features))], np.eye(n_classes)[classes]
    weight = used / np.maximum(used @ truth, 1)[:, classes] * used.sum(1, keepdims=True) / n_classes
    weight = (weight * strengths[:, None])[:, :, None]
    penalised = np.r_[np.ones(features.shape[1]), 0][:, None]
    # Böhning's bound on the Hessian is fixed, so it is inverted once, and momentum makes up for its slack.
    inverse = np.linalg.inv(x.T @ (weight * x) / 2 + np.diag(penalised[:, 0]))
    current = ahead = np.zeros((len(used), x.shape[1], n_classes))
    age = np.zeros((len(used), 1, 1))
    for _ in range(_STEPS):
        gradient = x.T @ (weight * (softmax(x @ ahead) - truth)) + penalised * ahead
        step = inverse @ gradient
        previous, current = current, ahead - step
        if np.abs(step).max() < _TOLERANCE:
            break
        age = np.where((gradient * (current - previous)).sum((1, 2), keepdims=True) > 0, 0, age + 1)
        ahead = current + age / (age + 3) * (current - previous)
    return current
