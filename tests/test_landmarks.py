"""Landmark models against the exact machines, and against explicit features."""

import numpy as np
import pytest
from reference import blobs, waves
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVR, LandmarkFeatures, LandmarkSVC, LandmarkSVR, LinearSVC
from widemargin.backends import landmarks as backend
from widemargin.kernels import RBF, Laplacian, Linear

X, y = blobs(0, 150)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "perceptron", Laplacian(0.3) + Linear()])
def test_every_row_a_landmark_is_the_exact_machine(kernel):
    rows, new = np.r_[X, X[:20]], X[:40] + 0.2  # the copies make M singular
    options = {"kernel": kernel, "C": 2, "tol": 1e-8}
    labels = np.r_[y, y[:20]]
    model = LandmarkSVC(landmarks="all", loss="hinge", **options).fit(rows, labels)
    exact = SVC(**options).fit(rows, labels)
    np.testing.assert_allclose(
        model.decision_function(new), exact.decision_function(new), atol=2e-3
    )
    assert model.objective_ == pytest.approx(exact.objective_, rel=1e-6)
    targets = np.sin(rows[:, 0])
    model, exact = LandmarkSVR(landmarks="all", **options), SVR(**options)
    np.testing.assert_allclose(
        *(m.fit(rows, targets).predict(new) for m in (model, exact)), atol=2e-3
    )


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "exponential"])
@pytest.mark.parametrize("cache_size", [None, 1e-3])
def test_plain_penalties_are_linear_machines_on_the_features(penalty, loss, cache_size):
    options = {"penalty": penalty, "loss": loss, "tol": 1e-7}
    model = LandmarkSVC(landmarks=X[:15], gamma=0.5, cache_size=cache_size, **options).fit(X, y)
    plain = LinearSVC(**options).fit(rbf_kernel(X, X[:15], gamma=0.5), y)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-6)
    np.testing.assert_allclose(
        model.decision_function(X),
        rbf_kernel(X, X[:15], gamma=0.5) @ model.coef_[0] + model.intercept_,
    )


def test_kernel_logistic_regression():
    nystroem = Nystroem(gamma=0.5, n_components=30, random_state=0).fit(X)
    features = nystroem.transform(X)
    expected = LogisticRegression(tol=1e-10).fit(features, y).predict_proba(features)
    model = LandmarkSVC(landmarks=nystroem.components_, gamma=0.5, loss="logistic", tol=1e-10)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
def test_features_made_in_chunks_from_a_mapped_array(tmp_path, monkeypatch, multi_class):
    rows, labels = blobs(0, 1500, classes=3)
    np.save(tmp_path / "rows.npy", rows.astype(np.float32))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = LandmarkSVC(20, multi_class=multi_class, tol=1e-8)
    expected = model.fit(np.array(mapped), labels).decision_function(rows)
    monkeypatch.setattr(backend, "CHUNK_VALUES", 1)
    model.set_params(cache_size=1e-3).fit(mapped, labels)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=2e-3)


@pytest.mark.parametrize("method", ["random", "kmeans"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_choosing_landmarks(method, container):
    rows = container(X.repeat(3, axis=0))
    first, same, other = (
        LandmarkFeatures(25, landmarks=method, kernel=RBF(0.4), random_state=seed).fit(rows)
        for seed in (1, 1, 2)
    )
    features = first.transform(rows)
    np.testing.assert_allclose(features, rbf_kernel(rows, first.landmarks_, gamma=0.4), atol=1e-12)
    assert np.unique(features, axis=1).shape == (450, 25)
    np.testing.assert_array_equal(features, same.transform(rows))
    assert not np.allclose(features, other.transform(rows))


def test_regression_is_close_to_exact():
    rows, targets = waves(rows=2000)
    assert (
        LandmarkSVR(100).fit(rows, targets).score(rows, targets)
        > SVR().fit(rows, targets).score(rows, targets) - 0.01
    )


def test_refusals():
    with pytest.raises(ValueError, match="limit of 20,000"):
        LandmarkSVC(landmarks="all").fit(*blobs(rows=20_001))
    with pytest.raises(ValueError, match="penalty='l2'"):
        LandmarkSVC(kernel="sigmoid").fit(X, y)
    with pytest.raises(ValueError, match="2 columns; X has 3"):
        LandmarkSVC(landmarks=X[:5, :2]).fit(X, y)
