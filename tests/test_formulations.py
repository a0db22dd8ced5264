"""Each kernel machine against cvxpy's optimum of its primal problem, and against scikit-learn."""

from unittest.mock import patch

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import (
    blobs,
    classifier_violation,
    feature_map,
    full_coefficients,
    minimum,
    regressor_violation,
    waves,
)
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.solvers import decomposition

KERNELS = [
    {"kernel": "rbf", "gamma": 0.5},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.3, "degree": 2, "coef0": 1.0},
]
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def gram(X, parameters):
    rest = {k: v for k, v in parameters.items() if k != "kernel"}
    return pairwise_kernels(X, metric=parameters["kernel"], **rest)


@pytest.fixture(params=range(6))
def primal(request):
    """A kernel, weights, and the primal variables in its feature space."""
    parameters, (X, _) = KERNELS[request.param % 3], blobs(request.param, 60)
    weights = np.random.default_rng(1).uniform(0.2, 3, 60) if request.param > 2 else np.ones(60)
    features = feature_map(gram(X, parameters))
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    return (
        request.param,
        parameters | {"tol": 1e-8},
        weights,
        cp.sum_squares(w) / 2,
        features @ w,
        b,
    )


def test_soft_margin(primal):
    seed, parameters, weights, norm, f, b = primal
    X, y = blobs(seed, 60)
    model = SVC(C=3, **parameters).fit(X, y, weights)
    best = minimum(norm + 3 * weights @ cp.pos(1 - cp.multiply(2 * y - 1, f + b)))
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), (f + b).value, atol=1e-3)


def test_hard_margin(primal):
    seed, parameters, weights, norm, f, b = primal
    X, y = blobs(seed, 60, noise=0)
    model = SVC(C=np.inf, **parameters).fit(X, y, weights)
    best = minimum(norm, [cp.multiply(2 * y - 1, f + b) >= 1])
    assert model.objective_ == pytest.approx(best, rel=1e-5)
    assert model.margin_width_[0] == pytest.approx(2 / np.sqrt(2 * best), rel=1e-5)
    assert model.slack(X, y).max() < 1e-7


def test_nu_margin(primal):
    seed, parameters, weights, norm, f, b = primal
    X, y = blobs(seed, 60)
    rho = cp.Variable()
    slack = cp.pos(rho - cp.multiply(2 * y - 1, f + b))
    minimum(norm - 0.47 * weights.sum() * rho + weights @ slack)
    model = NuSVC(nu=0.47, **parameters).fit(X, y, weights)
    np.testing.assert_allclose(model.decision_function(X), (f + b).value / rho.value, atol=1e-3)


def test_tube(primal):
    seed, parameters, weights, norm, f, b = primal
    X, y = waves(seed, 60)
    model = SVR(C=2, epsilon=0.15, **parameters).fit(X, y, weights)
    best = minimum(norm + 2 * weights @ cp.pos(cp.abs(y - f - b) - 0.15))
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    np.testing.assert_allclose(model.predict(X), (f + b).value, atol=1e-3)


def test_hard_tube():
    X, y = waves(rows=40)
    model = SVR(C=np.inf, gamma=1, tol=1e-8).fit(X, y)
    features = feature_map(rbf_kernel(X, gamma=1))
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    best = minimum(cp.sum_squares(w) / 2, [cp.abs(y - features @ w - b) <= 0.1])
    assert model.objective_ == pytest.approx(best, rel=1e-5)
    for kernel in ("linear", "rbf"):
        with pytest.raises(ValueError, match="inside the tube"):
            SVR(C=np.inf, kernel=kernel).fit(np.r_[X, X[:1]], np.r_[y, y[0] + 1])


def test_the_textbook_example_is_exact():
    X, y = [[-2, -1], [-1, -1], [-1, -2], [1, 1], [1, 2], [2, 1]], [1, 1, 1, 2, 2, 2]
    assert SVC(kernel="linear").fit(X, y).dual_coef_.tolist() == [[-0.25, 0.25]]


def test_nu_tube(primal):
    seed, parameters, weights, norm, f, b = primal
    X, y = waves(seed, 60)
    model, tube = NuSVR(C=2, nu=0.41, **parameters).fit(X, y, weights), cp.Variable()
    best = minimum(
        norm + 2 * (0.41 * weights.sum() * tube + weights @ cp.pos(cp.abs(y - f - b) - tube))
    )
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert model.margin_width_[0] == pytest.approx(2 * tube.value, abs=1e-4)


def test_one_class(primal):
    seed, parameters, weights, norm, f, rho = primal
    X, _ = blobs(seed, 60)
    model = OneClassSVM(nu=0.31, **parameters).fit(X, sample_weight=weights)
    best = minimum(norm - 0.31 * weights.sum() * rho + weights @ cp.pos(rho - f))
    assert model.objective_ == pytest.approx(best, rel=1e-6, abs=1e-6)
    np.testing.assert_allclose(model.decision_function(X), (f - rho).value, atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("parameters", [*KERNELS, {"kernel": "sigmoid", "gamma": 0.02}, {}])
@pytest.mark.parametrize("classes", [2, 4])
def test_same_model_as_scikit_learn(name, parameters, classes):
    X, y = waves(classes, 150, 6) if "SVR" in name else blobs(classes, 150, 6, classes)
    X = X + (name == "OneClassSVM")
    if name == "NuSVC":  # where nu times the rows is whole, the margin is not unique
        parameters = parameters | {"nu": 0.513}
    ours, theirs = (getattr(m, name)(tol=1e-8, **parameters).fit(X, y) for m in (widemargin, svm))
    method = "predict" if "SVR" in name else "decision_function"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=2e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3)
    for attribute in ("shape_fit_", "fit_status_", "n_features_in_"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    if parameters.get("kernel") == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    if parameters.get("kernel", "rbf") == "rbf":  # its dual solution is unique
        np.testing.assert_array_equal(ours.support_, theirs.support_)
        np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)
        np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-2)


@pytest.mark.parametrize("options", [{"decision_function_shape": "ovo"}, {"break_ties": True}, {}])
def test_votes_and_ties_as_in_scikit_learn(options):
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(120, 2)), rng.choice(list("dbca"), 120), rng.normal(size=(500, 2))
    ours, theirs = (m.SVC(tol=1e-9, C=5, **options).fit(X, y) for m in (widemargin, svm))
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(
        ours.decision_function(new), theirs.decision_function(new), atol=1e-4
    )


@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([6, 50, 400, 1500]),
    columns=st.sampled_from([2, 40]),
    C=st.sampled_from([0.01, 1, 100, 3000]),
    cache_size=st.sampled_from([0.05, None]),
    shrinking=st.booleans(),
    container=st.sampled_from([np.asarray, sparse.csr_matrix]),
    is_regression=st.booleans(),
)
def test_the_proof_is_true(seed, rows, columns, C, cache_size, shrinking, container, is_regression):
    X, y = (waves if is_regression else blobs)(seed, rows, columns)
    X = np.where(np.abs(X) > (1.2 if columns > 2 else 0), X.round(1), 0)  # sparse, or with copies
    weights = np.random.default_rng(seed).choice([0, 0.5, 1, 4], rows)
    y[:2], weights[:2] = [0, 1], 1
    options = {"C": C, "gamma": 1 / columns, "cache_size": cache_size, "shrinking": shrinking}
    model = (SVR if is_regression else SVC)(**options).fit(container(X), y, weights)
    K, beta = rbf_kernel(X, gamma=1 / columns), full_coefficients(model, rows)[0]
    check = regressor_violation if is_regression else classifier_violation
    assert model.kkt_violation_ == pytest.approx(check(model, K, y, C * weights), abs=1e-7)
    assert model.kkt_violation_ <= 1e-3
    f = K @ beta + model.intercept_
    slack = np.abs(y - f) - 0.1 if is_regression else 1 - (2 * y - 1) * f
    primal = beta @ K @ beta / 2 + C * weights @ slack.clip(min=0)
    reward = y @ beta - 0.1 * np.abs(beta).sum() if is_regression else np.abs(beta).sum()
    gap = primal - (reward - beta @ K @ beta / 2)
    assert model.duality_gap_ == pytest.approx(gap, rel=1e-3, abs=1e-9 * primal)
    assert model.objective_ == pytest.approx(primal, rel=1e-4)
    np.testing.assert_allclose(model.margins(container(X)), f, atol=1e-3)


@pytest.mark.parametrize("C", [1, 1000])
def test_a_problem_that_needs_many_blocks_and_shrinks(C):
    X, y = blobs(3, 7000, 4)
    model = SVC(C=C, gamma=0.3).fit(X, y)
    K = rbf_kernel(X, gamma=0.3)
    violation = classifier_violation(model, K, y, np.full(len(y), float(C)))
    assert model.kkt_violation_ == pytest.approx(violation, abs=1e-7)
    expected = K[:, model.support_] @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-3)


def test_several_targets_equal_one_fit_for_each():
    X, y = waves(0, 300, 50)
    Y = np.c_[y, -2 * y + X[:, 1], X[:, 2] ** 2, y**2]
    together = SVR(tol=1e-6).fit(X, Y)
    apart = np.column_stack([SVR(tol=1e-6).fit(X, column).predict(X) for column in Y.T])
    np.testing.assert_allclose(together.predict(X), apart, atol=1e-5)
    assert together.dual_coef_.shape == (4, len(together.support_))


def test_geometry_of_a_known_margin():
    X = np.array([[0.0, 0], [0, 5], [-3, 1], [4, 0], [4, 5], [9, 1]])
    y = np.array(["a", "a", "a", "b", "b", "b"])
    model = SVC(kernel="linear", C=np.inf, tol=1e-8).fit(X, y)
    assert model.margin_width_ == pytest.approx([4])
    np.testing.assert_allclose(model.signed_distance(X), X[:, 0] - 2, atol=1e-6)
    new, labels = np.array([[-1.0, 0], [0, 2], [1, 0], [3, 0]]), ["a"] * 4
    np.testing.assert_allclose(model.slack(new, labels), [0, 0, 0.5, 1.5], atol=1e-6)
    positions = model.set_params(tol=1e-3).margin_position(new, labels)
    assert positions.tolist() == ["outside", "on", "inside", "inside"]
    with pytest.raises(ValueError, match="'c' is not among"):
        model.slack(new, ["c"] * 4)


def test_geometry_agrees_with_the_coefficients():
    X, y = blobs(0, 200, classes=3)
    model = SVC(C=2).fit(X, y)
    positions, beta = model.margin_position(X, y), full_coefficients(model, 200)
    assert ((positions[:, 0] == "") == (y == 2)).all()
    assert (np.abs(beta[0, positions[:, 0] == "inside"]) == 2).all()
    assert (beta[0, positions[:, 0] == "outside"] == 0).all()

    X, y = waves()
    model = SVR(C=2, epsilon=0.2).fit(X, y)
    positions, beta = model.margin_position(X, y), full_coefficients(model, len(y))[0]
    assert set(np.abs(beta[positions == "outside"])) == {2}
    assert set(beta[positions == "inside"]) == {0}
    np.testing.assert_allclose(model.signed_distance(X, y), y - model.predict(X))
    np.testing.assert_allclose(model.slack(X, y), (np.abs(y - model.predict(X)) - 0.2).clip(min=0))


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_are_exact_beside_the_boundary_where_float32_is_too_rough(classes):
    X, y = blobs(0, 1500, 6, classes)
    model = SVC(C=1e4, gamma=0.1, decision_function_shape="ovo").fit(X, y)
    labels = model.predict(X)
    near, far = X[labels == 0][:300], X[labels == 1][:300]
    for _ in range(25):  # bisection brings each pair of rows to the boundary
        middle = (near + far) / 2
        is_near = model.predict(middle)[:, None] == 0
        near, far = np.where(is_near, middle, near), np.where(is_near, far, middle)
    rows = np.vstack([near, far])
    one_by_one = [model.predict(row[None])[0] for row in rows]  # small jobs run in float64
    np.testing.assert_array_equal(model.predict(rows), one_by_one)


def test_crowded_rows_do_not_make_the_blocks_zigzag():
    """With few features, the worst violators are neighbours, and a few steps settle them all."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (60_000, 2))
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=len(X)) > X[:, 1]
    rounds = []
    for variety in (decomposition.VARIETY, 0.0):
        with (
            patch.object(decomposition, "VARIETY", variety),
            patch.object(decomposition, "solve_blocks", wraps=decomposition.solve_blocks) as spy,
        ):
            assert SVC().fit(X, y).kkt_violation_ <= 1e-3
        rounds.append(spy.call_count)
    assert rounds[0] < rounds[1] / 2
