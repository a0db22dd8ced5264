"""The fast kernel matrices against the plain one, at sizes that cross every boundary."""

import os
import platform
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import pairwise

from widemargin.backends.byte_packing import MOST_COLUMNS
from widemargin.backends.cache import ActiveMatrix
from widemargin.backends.choice import matrix_of
from widemargin.backends.duplicates import find_copies
from widemargin.backends.stored import StoredMatrix
from widemargin.backends.tiled import ByteRows
from widemargin.backends.tiles import padded
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron, Polynomial, Sigmoid
from widemargin.kernels.base import describe
from widemargin.runtime.arrays import Ragged, bounds_of
from widemargin.runtime.threads import Team

KERNELS = [
    (RBF(0.1), lambda X: pairwise.rbf_kernel(X, gamma=0.1)),
    (Linear(), pairwise.linear_kernel),
    (Polynomial(3, 0.05, 1.0), lambda X: pairwise.polynomial_kernel(X, None, 3, 0.05, 1.0)),
    (Sigmoid(0.05, -0.3), lambda X: pairwise.sigmoid_kernel(X, gamma=0.05, coef0=-0.3)),
    (Laplacian(0.1), lambda X: pairwise.laplacian_kernel(X, gamma=0.1)),
    (Perceptron(), lambda X: -pairwise.euclidean_distances(X)),
    (Laplacian(0.2, "euclidean"), lambda X: np.exp(-0.2 * pairwise.euclidean_distances(X))),
    (
        2 * RBF(0.1, columns=[1, 0]) + Laplacian(0.05) * Linear(columns=[-1]),
        lambda X: (
            2 * pairwise.rbf_kernel(X[:, :2], gamma=0.1)
            + pairwise.laplacian_kernel(X, gamma=0.05) * np.outer(X[:, -1], X[:, -1])
        ),
    ),
]


def tiled(kernel, X):
    return matrix_of(kernel.bind(describe(X)[1]), X, np.arange(X.shape[0]), Team(2))


@given(
    case=st.sampled_from(KERNELS),
    rows=st.sampled_from([1, 7, 65, 270]),
    columns=st.sampled_from([2, 17, 70]),
    filled=st.sampled_from([0.1, 1.0]),
    offset=st.sampled_from([0, 2]),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
    seed=st.integers(0, 100),
)
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_products_and_values(precision, case, rows, columns, filled, offset, container, seed):
    kernel, plain = case
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < filled)
    X[:, ::3] += offset
    K, matrix = plain(X), getattr(tiled(kernel, container(X)), precision)
    close = {"atol": (1e-6 if matrix.dtype == np.float64 else 1e-4) * (1 + np.abs(K).max())}
    sources, targets = (
        Ragged.join([rng.integers(rows, size=size) for size in sizes])
        for sizes in ([25, 0, 3, 50], [70, 5, 0, 129])
    )
    coefficients = rng.normal(size=(len(sources.items), 3))
    coefficients *= rng.random(coefficients.shape) < [1, 0.5, 0.03]
    products = matrix.product(sources, targets, coefficients, Team(2))
    starts = bounds_of(sources.spread(padded(targets.sizes, matrix.dtype)))
    out = np.empty(starts[-1], matrix.dtype)
    matrix.fill(sources, targets, out, starts[:-1], Team(2))
    for s in range(4):
        block = K[np.ix_(sources.segment(s), targets.segment(s))]
        own, across = slice(*sources.bounds[s : s + 2]), slice(*targets.bounds[s : s + 2])
        np.testing.assert_allclose(products[across], block.T @ coefficients[own], **close)
        for start, values in zip(starts[own], block, strict=True):
            np.testing.assert_allclose(out[start : start + len(values)], values, **close)
    np.testing.assert_allclose(matrix.diagonal, K.diagonal(), **close)
    np.testing.assert_allclose(kernel(container(X)), K, **close)


def all_values(matrix):
    sources, targets = (len(rows.embedding.norms) for rows in (matrix.sources, matrix.targets))
    everything = (Ragged.single(np.arange(count)) for count in (sources, targets))
    return matrix.product(*everything, np.eye(sources), Team(2)).T


@given(
    case=st.sampled_from([KERNELS[0], KERNELS[2], KERNELS[3]]),
    columns=st.sampled_from([61, 200]),
    top=st.sampled_from([1, 16, 255]),
    filled=st.sampled_from([0.25, 1.0]),
    offset=st.sampled_from([0, -0.5, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_rows_on_a_grid_are_bytes(case, columns, top, filled, offset, dtype, container):
    rng = np.random.default_rng(0)
    points = rng.integers(1, top + 1, (150, columns)) * (rng.random((150, columns)) < filled - 0.01)
    X = (points / top + offset).astype(dtype)
    K = case[1](X.astype(float))
    with patch("widemargin.backends.tiled.HAS_BYTE_PRODUCTS", True):
        matrix = tiled(case[0], container(X)).fast
    if (top > 1 and filled == 1) or (columns == 200 and filled < 1):  # else few values differ
        assert isinstance(matrix.sources, ByteRows)
    np.testing.assert_allclose(all_values(matrix), K, atol=1e-5 * np.abs(K).max())


@pytest.mark.parametrize("stray", [0.5001, 256 / 255, -1 / 255, 1e6])
def test_one_value_off_the_grid_is_never_rounded(stray):
    X = np.random.default_rng(0).integers(256, size=(100, 90)) / 255
    Z = X.copy()
    Z[77, 13] = stray
    with patch("widemargin.backends.tiled.HAS_BYTE_PRODUCTS", True):
        on_grid = tiled(RBF(0.1), X)
        assert isinstance(on_grid.fast.targets, ByteRows)
        for rows, matrix in ((X, on_grid.against(Z, Team())), (Z, tiled(RBF(0.1), Z))):
            assert stray in (256 / 255, -1 / 255) or not isinstance(matrix.fast.targets, ByteRows)
            expected = pairwise.rbf_kernel(rows, Z, gamma=0.1)
            np.testing.assert_allclose(all_values(matrix.fast), expected, atol=3e-6)


def test_the_widest_rows_of_bytes_do_not_overflow():
    X = np.random.default_rng(0).integers(256, size=(4, MOST_COLUMNS)) * 1.0
    X[0], X[1] = 0, 255
    with patch("widemargin.backends.tiled.HAS_BYTE_PRODUCTS", True):
        matrix = tiled(RBF(1e-9), X).fast
    assert isinstance(matrix.sources, ByteRows)
    np.testing.assert_allclose(all_values(matrix), pairwise.rbf_kernel(X, gamma=1e-9), rtol=1e-6)


def test_exponential_is_exact_to_rounding():
    X = np.linspace(0, 8, 500)[:, None]
    origin, everything = Ragged.single(np.array([0])), Ragged.single(np.arange(500))
    values = tiled(RBF(1.0), X).product(origin, everything, np.ones((1, 1)), Team())
    np.testing.assert_allclose(values, np.exp(-(X**2)), rtol=1e-13)


def test_layout_follows_the_numbers_not_the_container():
    rng = np.random.default_rng(0)
    one_hot = np.eye(40)[rng.integers(40, size=300)] * 3 - 1
    assert tiled(RBF(0.1), one_hot).sources.layout.is_sparse
    assert not tiled(
        RBF(0.1), sparse.csr_array(rng.normal(size=(300, 40)))
    ).sources.layout.is_sparse


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_far_clusters_keep_their_inner_distances(container):
    X = np.zeros((90, 40))
    X[:, 0] = np.random.default_rng(0).normal(size=90)
    X[:30, 1] = 1e9
    everything = Ragged.single(np.arange(90))
    values = tiled(RBF(1.0), container(X)).product(everything, everything, np.eye(90), Team())
    np.testing.assert_allclose(values, np.exp(-((X[:, None] - X) ** 2).sum(axis=2)), atol=1e-12)


@pytest.mark.parametrize("budget", [0, 40_000, 10**8])
@pytest.mark.parametrize("stored", [False, True])
def test_a_cache_of_any_size_changes_nothing(budget, stored):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 4))
    K, matrix = pairwise.rbf_kernel(X, gamma=0.3), tiled(RBF(0.3), X)
    matrix = StoredMatrix.compute(matrix, Team(2)) if stored else matrix
    rows = rng.integers(2500, size=2400)
    active = Ragged.join([np.arange(100), np.arange(200, 2400)])
    cached = ActiveMatrix(matrix, rows, active, budget, Team(2))
    for _ in range(4):
        entries = Ragged.join([rng.choice(active.segment(s)[:40], 11) for s in (0, 1)])
        weights = rng.normal(size=(22, 1))
        square = cached.block(entries)
        square.fetch(Ragged(np.arange(22), entries.bounds))
        blocks, corners = square.values, square.starts[::11]
        products = cached.product(entries, weights)
        for s in (0, 1):
            own, stride = rows[entries.segment(s)], padded(11, np.float64)
            block = blocks[corners[s] :][: 11 * stride].reshape(11, stride)[:, :11]
            np.testing.assert_allclose(block, K[np.ix_(own, own)], atol=1e-12)
            expected = K[np.ix_(rows[active.segment(s)], own)] @ weights[11 * s :][:11]
            np.testing.assert_allclose(
                products[slice(*active.bounds[s : s + 2])], expected, atol=1e-11
            )


@given(seed=st.integers(0, 1000), container=st.sampled_from([np.asarray, sparse.csr_array]))
def test_copies_are_the_rows_that_numpy_finds_equal(seed, container):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, size=(300, 3)) * np.array([1.0, -1.0, 1e-300])
    classes, keys = rng.integers(3, size=300), rng.integers(2, size=(300, 1)) * 1.0
    groups = find_copies(container(X), np.arange(300), classes, keys, Team(2)).groups
    whole = np.c_[X + 0.0, classes, keys]
    assert len(groups.sizes) == len(np.unique(whole, axis=0))
    assert (whole[groups.items] == groups.spread(whole[groups.items[groups.bounds[:-1]]])).all()
    assert (np.diff(classes[groups.items]) >= 0).all()


ON_ANOTHER_CPU = """
import numpy as np
from sklearn import svm
from widemargin import SVC
from widemargin.runtime.simd import REGISTER_BYTES
rng = np.random.default_rng(0)
for columns, filled in ((5, 1), (40, 1), (60, 0.1)):
    X = rng.normal(size=(700, columns)) * (rng.random((700, columns)) < filled)
    y = X[:, :5].sum(axis=1) + rng.normal(size=700) > 0
    ours, theirs = SVC().fit(X, y), svm.SVC(tol=1e-6).fit(X, y)
    assert np.abs(ours.decision_function(X) - theirs.decision_function(X)).max() < 5e-3
print(REGISTER_BYTES)
"""


@pytest.mark.parametrize(
    ("name", "features", "width"), [("generic", "", 16), ("haswell", "+avx,+avx2,+fma", 32)]
)
def test_other_cpus(name, features, width):
    from numba.core.codegen import get_host_cpu_features

    if features and (platform.machine() != "x86_64" or "+avx2" not in get_host_cpu_features()):
        pytest.skip("this CPU cannot run AVX2")
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", ON_ANOTHER_CPU]
    assert int(subprocess.check_output(command, env=os.environ | target)) == width
