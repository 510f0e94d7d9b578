"""`ProjectAndProbe`, a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self, get_args

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import Format
from mrifeat.probing.logistic import fit_logistic
from mrifeat.probing.projections import ProbeMethod, learn_directions
from mrifeat.probing.region import Region
from mrifeat.scans.source import Array

FORMAT = Format("probe", 2)  # version 1 shrinks nothing, and has no feature names and no region
_DIMENSIONS = (1, 4, 16, 64, 256)
_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
_FOLDS = 4
SHRINK = 0.3


def _array(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy()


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


class ProjectAndProbe(ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Pro² (Chen et al. 2023): learn orthogonal predictive directions on a source, and probe them on a target.

    The default `shrink` is not in the paper: report it as "Pro² + shrink", or pass `shrink=0`.

    Args:
        n_components: how many directions. None picks it by cross-validation on the labels given to `fit`.
        C: the probe's inverse regularisation. None picks it in the same way.
        method: `"pro2"`, or one of its baselines: `"random"` orthogonal directions, a plain linear probe (`"dfr"`),
            `"teney"`'s unaligned classifiers, and `"no-orthogonality"`.
        shrink: where `n_components` is picked, the later directions keep this weight. 0 is the paper's cut-off.
        random_state: decides the directions' start and the folds.

    Attributes:
        components_: the leading unit directions, `(n_components_, n_features_in_)`.
        coef_: with `intercept_`, the fitted classifier in the original feature space, a row for each class.
        encoder_: the fingerprint of the encoder that made the features, if it was recorded.
        region_: where the scans that it was fitted on lie, if that was recorded.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        C: float | None = None,
        method: ProbeMethod = "pro2",
        shrink: float = SHRINK,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components, self.C, self.method = n_components, C, method
        self.shrink, self.random_state = shrink, random_state

    def __sklearn_clone__(self) -> Self:
        """A clone keeps the source, which has no target label, so that model selection works on `fit`."""
        clone: Self = super().__sklearn_clone__()
        if hasattr(self, "_source"):
            kept = ("_source", "_bases", "n_features_in_", "feature_names_in_")
            clone.__dict__.update({name: value for name, value in vars(self).items() if name in kept})
            clone.basis_ = clone.components_ = self.basis_
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _labelled(self, x: Any, y: Any, *, reset: bool) -> tuple[Array, Array, Array]:
        """Features, the distinct labels, and each sample's number among them."""
        x, y = validate_data(self, _array(x), _array(y), dtype=np.float64, reset=reset)
        check_classification_targets(y)
        labels, classes = np.unique(y, return_inverse=True)
        require(len(labels) >= 2, f"got only one class, {labels[0]}: a probe needs at least two")
        return x, labels, classes

    def _learn(self, x: Array, classes: Array) -> Array:
        require(self.method in get_args(ProbeMethod), f"got method={self.method!r}: use one of {get_args(ProbeMethod)}")
        width = x.shape[1]
        count = min(width, _DIMENSIONS[-1]) if self.n_components is None else self.n_components
        require(1 <= count <= width, f"got n_components={count}: it must be from 1 to the width, n_features = {width}")
        return learn_directions(x, classes, count, self.method, check_random_state(self.random_state).randint(2**31))

    def _of_source(self) -> Array:
        """The source's directions for the present settings. Clones share those that any of them has learnt."""
        key = self.method, self.random_state if self._source and isinstance(self.random_state, Integral) else None
        basis = self._bases.get(key)
        needed = self.n_components or min(self.n_features_in_, _DIMENSIONS[-1])
        if basis is None or len(basis) < (needed if self._source else self.n_components or 1):
            require(self._source, "a stored probe has no source to learn other directions from: call project again")
            basis = self._bases[key] = self._learn(*self._source)
        return basis

    def project(self, x: Any, y: Any) -> Self:
        """Learn the directions from the source.

        Args:
            x: features `(N, D)`: an array, a tensor or a data frame.
            y: their labels `(N,)`.

        Returns:
            This estimator.
        """
        x, _, classes = self._labelled(x, y, reset=True)
        self._source: tuple[Array, ...] = (x.copy(), classes)
        self._bases: dict[object, Array] = {}
        self.basis_ = self.components_ = self._of_source()
        self.__dict__.pop("coef_", None)
        return self

    def dimensions(self) -> list[int]:
        """The numbers of directions that `fit` chooses from.

        Returns:
            Those numbers, rising.
        """
        most = len(self.basis_)
        if self.method == "dfr":
            return [most]
        return [self.n_components] if self.n_components else [*(size for size in _DIMENSIONS if size < most), most]

    def _weighted(self, size: int) -> Array:
        """The first `size` directions and, unless their number was given, the others shrunk."""
        if self.n_components or not self.shrink:
            return self.basis_[:size]
        return np.vstack([self.basis_[:size], self.shrink * self.basis_[size:]])

    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        """Train the probe on a few target labels. With no `project` before, those are the source too.

        Args:
            x: features `(N, D)`: an array, a tensor or a data frame.
            y: their labels `(N,)`.
            groups: each sample's subject, so that a subject's samples share a fold.

        Returns:
            This estimator.
        """
        require(self.C is None or self.C > 0, f"got C={self.C}: it must be above 0")
        require(0 <= self.shrink <= 1, f"got shrink={self.shrink}: it must be from 0 to 1")
        has_source = hasattr(self, "_source")
        x, labels, classes = self._labelled(x, y, reset=not has_source)
        self.basis_ = self._of_source() if has_source else self._learn(x, classes)
        dimensions, strengths = self.dimensions(), _STRENGTHS if self.C is None else (self.C,)
        folds = _folds(classes, groups, check_random_state(self.random_state))
        if len(folds) > 1 and len(dimensions) * len(strengths) > 1:
            losses = [_validation_losses(x @ self._weighted(size).T, classes, folds, strengths) for size in dimensions]
            row, column = divmod(int(np.argmin(losses)), len(strengths))
            self.n_components_, self.C_ = dimensions[row], strengths[column]
        else:  # with one label of some class there is nothing to hold out
            enough = [size for size in dimensions if size >= len(labels) - 1]
            self.n_components_, self.C_ = (enough or dimensions[-1:])[0], self.C or 1.0
        self.components_, directions = self.basis_[: self.n_components_], self._weighted(self.n_components_)
        standard, mean, scale = _standardise(x @ directions.T)
        (model,) = fit_logistic(standard, classes, np.ones((1, len(x))), np.array([self.C_]))
        self.classes_ = labels
        self.coef_, self.intercept_ = model[:-1].T @ directions / scale, model[-1] - mean @ model[:-1] / scale
        return self

    def _features(self, x: Any) -> Array:
        return np.asarray(validate_data(self, _array(x), dtype=np.float64, reset=False))

    def transform(self, x: Any) -> Array:
        """The features along the leading directions.

        Args:
            x: features `(N, D)`: an array, a tensor or a data frame.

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
        description = {"settings": settings, "fitted": fitted, "classes": self.classes_.tolist()}
        description["features"] = list(getattr(self, "feature_names_in_", ()))
        if region := getattr(self, "region_", None):
            tensors["prototypes"], description["radius"] = torch.from_numpy(region.prototypes), region.radius
        FORMAT.save(path, tensors, description)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a probe that `save` wrote.

        Args:
            path: the file.

        Returns:
            The fitted probe.
        """
        tensors, description = FORMAT.load(path)
        probe = cls(**{"shrink": 0.0} | description["settings"])
        if "radius" in description:
            probe.region_ = Region(tensors.pop("prototypes").numpy(), description["radius"])
        if description.get("features"):
            probe.feature_names_in_ = np.array(description["features"], object)
        probe.__dict__.update(description["fitted"], **{name: tensor.numpy() for name, tensor in tensors.items()})
        probe._source, probe._bases = (), {(probe.method, None): probe.basis_}
        probe.n_features_in_ = probe.basis_.shape[1]
        probe.classes_, probe.components_ = np.array(description["classes"]), probe.basis_[: probe.n_components_]
        return probe
