"""The linear machines against cvxpy, by every route."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import blobs, classifier_violation, dense, minimum, regressor_violation, waves
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from widemargin import SVC, SVR, LinearSVC, LinearSVR, l1_min_c
from widemargin.backends.table import Table
from widemargin.runtime.threads import Team

LOSSES = {
    "hinge": lambda f, y: cp.pos(1 - cp.multiply(y, f)),
    "squared_hinge": lambda f, y: cp.square(cp.pos(1 - cp.multiply(y, f))),
    "logistic": lambda f, y: cp.logistic(-cp.multiply(y, f)),
    "exponential": lambda f, y: cp.exp(-cp.multiply(y, f)),
    "epsilon_insensitive": lambda f, y: cp.pos(cp.abs(y - f) - 0.1),
    "squared_epsilon_insensitive": lambda f, y: cp.square(cp.pos(cp.abs(y - f) - 0.1)),
}


def table(shape, maker=blobs, **options):
    """Narrow rows go to Newton's method, and wide ones to coordinates or conjugate gradients."""
    X, y = maker(0, 120, {"narrow": 5, "wide": 400, "sparse": 5000}[shape], **options)
    if shape == "sparse":
        X[:, 2:] *= np.abs(X[:, 2:]) > 2.7
        return sparse.csr_array(X / 3), y
    return X / (1 if shape == "narrow" else 10) + 0.3, y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize(
    ("shape", "is_weighted", "intercept"),
    [
        ("narrow", False, {}),
        ("narrow", True, {}),
        ("narrow", True, {"intercept_scaling": 2}),
        ("wide", False, {"fit_intercept": False}),
        ("wide", True, {}),
        ("sparse", False, {}),
        ("sparse", True, {"intercept_scaling": 2}),
    ],
)
def test_the_optimum(loss, penalty, shape, is_weighted, intercept):
    is_regression = "epsilon" in loss
    X, y = table(shape, waves if is_regression else blobs)
    weights = np.random.default_rng(1).choice([0, 0.3, 1, 4], 120) if is_weighted else np.ones(120)
    model = LinearSVR(epsilon=0.1) if is_regression else LinearSVC()
    model.set_params(loss=loss, penalty=penalty, C=2, tol=1e-6, **intercept).fit(X, y, weights)

    w, b = cp.Variable(X.shape[1]), cp.Variable()
    scores = X @ w + (b if model.fit_intercept else 0)
    charged = cp.hstack([w, b / 2]) if model.intercept_scaling else w
    size = cp.norm1(charged) if penalty == "l1" else cp.sum_squares(charged) / 2
    used = weights > 0
    losses = LOSSES[loss](scores[used], (y if is_regression else 2 * y - 1)[used])
    objective = size + 2 * weights[used] @ losses
    best = minimum(objective)
    w.value, b.value = model.coef_.ravel(), np.ravel(model.intercept_)[0]
    assert objective.value == pytest.approx(best, rel=2e-6)
    assert model.objective_ == pytest.approx(objective.value, rel=1e-9)
    assert model.objective_ - model.duality_gap_ <= best * (1 + 1e-7)
    if penalty == "l1" and shape != "narrow":
        assert np.count_nonzero(model.coef_) <= 120


@pytest.mark.parametrize("shape", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, True), (4, True), (4, False)])
def test_crammer_singer(shape, classes, fit_intercept):
    X, y = table(shape, classes=classes)
    weights = np.random.default_rng(1).uniform(0.3, 3, 120)
    model = LinearSVC(multi_class="crammer_singer", tol=1e-6, fit_intercept=fit_intercept)
    model.fit(X, y, weights)
    W, b, own = cp.Variable((X.shape[1], classes)), cp.Variable((1, classes)), np.eye(classes)[y]
    scores = X @ W + fit_intercept * np.ones((120, 1)) @ b
    losses = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(scores, own), axis=1)
    assert model.objective_ == pytest.approx(
        minimum(cp.sum_squares(W) / 2 + weights @ losses), rel=2e-6
    )
    expected = W.value.T if classes > 2 else np.diff(W.value).T
    np.testing.assert_allclose(model.coef_, expected, atol=1e-2)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("shape", ["narrow", "wide"])
def test_hard_margin(penalty, shape):
    X, y = table(shape, noise=0)
    model = LinearSVC(penalty, C=np.inf, tol=1e-6).fit(X, y)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    size = cp.norm1(w) if penalty == "l1" else cp.sum_squares(w) / 2
    best = minimum(size, [cp.multiply(2 * y - 1, X @ w + b) >= 1])
    assert model.objective_ == pytest.approx(best, rel=1e-5)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1)


@pytest.mark.parametrize("shape", ["narrow", "sparse"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_classes_side_by_side_equal_classes_apart(shape, loss):
    X, y = table(shape, classes=11)
    model = LinearSVC(loss=loss, tol=1e-9)
    apart = [model.fit(X, y == c).coef_[0] for c in range(11)]
    np.testing.assert_allclose(model.fit(X, y).coef_, apart, atol=1e-3)


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize(
    "options",
    [{"loss": loss, "penalty": p} for loss in list(LOSSES)[:4] for p in ("l1", "l2")]
    + [{"multi_class": "crammer_singer"}],
)
def test_the_defaults_converge_on_unscaled_data(load, options):
    X, y = load(return_X_y=True)
    model = LinearSVC(**options).fit(X, y)
    assert model.duality_gap_ <= 1e-4 * model.objective_
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("rows", [20, 40, 70, 120, 200, 400])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", *list(LOSSES)[4:]])
def test_coordinate_descent_settles_the_intercept_at_any_size(rows, loss):
    """With about a hundred nearly orthogonal rows, the intercept's multiplier can resonate."""
    X = sparse.random_array((rows, 5000), density=0.007, format="csr", random_state=0)
    y = np.random.default_rng(0).normal(size=rows)
    model, y = (LinearSVR(), y) if "epsilon" in loss else (LinearSVC(), y > 0)
    assert model.set_params(loss=loss, C=30, tol=1e-7).fit(X, y).n_iter_ < 150


@pytest.mark.parametrize("shape", ["narrow", "sparse"])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "hinge"}, {"loss": "exponential"}, {"penalty": "l1"}]
)
@pytest.mark.parametrize("factor", [-1e3, 1e30, np.nan])
def test_a_warm_start_from_far_away(shape, options, factor):
    X, y = table(shape)
    model = LinearSVC(warm_start=True, **options).fit(X, y)
    best, model.coef_ = model.objective_, model.coef_ * factor
    assert model.fit(X, y).objective_ == pytest.approx(best, 2e-4)


def test_wide_and_badly_scaled():
    X, y = blobs(0, 600, 300)
    X *= np.logspace(-2, 3, 300)
    for loss in ("hinge", "squared_hinge", "logistic"):
        model = LinearSVC(loss=loss).fit(X, y)
        assert model.duality_gap_ <= 1e-4 * model.objective_


def test_a_start_from_a_sample_changes_nothing():
    X, y = blobs(0, 40_000, 4)
    model = LinearSVC(tol=1e-8, intercept_scaling=1).fit(X, y)
    np.testing.assert_allclose(model.coef_, svm.LinearSVC(tol=1e-10).fit(X, y).coef_, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_as_in_scikit_learn(classes):
    X, y = blobs(classes=classes)
    options = {"class_weight": {0: 5, 1: 0.5}, "intercept_scaling": 1, "tol": 1e-10}
    expected = svm.LinearSVC(**options).fit(X, y).coef_
    np.testing.assert_allclose(LinearSVC(**options).fit(X, y).coef_, expected, atol=1e-4)


def test_logistic_probabilities():
    X, y = blobs()
    expected = LogisticRegression(tol=1e-10).fit(X, y).predict_proba(X)
    model = LinearSVC(loss="logistic", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert not hasattr(LinearSVC(), "predict_proba")


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 3}])
@pytest.mark.parametrize("classes", [2, 3])
def test_l1_min_c_is_where_the_first_weight_appears(loss, options, classes):
    X, y = blobs(1, classes=classes)
    edge = l1_min_c(X + 1, y, loss=loss, **options)
    for factor in (0.99, 1.01):
        model = LinearSVC(
            "l1", loss, C=factor * edge, tol=1e-4 if options else 1e-10, **options
        ).fit(X + 1, y)
        is_used = model.coef_.any() or ("intercept_scaling" in options and model.intercept_.any())
        assert is_used == (factor > 1)


@pytest.mark.parametrize("shape", ["narrow", "sparse"])
@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"penalty": "l1"}])
def test_warm_start_and_max_iter(shape, options):
    X, y = table(shape)
    cold = LinearSVC(**options).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = LinearSVC(warm_start=True, max_iter=1, **options).fit(X, y)
    assert model.n_iter_ == 1
    assert model.set_params(max_iter=-1).fit(X, y).objective_ == pytest.approx(
        cold.objective_, 1e-4
    )
    if options != {"loss": "hinge"}:
        assert model.fit(X, y).n_iter_ < cold.n_iter_


def test_sparsify_and_hand_set_weights():
    X, y = blobs()
    model = LinearSVC("l1").fit(X, y)
    expected = model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    np.testing.assert_allclose(model.decision_function(X), expected)
    model.densify().coef_ = 0 * model.coef_
    np.testing.assert_allclose(model.decision_function(X), model.intercept_[0])


@pytest.mark.parametrize(("rows", "columns"), [(60, 3), (4000, 6), (300, 500), (4000, 700)])
@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_the_linear_kernel_has_true_support_vectors(estimator, rows, columns):
    X, y = (blobs if estimator is SVC else waves)(0, rows, columns)
    X = np.where(np.abs(X) > 2, X / 4, 0) if columns > 100 else X
    model = estimator(kernel="linear").fit(X, y)
    check = classifier_violation if estimator is SVC else regressor_violation
    assert check(model, X @ X.T, y, np.ones(rows)) <= 1e-3
    np.testing.assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_, atol=1e-6)


@given(
    seed=st.integers(0, 100),
    columns=st.sampled_from([1, 20, 200]),
    filled=st.sampled_from([0.05, 0.3, 1]),
    outputs=st.sampled_from([1, 3, 9]),
    container=st.sampled_from([np.float64, np.float32, sparse.csr_array]),
)
def test_the_operator_equals_the_matrix(seed, columns, filled, outputs, container):
    rng, team = np.random.default_rng(seed), Team(2)
    X = rng.integers(1, 9, size=(3000, columns)) * (rng.random((3000, columns)) < filled) * 1.0
    X[:, 0] += 50
    rows = rng.permutation(3000)[:2500]
    operator = Table.prepared(container(X), 2.0, True, team).take(rows)
    A = np.c_[X - operator.centre, np.full(3000, 2.0)][rows]
    W, V = rng.normal(size=(columns + 1, outputs)), rng.integers(-1, 2, (2500, outputs)) * 1.5
    close = {"atol": 1e-7, "rtol": 1e-9}
    np.testing.assert_allclose(operator.times(W, team), A @ W, **close)
    np.testing.assert_allclose(operator.transposed_times(V, team), A.T @ V, **close)
    np.testing.assert_allclose(operator.transposed_times(V, team, True), A.T**2 @ V, **close)
    np.testing.assert_allclose(operator.normal_times(V, W, team), A.T @ (V * (A @ W)), **close)
    np.testing.assert_allclose(operator.gram(V[:, 0], team), A.T * V[:, 0] @ A, **close)
    some = np.unique([0, columns // 2, columns])
    root = dense(operator.square_root(V[:, 0] ** 2, some, team))
    np.testing.assert_allclose(root.T @ root, A[:, some].T * V[:, 0] ** 2 @ A[:, some], **close)
