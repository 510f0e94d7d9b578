"""`ProjectAndProbe`, a scikit-learn classifier."""

from typing import Any, Self, get_args

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import Format
from mrifeat.probing.logistic import fit_logistic
from mrifeat.probing.projections import ProbeMethod, learn_directions
from mrifeat.scans.source import Array

FORMAT = Format("probe", 1)
_DIMENSIONS = (1, 4, 16, 64, 256)
_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
_FOLDS = 4


def _array(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy()


def _labelled(x: Any, y: Any) -> tuple[Array, Array, Array]:
    """Features, the distinct labels, and each sample's number among them."""
    x, y = check_X_y(_array(x), _array(y), dtype=np.float64)
    check_classification_targets(y)
    labels, classes = np.unique(y, return_inverse=True)
    require(len(labels) >= 2, f"got only the class {labels[0]}: a probe needs at least two")
    return x, labels, classes


def _folds(classes: Array, groups: Any, rng: np.random.RandomState) -> Array:
    """Which samples each fold trains on, `(folds, N)`: whole groups if every class has two, else stratified."""
    members_by_class = [np.flatnonzero(classes == number) for number in range(classes.max() + 1)]

    # A unit is what stays together: a group, or else a single sample.
    units = np.arange(len(classes))
    if groups is not None:
        group_numbers = np.unique(np.asarray(_array(groups)), return_inverse=True)[1]
        if all(len(set(group_numbers[members])) > 1 for members in members_by_class):
            units = group_numbers
    n_folds = min(_FOLDS, *(len(set(units[members])) for members in members_by_class))

    # Dealing each class's units out in turn puts every class into every fold.
    fold_of_unit: dict[int, int] = {}
    for members in members_by_class:
        for unit in rng.permutation(np.unique(units[members])):
            fold_of_unit.setdefault(unit, len(fold_of_unit) % n_folds)
    held_out_in = np.array([fold_of_unit[unit] for unit in units.tolist()])
    return np.asarray(held_out_in != np.arange(n_folds)[:, None])


def _standardise(projected: Array) -> tuple[Array, Array, float]:
    """Centre, and scale all directions alike to a mean squared length of 1, so that C means the same at any size."""
    mean = projected.mean(0)
    scale = float(np.sqrt(projected.var(0).sum())) or 1.0
    return (projected - mean) / scale, mean, scale


def _validation_losses(projected: Array, classes: Array, folds: Array, strengths: tuple[float, ...]) -> Array:
    """For each C, the class-balanced Brier score of held-out samples: smoother than accuracy on a few labels."""
    x = _standardise(projected)[0]
    models = fit_logistic(x, classes, np.tile(folds, (len(strengths), 1)), np.repeat(strengths, len(folds)))
    errors = softmax(x @ models[:, :-1] + models[:, -1:], axis=-1) - np.eye(classes.max() + 1)[classes]
    losses = np.square(errors).sum(2).reshape(len(strengths), *folds.shape)
    return np.asarray((losses * ~folds / np.bincount(classes)[classes]).sum((1, 2)))


class ProjectAndProbe(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Pro² (Chen et al. 2023): learn orthogonal predictive directions on a source, and probe them on a target.

    Args:
        n_components: how many directions. None picks it by cross-validation on the labels given to `fit`.
        C: the probe's inverse regularisation. None picks it in the same way.
        method: `"pro2"`, or one of its baselines: `"random"` orthogonal directions, a plain linear probe (`"dfr"`),
            `"teney"`'s unaligned classifiers, and `"no-orthogonality"`.
        random_state: decides the directions' start and the folds.

    Attributes:
        components_: the unit directions in use, `(n_components_, n_features_in_)`.
        coef_: with `intercept_`, the fitted classifier in the original feature space, a row for each class.
        encoder_: the fingerprint of the encoder that made the features, if it was recorded.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        C: float | None = None,
        method: ProbeMethod = "pro2",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components, self.C, self.method, self.random_state = n_components, C, method, random_state

    def __sklearn_clone__(self) -> Self:
        """A clone keeps the projection, which saw no target label, so that model selection works on `fit`."""
        clone: Self = super().__sklearn_clone__()
        if hasattr(self, "basis_"):
            clone._keep(self.basis_, self._projected_by)
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _keep(self, basis: Array, method: ProbeMethod) -> None:
        self.basis_, self.components_, self.n_features_in_ = basis, basis, basis.shape[1]
        self._projected_by = method
        self.__dict__.pop("coef_", None)

    def project(self, x: Any, y: Any) -> Self:
        """Learn the directions from the source.

        Args:
            x: features `(N, D)`: an array or a tensor.
            y: their labels `(N,)`.

        Returns:
            This estimator.
        """
        require(self.method in get_args(ProbeMethod), f"got method={self.method!r}: use one of {get_args(ProbeMethod)}")
        x, _, classes = _labelled(x, y)
        count = min(x.shape[1], _DIMENSIONS[-1]) if self.n_components is None else self.n_components
        require(1 <= count <= x.shape[1], f"got n_components={count}: it must be from 1 to the width, {x.shape[1]}")
        seed = check_random_state(self.random_state).randint(2**31)
        self._keep(learn_directions(x, classes, count, self.method, seed), self.method)
        return self

    def dimensions(self) -> list[int]:
        """The numbers of directions that `fit` chooses from.

        Returns:
            Those numbers, rising.
        """
        most = len(self.basis_)
        if self.method == "dfr":
            return [most]
        require((self.n_components or 1) <= most, f"only {most} directions were learnt: call project again")
        return [self.n_components] if self.n_components else [*(size for size in _DIMENSIONS if size < most), most]

    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        """Train the probe on a few target labels.

        Args:
            x: features `(N, D)`: an array or a tensor.
            y: their labels `(N,)`.
            groups: each sample's subject, so that a subject's samples share a fold.

        Returns:
            This estimator.
        """
        if getattr(self, "_projected_by", None) != self.method:
            raise NotFittedError("call project(x_source, y_source) before fit")
        require(self.C is None or self.C > 0, f"got C={self.C}: it must be above 0")
        x, labels, classes = _labelled(x, y)
        projected = self._features(x) @ self.basis_.T
        dimensions, strengths = self.dimensions(), _STRENGTHS if self.C is None else (self.C,)
        folds = _folds(classes, groups, check_random_state(self.random_state))
        if len(folds) > 1 and len(dimensions) * len(strengths) > 1:
            losses = np.array(
                [_validation_losses(projected[:, :size], classes, folds, strengths) for size in dimensions]
            )
            row, column = divmod(int(losses.argmin()), len(strengths))
            self.n_components_, self.C_ = dimensions[row], strengths[column]
        else:  # with one label of some class there is nothing to hold out
            enough = [size for size in dimensions if size >= len(labels) - 1]
            self.n_components_, self.C_ = (enough or dimensions[-1:])[0], self.C or 1.0
        self.components_ = self.basis_[: self.n_components_]
        standard, mean, scale = _standardise(projected[:, : self.n_components_])
        (model,) = fit_logistic(standard, classes, np.ones((1, len(x))), np.array([self.C_]))
        self.classes_ = labels
        self.coef_, self.intercept_ = model[:-1].T @ self.components_ / scale, model[-1] - mean @ model[:-1] / scale
        return self

    def _features(self, x: Any) -> Array:
        x = check_array(_array(x), dtype=np.float64)
        require(x.shape[1] == self.n_features_in_, f"got {x.shape[1]} features, but project saw {self.n_features_in_}")
        return np.asarray(x)

    def transform(self, x: Any) -> Array:
        """The features along the directions in use.

        Args:
            x: features `(N, D)`: an array or a tensor.

        Returns:
            `(N, n_components_)`.
        """
        if not hasattr(self, "basis_"):
            raise NotFittedError("call project(x_source, y_source) before transform")
        return self._features(x) @ self.components_.T

    def predict_proba(self, x: Any) -> Array:
        """Each class's probability, taking the classes to be equally likely.

        Args:
            x: features `(N, D)`: an array or a tensor.

        Returns:
            `(N, classes)`, in the order of `classes_`.
        """
        check_is_fitted(self)
        return np.asarray(softmax(self._features(x) @ self.coef_.T + self.intercept_, axis=-1))

    def predict(self, x: Any) -> Array:
        """The likeliest label of each sample.

        Args:
            x: features `(N, D)`: an array or a tensor.

        Returns:
            `(N,)`.
        """
        best = self.predict_proba(x).argmax(1)
        return np.asarray(self.classes_[best])

    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy.

        Args:
            x: features `(N, D)`: an array or a tensor.
            y: their labels `(N,)`.
            sample_weight: `(N,)`. By default equal.

        Returns:
            The share of right labels.
        """
        return float(super().score(x, _array(y), _array(sample_weight)))

    def save(self, path: PathLike) -> None:
        """Write the fitted probe as safetensors, atomically.

        Args:
            path: the file to write.
        """
        check_is_fitted(self)
        settings = {name: np.asarray(value).item() for name, value in self.get_params().items()}
        if not isinstance(settings["random_state"], int):
            settings["random_state"] = None
        fitted = {
            "n_components_": int(self.n_components_),
            "C_": float(self.C_),
            "encoder_": getattr(self, "encoder_", None),
        }
        tensors = {name: torch.from_numpy(getattr(self, name).copy()) for name in ("basis_", "coef_", "intercept_")}
        FORMAT.save(path, tensors, {"settings": settings, "fitted": fitted, "classes": self.classes_.tolist()})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a probe that `save` wrote.

        Args:
            path: the file.

        Returns:
            The fitted probe.
        """
        tensors, description = FORMAT.load(path)
        probe = cls(**description["settings"])
        probe._keep(tensors["basis_"].numpy(), probe.method)
        probe.__dict__.update(description["fitted"], **{name: tensor.numpy() for name, tensor in tensors.items()})
        probe.classes_, probe.components_ = np.array(description["classes"]), probe.basis_[: probe.n_components_]
        return probe
