"""Learned kernel weights against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from reference import blobs, feature_map, minimum, waves

from widemargin import SVC, MultipleKernelSVC, MultipleKernelSVR
from widemargin.kernels import RBF, Laplacian, Linear, Perceptron, Sigmoid

KERNELS = [RBF(0.5, columns=[0, 1]), 0.3 * Linear(), Laplacian(0.3, columns=[2, 3]), RBF(0.1)]


@pytest.mark.parametrize("p", [1, 2, 4])
@pytest.mark.parametrize(
    ("task", "cache_size"), [("two", None), ("three", None), ("tube", None), ("two", 1e-3)]
)
def test_the_optimum(p, task, cache_size):
    X, y = waves(0, 50, 4) if task == "tube" else blobs(0, 50, 4, 2 if task == "two" else 3)
    estimator = MultipleKernelSVR if task == "tube" else MultipleKernelSVC
    model = estimator(KERNELS, p=p, C=2, tol=1e-5, cache_size=cache_size).fit(X, y)

    pairs = [(0, 1), (0, 2), (1, 2)] if task == "three" else [(1, 0)]
    maps = [feature_map(kernel(X)) for kernel in KERNELS]
    normals = [cp.Variable((features.shape[1], len(pairs))) for features in maps]
    theta, b = cp.Variable(len(KERNELS), nonneg=True), cp.Variable(len(pairs))
    scores = sum(features @ W for features, W in zip(maps, normals, strict=True))
    if task == "tube":
        loss = cp.sum(cp.pos(cp.abs(y - scores[:, 0] - b[0]) - 0.1))
    else:
        loss = sum(
            cp.sum(cp.pos(1 - sign * (scores[y == c, k] + b[k])))
            for k, pair in enumerate(pairs)
            for c, sign in zip(pair, (1, -1), strict=True)
        )
    norms = sum(cp.quad_over_lin(W, theta[m]) for m, W in enumerate(normals))
    best = minimum(norms / 2 + 2 * loss, [cp.pnorm(theta, p) <= 1])
    assert model.objective_ == pytest.approx(best, rel=1e-4)
    assert model.objective_ - model.duality_gap_ <= best * (1 + 1e-7)
    np.testing.assert_allclose(model.kernel_weights_, theta.value, atol=1e-2)
    assert np.linalg.norm(model.kernel_weights_, p) == pytest.approx(1)


def test_p_of_one_drops_noise():
    X, y = blobs(0, 600, 8, classes=3, noise=0.1)
    model = MultipleKernelSVC([RBF(columns=[k, k + 1]) for k in (0, 2, 4, 6)], p=1, C=0.3).fit(X, y)
    assert model.kernel_weights_[1:].sum() < 0.01
    same = SVC(kernel=model.kernel_, C=0.3).fit(X, y)
    np.testing.assert_allclose(model.margins(X), same.margins(X), atol=3e-2)


def test_normalising_undoes_a_kernels_scale():
    X, y = blobs(0, 100, 4)
    fits = [
        MultipleKernelSVC([scale * Linear(), Perceptron(), "rbf"], normalize=True).fit(X, y)
        for scale in (1, 1e4)
    ]
    np.testing.assert_allclose(fits[0].kernel_weights_, fits[1].kernel_weights_, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernels": [Sigmoid()]}, "indefinite"),
        ({"kernels": []}, "non-empty"),
        ({"p": 0.5}, "least 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        MultipleKernelSVC(**options).fit(*blobs())
