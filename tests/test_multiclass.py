"""The three kinds of multiclass, and probabilities."""

import cvxpy as cp
import numpy as np
import pytest
from reference import blobs, feature_map, full_coefficients, minimum
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier

from widemargin import SVC, LinearSVC, MultipleKernelSVC, NuSVC
from widemargin.problems.multiclass import OneAgainstOne

CALIBRATED = [
    SVC(probability=True),
    SVC(probability=True, kernel="linear"),
    SVC(probability=True, multi_class="ovr"),
    SVC(probability=True, multi_class="crammer_singer"),
    NuSVC(probability=True, nu=0.4),
    MultipleKernelSVC(probability=True),
]


@pytest.mark.parametrize("columns", [3, 200])
def test_one_against_the_rest(columns):
    X, y = blobs(0, 300, columns, classes=12)
    expected = OneVsRestClassifier(svm.SVC(tol=1e-7)).fit(X, y).decision_function(X)
    model = SVC(multi_class="ovr", tol=1e-7).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("C", [0.1, 20])
def test_crammer_singer_optimum(classes, C):
    X, y = blobs(classes, 60, classes=classes)
    weights, own = np.random.default_rng(0).uniform(0.3, 3, 60), np.eye(classes)[y]
    model = SVC(C=C, gamma=0.5, multi_class="crammer_singer", tol=1e-7).fit(X, y, weights)
    features = feature_map(rbf_kernel(X, gamma=0.5))
    W = cp.Variable((features.shape[1], classes))
    scores = features @ W
    losses = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(scores, own), axis=1)
    best = minimum(cp.sum_squares(W) / 2 + C * weights @ losses)
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    expected = scores.value if classes > 2 else np.diff(scores.value)[:, 0]
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-3)
    np.testing.assert_allclose(model.slack(X, y), losses.value, atol=2e-3)
    assert not model.intercept_.any()


def test_crammer_singer_over_many_blocks_and_copies():
    X, y = blobs(0, 3000, classes=4)
    X = X.round(1)
    model = SVC(gamma=0.5, multi_class="crammer_singer").fit(X, y)
    beta, own = full_coefficients(model, 3000).T, np.eye(4)[y]
    pulls = own - rbf_kernel(X, gamma=0.5) @ beta
    assert (beta <= own + 1e-9).all()
    np.testing.assert_allclose(beta.sum(axis=1), 0, atol=1e-9)
    violation = np.where(beta < own - 1e-9, pulls, -np.inf).max(axis=1) - pulls.min(axis=1)
    assert violation.max() == pytest.approx(model.kkt_violation_, abs=1e-9)
    assert model.kkt_violation_ <= 1e-3


def test_crammer_singer_kernel_and_linear_solvers_agree():
    X, y = blobs(classes=3)
    options = {"multi_class": "crammer_singer", "tol": 1e-7}
    expected = LinearSVC(fit_intercept=False, **options).fit(X, y).coef_
    np.testing.assert_allclose(SVC(kernel="linear", **options).fit(X, y).coef_, expected, atol=1e-3)
    with pytest.raises(ValueError, match="positive definite"):
        SVC(kernel="perceptron", **options).fit(X, y)


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer", "ovo"])
@pytest.mark.parametrize("probability", [False, True])
def test_a_class_of_no_weight_never_wins(multi_class, probability):
    X, y = blobs(0, 200, classes=4, noise=3)
    model = SVC(multi_class=multi_class, probability=probability, C=0.1).fit(X, y, y != 1)
    assert 1 not in model.predict(np.random.default_rng(0).normal(size=(2000, 3)) * 2)


@pytest.mark.parametrize("model", CALIBRATED)
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_agree_with_everything_and_are_good(model, classes):
    X, y = blobs(1, 1600, classes=classes, noise=1)
    (X, new), (y, labels) = np.split(X, [600]), np.split(y, [600])
    if isinstance(model, NuSVC):
        model.set_params(nu=0.7)
    chances, scores = model.fit(X, y).predict_proba(new), model.decision_function(new)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(new), chances.argmax(axis=1))
    logs = np.log(chances)
    np.testing.assert_allclose(scores, logs if classes > 2 else np.diff(logs)[:, 0], atol=1e-9)
    theirs = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X, y).predict_proba(new)
    if getattr(model, "multi_class", "ovo") == "ovo" or classes == 2:
        assert log_loss(labels, chances) <= 1.05 * log_loss(labels, theirs)
    assert log_loss(labels, chances) < np.log(classes)


def test_margins_stay_raw_and_calibration_uses_the_weights():
    X, y = blobs(0, 600, noise=2)
    model = SVC(probability=True, class_weight={1: 5}).fit(X, y)
    np.testing.assert_allclose(
        model.margins(X), SVC(class_weight={1: 5}).fit(X, y).margins(X), atol=5e-3
    )
    chances = model.predict_proba(X)
    np.testing.assert_array_equal(model.predict(X), chances.argmax(axis=1))
    weights = 1 + 4 * y
    assert np.average(chances[:, 1], weights=weights) == pytest.approx(
        np.average(y, weights=weights), abs=0.03
    )
    first = 1 / (1 + np.exp(model.probA_ * -model.margins(X) + model.probB_))
    np.testing.assert_allclose(chances[:, 0], first)


@pytest.mark.parametrize("few", [1, 2, 4])
@pytest.mark.parametrize("model", [SVC(probability=True, C=10), NuSVC(probability=True, nu=0.02)])
def test_a_tiny_class_keeps_its_boundary(model, few):
    X, y = blobs(rows=60)[0], np.arange(60) < few
    model.fit(X + 3 * y[:, None], y)
    new = np.linspace(-2, 6, 200)[:, None] * np.ones(3)
    np.testing.assert_array_equal(model.predict(new), model.margins(new) > 0)
    assert (np.diff(model.predict_proba(new)[np.argsort(model.margins(new)), 1]) >= 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_probabilities_on_noise_never_reverse(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(24, 3)), np.arange(24) % 2
    assert SVC(probability=True, random_state=seed).fit(X, y).probA_ < 0


def test_coupling_recovers_consistent_pairs():
    chances, scheme = np.random.default_rng(0).dirichlet(np.ones(6), 50), OneAgainstOne(6)
    odds = np.log(chances[:, scheme.positive] / chances[:, scheme.negative])
    np.testing.assert_allclose(np.exp(scheme.log_probabilities(odds)), chances, atol=1e-9)


def test_probabilities_must_be_asked_for_before_the_fit():
    model = SVC().fit(*blobs())
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(blobs()[0])
