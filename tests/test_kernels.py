"""Kernel objects, users' own kernels, and the Mercer check."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from reference import blobs
from sklearn.base import clone
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV, SVR, LandmarkSVC, NuSVC, OneClassSVM
from widemargin.kernels import (
    RBF,
    Definiteness,
    Kernel,
    Laplacian,
    Linear,
    Perceptron,
    Polynomial,
    Sigmoid,
    check_mercer,
)

X, y = blobs(0, 150, 4, classes=3)


class Spectrum(Kernel):
    """The number of substrings of one length that two texts share."""

    def __init__(self, length=2):
        self.length = length

    def block(self, X, Z):
        def parts(text):
            return {text[k : k + self.length] for k in range(len(text))}

        return np.array([[len(parts(x) & parts(z)) for z in Z] for x in X], float)


class Cauchy(Kernel):
    def block(self, X, Z):
        return 1 / (1 + pairwise.euclidean_distances(X, Z, squared=True))


@pytest.mark.parametrize("estimator", [SVC, partial(NuSVC, nu=0.47), SVR, OneClassSVM])
@pytest.mark.parametrize(
    "kernel",
    [
        2 * RBF(gamma=0.1) + Laplacian(gamma=0.05) * Linear(),
        sum([RBF(sigma=[1, 2], columns=[0, 3]), Polynomial(2, coef0=1).on(slice(1, 3))]),
        (RBF(0.3, columns=[0]) * Laplacian(0.2, "euclidean")).on([2, 1]) + np.float64(3) * Linear(),
        Perceptron() + RBF(),
        0.5 * Cauchy().on([0, 1]) + RBF(),
    ],
)
def test_a_composed_kernel_equals_its_matrix(estimator, kernel):
    given = estimator(kernel="precomputed", tol=1e-7).fit(kernel(X), y)
    model = estimator(kernel=kernel, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(
        model.margins(X[:50] + 0.1), given.margins(model.kernel_(X[:50] + 0.1, X)), atol=1e-4
    )


def test_names_and_widths():
    np.testing.assert_allclose(RBF(sigma=2)(X), pairwise.rbf_kernel(X, gamma=1 / 8))
    np.testing.assert_allclose(RBF(sigma=[1, 2, 3, 4])(X), RBF(sigma=1)(X / [1, 2, 3, 4]))
    np.testing.assert_allclose(Laplacian()(X), Laplacian()(100 * X))
    for name, kernel in (("laplacian", Laplacian(0.3)), ("perceptron", Perceptron())):
        expected = SVC(kernel=kernel).fit(X, y).margins(X)
        np.testing.assert_array_equal(SVC(kernel=name, gamma=0.3).fit(X, y).margins(X), expected)


def test_columns_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = SVC(kernel=RBF(columns=["d", "a"]) + Linear().on("b")).fit(frame, y)
    numbered = SVC(kernel=RBF(columns=[3, 0]) + Linear().on(1)).fit(X, y)
    np.testing.assert_array_equal(named.margins(frame), numbered.margins(X))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(gamma=1, sigma=1), "not both"),
        (RBF(sigma=0), "above zero"),
        (RBF(gamma=[1, 2]), "each of its 4 columns"),
        (RBF(gamma=-1), "at least 0"),
        (RBF(columns=[4]), "X has 4"),
        (RBF(columns=["age"]), "no column names"),
        (RBF(columns=[]), "non-empty"),
        (-1 * RBF(), "weight must be"),
        (Polynomial(degree=1.5), "whole number"),
        (Laplacian(distance="l3"), "'l1' or 'euclidean'"),
    ],
)
def test_bad_kernels_are_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=kernel).fit(X, y)


def test_parameters_nest():
    model = SVC(kernel=2 * RBF(gamma=1.0) + Linear())
    grid = {"kernel__k1__kernel__gamma": [1e-2, 1e3], "kernel__k1__weight": [1, 1e3]}
    search = GridSearchCV(model, grid, cv=3).fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) > 1
    assert repr(clone(model).kernel) == "2 * RBF(gamma=1.0) + Linear()"


@pytest.mark.parametrize("kernel", [Spectrum(3), Spectrum(3).block, Spectrum(2) + 2 * Spectrum(3)])
@pytest.mark.parametrize(
    "model", [SVC(), SVC(probability=True), SVCCV(Cs=[1, 10], cv=2), LandmarkSVC(30)]
)
def test_a_kernel_over_strings(kernel, model):
    rng = np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list("abcd"), rng.integers(3, 9))) + "xyz" * (k % 2) for k in range(60)
    ]
    model = clone(model).set_params(kernel=kernel).fit(texts, np.arange(60) % 2)
    assert model.predict(["abcxyz", "dabc"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("kernel", "verdict", "definiteness"),
    [
        (RBF() * Linear(), "positive semidefinite", Definiteness.POSITIVE),
        (Perceptron() + RBF(), "conditionally positive definite", Definiteness.CONDITIONAL),
        (Sigmoid(gamma=1), "indefinite", Definiteness.INDEFINITE),
        (Perceptron() * Perceptron(), "indefinite", Definiteness.INDEFINITE),
    ],
)
def test_check_mercer(kernel, verdict, definiteness):
    report = check_mercer(kernel, X)
    assert (report.verdict, report.is_symmetric, kernel.definiteness) == (
        verdict,
        True,
        definiteness,
    )
    assert report.lowest_eigenvalue == pytest.approx(np.linalg.eigvalsh(kernel(X))[0], abs=1e-9)
    assert ("no proof" in str(report)) == (verdict != "indefinite")
    if not report.passed:
        c = report.witness.coefficients
        assert c @ kernel(X[report.witness.rows]) @ c == pytest.approx(report.witness.value)
        assert report.witness.value < 0


def test_check_mercer_samples_and_finds_asymmetry():
    many = blobs(rows=5000)[0]
    report = check_mercer(lambda A, B: A @ B.T + A[:, :1], many, max_rows=50)
    assert (report.verdict, report.rows_checked, report.rows) == ("not symmetric", 50, 5000)
    assert abs(np.diff(many[report.witness.rows, 0])) == pytest.approx(report.witness.value)
