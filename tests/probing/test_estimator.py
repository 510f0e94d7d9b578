import numpy as np
import pandas
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from mrifeat import ProjectAndProbe
from mrifeat.probing.logistic import fit_logistic
from mrifeat.probing.study import Labelled, run_study, split_by_subject


def blobs(count, seed=0, classes=2, width=64, shares=None):
    rng = np.random.default_rng(seed)
    y = (
        np.r_[np.arange(classes), rng.choice(classes, count - classes, p=shares)]
        if shares
        else np.arange(count) % classes
    )
    return rng.standard_normal((count, width)) + 3 * np.eye(width)[y], y


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from([0.1, 1.0, 100.0]))
def test_the_batched_solver_is_scikit_learns(seed, classes, strength):
    x, y = blobs(41, seed, classes, width=5)
    used = np.stack([np.ones(41), np.arange(41) > 6])
    for model, rows in zip(fit_logistic(x / 3, y, used, np.full(2, strength)), used.astype(bool), strict=True):
        # With two classes scikit-learn fits their difference, whose penalty is half as much.
        reference = LogisticRegression(
            alpha=(0.5 if classes == 2 else 1) / strength, class_weight="balanced", tol=1e-9, max_iter=999
        )
        expected = reference.fit(x[rows] / 3, y[rows]).predict_proba(x / 3)
        np.testing.assert_allclose(softmax(x / 3 @ model[:-1] + model[-1], axis=1), expected, atol=5e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_directions_are_orthonormal_predictive_and_nested(classes):
    source = blobs(900, classes=classes)
    probe = ProjectAndProbe(n_components=4, random_state=0).project(*source).fit(*blobs(4 * classes, 1, classes))
    np.testing.assert_allclose(probe.components_ @ probe.components_.T, np.eye(4), atol=1e-9)
    assert probe.score(*blobs(600, 2, classes)) > 0.88
    wider = ProjectAndProbe(random_state=0).project(*source)
    assert np.abs((wider.components_[0] * probe.components_[0]).sum()) > 0.999


def test_tensors_strings_scale_and_unbalanced_classes():
    names = np.array(["clean", "artefact"])
    (x, y), (few, labels), (test, truth) = (
        blobs(900, shares=[0.95, 0.05]),
        blobs(60, 1, shares=[0.9, 0.1]),
        blobs(400, 2),
    )
    with torch.no_grad():
        probe = ProjectAndProbe(random_state=0).project(torch.from_numpy(1e-6 * x).requires_grad_(), names[y])
    probe.fit(1e-6 * few, list(names[labels]))
    assert (probe.predict(1e-6 * test) == names[truth])[truth == 1].mean() > 0.85


def test_cross_validation_takes_few_directions_unless_the_shift_needs_more():
    probe = ProjectAndProbe(random_state=0).project(*blobs(2000))
    x, y = blobs(200, 1)
    assert probe.fit(x[:16], y[:16]).n_components_ <= 4
    assert probe.fit(x[:, ::-1], y).n_components_ >= 16
    assert probe.fit(x[:2], y[:2]).n_components_ == 1


def test_scikit_learns_conventions():
    probe = ProjectAndProbe(2, random_state=0)
    probe.project(*blobs(400))
    with pytest.raises(NotFittedError):
        probe.predict(blobs(8)[0])
    assert clone(probe).get_params() == probe.get_params()
    assert cross_val_score(probe, *blobs(60, 1), cv=2).min() > 0.8
    assert probe.transform(blobs(8)[0]).shape == (8, 2)
    for bad, message in ((blobs(8, width=9), "9 features"), ((blobs(8)[0], np.zeros(8)), "at least two")):
        with pytest.raises(ValueError, match=message):
            probe.fit(*bad)


def test_round_trip(tmp_path):
    x, y = blobs(90, classes=3)
    labels = np.array(["T1", "T2", "é"])[y]
    probe = ProjectAndProbe(random_state=0).project(x, labels).fit(x, labels)
    probe.save(tmp_path / "p")
    loaded = ProjectAndProbe.load(tmp_path / "p")
    assert np.array_equal(loaded.predict_proba(x), probe.predict_proba(x))
    assert np.array_equal(loaded.components_, probe.components_)
    assert np.array_equal(loaded.fit(x, labels).predict(x), probe.predict(x))


def test_baselines_are_what_they_say():
    def overlap(method):
        components = ProjectAndProbe(4, method=method, random_state=0).project(*blobs(400)).components_
        return np.abs(components @ components.T - np.eye(len(components))).max()

    assert overlap("no-orthogonality") > 0.9 > 0.3 > overlap("teney") > 1e-6 > max(overlap("random"), overlap("dfr"))


def test_the_study_splits_by_subject_and_pro2_wins_without_a_shift():
    source, target = (Labelled(*blobs(1800, seed, width=200), np.arange(1800) // 300) for seed in (0, 1))
    pool, test = split_by_subject(target, np.random.default_rng(0))
    assert not set(pool.subjects) & set(test.subjects)
    study = run_study(source, target, seeds=3, sizes=(2, 8, 999))
    assert study.sizes == [2, 8]
    assert study.by_method["pro2-shrink"][8].mean > study.by_method["dfr"][8].mean + 0.03
    with pytest.raises(ValueError, match="one subject labelled"):
        run_study(source, target._replace(subjects=target.labels))


def test_it_passes_scikit_learns_checks():
    check_estimator(ProjectAndProbe(C=1.0, random_state=0), on_skip=None)


def test_reordered_columns_are_refused_after_a_round_trip_too(tmp_path):
    x, y = blobs(40, width=3)
    frame = pandas.DataFrame(x, columns=list("abc"))
    probe = ProjectAndProbe(random_state=0).project(frame, y).fit(frame, y)
    probe.save(tmp_path / "p")
    for call in (
        probe.predict,
        ProjectAndProbe.load(tmp_path / "p").predict,
        lambda features: clone(probe).fit(features, y),
    ):
        with pytest.raises(ValueError, match="same order"):
            call(frame[list("cba")])


def test_a_grid_search_over_methods_uses_the_source():
    probe = ProjectAndProbe(1, C=1.0, random_state=0).project(*blobs(400))
    grid = {"method": ["random", "pro2", "teney"], "n_components": [1, 2]}
    scores = GridSearchCV(probe, grid, cv=2, error_score="raise").fit(*blobs(16, 1)).cv_results_["mean_test_score"]
    assert scores[2:].min() > 0.85 > scores[0]


def test_shrunk_directions_still_count_where_the_source_misleads():
    source, (x, y) = blobs(2000), blobs(600, 1)
    cut, shrunk = (ProjectAndProbe(shrink=shrink, random_state=0).project(*source) for shrink in (0, 0.3))
    assert shrunk.fit(x[:2, ::-1], y[:2]).n_components_ == 1
    assert np.linalg.matrix_rank(np.vstack([shrunk.coef_, shrunk.components_]), tol=1e-6) == 2
    assert np.linalg.matrix_rank(np.vstack([cut.fit(x[:2], y[:2]).coef_, cut.components_]), tol=1e-6) == 1


@pytest.mark.parametrize("method", ["random", "pro2"])
def test_a_clone_with_another_seed_is_a_new_probe_with_that_seed(method):
    first, fresh = (ProjectAndProbe(2, method=method, random_state=seed).project(*blobs(100)) for seed in (0, 1))
    reseeded = clone(first).set_params(random_state=1).fit(*blobs(16, 1))
    np.testing.assert_array_equal(reseeded.coef_, fresh.fit(*blobs(16, 1)).coef_)
    assert not np.allclose(reseeded.coef_, first.fit(*blobs(16, 1)).coef_)
