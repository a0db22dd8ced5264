"""Inputs that established SVM packages get wrong."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from reference import blobs, classifier_violation, waves
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

X, y = blobs()
EVERY = [SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR]


@pytest.mark.parametrize(
    ("model", "offset"),
    [
        (SVC(kernel="linear"), 1e6),
        (NuSVC(kernel="linear"), 1e6),
        (SVR(kernel="linear"), 1e6),
        (SVC(gamma=0.5), 1.7e9),
        (OneClassSVM(gamma=0.5), 1.7e9),
        (LinearSVC(), 100),
        (LinearSVC(loss="hinge"), 1e7),
        (LinearSVC(penalty="l1"), 1e5),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_an_offset_changes_nothing(model, offset, container):
    expected = model.fit(X, y).margins(X)
    moved = container(X + offset)
    np.testing.assert_allclose(model.fit(moved, y).margins(moved), expected, atol=5e-3)


@pytest.mark.parametrize("model", [SVC(kernel="linear"), LinearSVC(loss="hinge"), LinearSVC()])
def test_a_column_of_unix_times(model):
    timed = X.copy()
    timed[:, 2] = 1.7e9 + np.random.default_rng(0).uniform(0, 3e7, 100)
    mild = (timed - [0, 0, 1.7e9]) / [1, 1, 3e4]  # as good as unpenalised, too
    expected = model.fit(mild, y).objective_
    assert model.fit(timed, y).objective_ == pytest.approx(expected, rel=1e-3)
    assert model.score(timed, y) >= 0.9


@pytest.mark.parametrize("model", [SVC(kernel="linear", C=1e10), LinearSVC(loss="hinge", C=1e10)])
def test_a_huge_cost(model):
    assert model.fit(X, y).score(X, y) == 0.91


def test_a_badly_scaled_polynomial_ends():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = SVC(kernel="poly").fit(X[:40] + 1000, y[:40])
    assert (model.kkt_violation_ <= 1e-3) != any("Scaling" in str(w.message) for w in caught)


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_kernel_values_beyond_float32(scale):
    options = {"kernel": "poly", "degree": 2, "gamma": 1}
    expected = SVC(**options).fit(X + 1, y).decision_function(X + 1)
    model = SVC(C=scale**-4, **options).fit((X + 1) * scale, y)
    np.testing.assert_allclose(model.decision_function((X + 1) * scale), expected, atol=2e-2)


def test_kernel_values_beyond_float64():
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", gamma=1, degree=9).fit(X * 1e40, y)
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly").fit(X, y).predict(X * 1e120)
    with pytest.raises(ValueError, match="overflow"):
        SVC().fit(X * 1e200, y)


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=np.inf),
        SVC(C=np.inf, kernel="linear"),
        LinearSVC(C=np.inf),
        LinearSVC("l1", "hinge", C=np.inf),
    ],
)
def test_no_hard_margin(model):
    with pytest.raises(ValueError, match="cannot be separated"):
        model.fit(np.r_[X, X[:1]], np.r_[y, 1 - y[0]])
    if getattr(model, "kernel", "linear") == "linear":
        with pytest.raises(ValueError, match="cannot be separated"):
            model.fit(X, y)


@pytest.mark.parametrize("model", [LinearSVR(), SVR(), SVR(kernel="linear"), NuSVR()])
def test_a_target_far_from_zero(model):
    rows, target = waves()
    expected = model.fit(rows, target).predict(rows)
    np.testing.assert_allclose(
        model.fit(rows, target + 1e3).predict(rows) - 1e3, expected, atol=1e-2
    )


@pytest.mark.parametrize(("nu", "rows"), [(1e-3, 300), (0.05, 300), (0.5, 300), (0.02, 5000)])
def test_at_most_a_share_nu_is_flagged(nu, rows):
    uniform = np.random.default_rng(0).uniform(size=(rows, 2))
    flagged = (OneClassSVM(nu=nu).fit_predict(uniform) < 0).mean()
    assert nu - 0.05 <= flagged <= nu


def test_nu_out_of_range_for_the_data():
    with pytest.raises(ValueError, match="too small for this data"):
        NuSVC(kernel="linear", nu=0.1).fit(*blobs(noise=5))
    with pytest.raises(ValueError, match="nu is infeasible"):
        NuSVC(nu=0.5).fit(X, np.arange(100) < 10)
    with pytest.raises(ValueError, match="nu is infeasible"):
        NuSVC(class_weight={0: 10}).fit(X, y)


@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVC(kernel="linear"), LinearSVC()])
def test_a_class_of_no_weight(model, absent):
    rows, labels = blobs(classes=3)
    kept = labels != absent
    expected = model.fit(rows[kept], labels[kept]).predict(rows * 3)
    model.fit(rows, labels, kept * 1.0)
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(model.predict(rows * 3), expected)
    np.testing.assert_array_equal(model.decision_function(rows * 3).argmax(axis=1), expected)


def test_some_zero_weights():
    weights, K = (np.arange(100) % 3 > 0) * 1.0, rbf_kernel(X, gamma=0.5)
    model = SVC(gamma=0.5).fit(X, y, weights)
    np.testing.assert_array_equal(X[model.support_], model.support_vectors_)
    assert weights[model.support_].all()
    given = SVC(kernel="precomputed").fit(K, y, weights)
    np.testing.assert_allclose(given.decision_function(K), model.decision_function(X), atol=3e-3)


@pytest.mark.parametrize(
    "model", [SVC(class_weight="balanced"), NuSVC(), SVR(), NuSVR(), OneClassSVM()]
)
def test_whole_weights_equal_repeated_rows(model):
    counts = np.random.default_rng(0).integers(4, size=100)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).margins(X)
    np.testing.assert_allclose(model.fit(X, y, counts).margins(X), expected, atol=1e-9)


def test_copies_of_a_row_keep_within_their_own_bounds():
    rows, weights = X.round(), np.random.default_rng(0).uniform(0.1, 2, 100)
    model = SVC(C=3, gamma=0.5).fit(rows, y, weights)
    assert classifier_violation(model, rbf_kernel(rows, gamma=0.5), y, 3 * weights) <= 1e-3


def test_nu_class_weights_are_applied():
    expected = NuSVC(nu=0.3, gamma=0.5).fit(X, y, 1 + 2.0 * y).margins(X)
    model = NuSVC(nu=0.3, gamma=0.5, class_weight={1: 3}).fit(X, y)
    np.testing.assert_allclose(model.margins(X), expected, atol=1e-9)


def test_class_weights_leave_gamma_alone_as_in_scikit_learn():
    model = SVC(class_weight={1: 30}).fit(X + y[:, None], y)
    assert model.kernel_.gamma == pytest.approx(1 / (3 * (X + y[:, None]).var()))


@pytest.mark.parametrize("estimator", EVERY)
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (np.inf, "inf"), (-1, "Negative")])
def test_bad_weights(estimator, bad, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(X, y, np.r_[bad, np.ones(99)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.where(X > 2, np.nan, X), y), "NaN"),
        ((np.where(X > 2, np.inf, X), y), "infinity"),
        ((X, 0 * y), "1 class"),
        ((X, y[:-1]), "inconsistent numbers of samples"),
        ((X[:, 0], y), "Expected 2D array"),
        ((X, X[:, 0]), "continuous"),
        ((X, np.array(["a", None] * 50)), "missing values"),
        ((X, y, np.ones(3)), "sample_weight has shape"),
        ((X, y, y), "two classes"),
    ],
)
@pytest.mark.parametrize("estimator", [SVC, LinearSVC])
def test_bad_input_is_named_and_the_last_model_is_kept(estimator, arguments, message):
    model = estimator().fit(X[:, :2], y)
    expected = model.decision_function(X[:, :2])
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    np.testing.assert_array_equal(model.decision_function(X[:, :2]), expected)


def test_bad_kernels():
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)
    with pytest.raises(ValueError, match="symmetric"):
        SVC(kernel="precomputed").fit(np.triu(rbf_kernel(X)), y)
    with pytest.raises(ValueError, match="one value for each pair"):
        SVC(kernel=lambda A, B: A).fit(X, y)
    with pytest.raises(ValueError, match="'kernel' parameter of SVC must be"):
        SVC(kernel="gauss").fit(X, y)


def untidy_csr(table):
    """Each value split in two, in reverse order of columns, with 64-bit indices, and read-only."""
    rows, columns = table.shape
    parts = (
        np.repeat(table[:, ::-1] / 2, 2, axis=1).ravel(),
        np.tile(np.arange(columns)[::-1].repeat(2), rows),
        np.arange(rows + 1) * 2 * columns,
    )
    matrix = sparse.csr_array(parts, table.shape)
    for name, part in zip(("data", "indices", "indptr"), parts, strict=True):
        part.flags.writeable = False
        setattr(matrix, name, part)
    return matrix


def read_only(table):
    table = table.copy()
    table.flags.writeable = False
    return table


LAYOUTS = [untidy_csr, read_only, sparse.coo_matrix, sparse.csc_array, np.asfortranarray]
LAYOUTS += [pd.DataFrame, np.ndarray.tolist, np.float32, np.int16]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model", [SVC(), SVR(kernel="linear"), LinearSVC()])
@pytest.mark.parametrize("columns", [3, 40])
def test_every_layout_gives_the_same_answer(model, layout, columns):
    table = (3 * blobs(columns=columns)[0]).round()
    table[np.abs(table) < columns / 10] = 0
    expected = model.set_params(tol=1e-7).fit(table, y).margins(table)
    np.testing.assert_allclose(model.margins(layout(table)), expected, atol=1e-9)
    given = layout(table)
    np.testing.assert_allclose(model.fit(given, y).margins(table), expected, atol=1e-4)
    if layout is untidy_csr:
        np.testing.assert_array_equal(given.indices, untidy_csr(table).indices)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_no_widened_copy(dtype):
    rows = np.random.default_rng(0).integers(200, size=(10_000, 500)).astype(dtype)
    labels = rows[:, :9].mean(axis=1) > 100 + 20 * np.sin(np.arange(10_000))
    model = LinearSVC(C=1e-6).fit(rows, labels)
    model.predict(rows)
    tracemalloc.start()
    model.fit(rows, labels).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.size * 8 / 2


def test_a_limit_on_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model = SVC(max_iter=5).fit(X, y)
    assert (model.n_iter_, model.fit_status_) == ([5], 1)
    assert model.kkt_violation_ > 1e-3


def test_a_tolerance_below_rounding_warns():
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = SVC(tol=1e-300).fit(X, y)
    assert model.kkt_violation_ < 1e-12
