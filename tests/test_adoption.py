"""Converting fitted scikit-learn models."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from libsvm_support import sample
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

PROBLEMS = [("SVC", ["b", "a"]), ("SVC", [5, -2, 9, 0]), ("NuSVC", [3, 1, 2])]
PROBLEMS += [("OneClassSVM", [1]), ("SVR", []), ("NuSVR", [])]


def assert_same_answers(model, fitted, Z):
    for method in ("predict", "decision_function", "score_samples"):
        if hasattr(fitted, method):
            found, wanted = getattr(model, method)(Z), getattr(fitted, method)(Z)
            assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind)
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)
            else:
                assert (found == wanted).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("name", "labels"), PROBLEMS, ids=str)
def test_a_kernel_machine_keeps_its_answers(name, labels, kernel, container, tmp_path):
    (X, y), Z = sample(labels), container(sample(labels, seed=1)[0])
    fitted = getattr(svm, name)(kernel=kernel, coef0=0.3).fit(container(X), y)
    model = wm.from_sklearn(fitted)
    assert type(model) is getattr(wm, name)
    assert (model.support_ == fitted.support_).all()
    assert model.n_support_.sum() == len(fitted.support_)
    wm.save(model, tmp_path / "model")
    for same in (model, pickle.loads(pickle.dumps(model)), wm.load(tmp_path / "model")):
        assert_same_answers(same, fitted, Z)
    if kernel == "linear":
        assert abs(model.coef_ - fitted.coef_).max() < 1e-9


@pytest.mark.parametrize(("name", "labels"), PROBLEMS, ids=str)
def test_a_precomputed_kernel(name, labels):
    X, y = sample(labels)
    fitted = getattr(svm, name)(kernel="precomputed").fit(rbf_kernel(X), y)
    assert_same_answers(wm.from_sklearn(fitted), fitted, rbf_kernel(X[:20] + 0.1, X))


@pytest.mark.parametrize(
    ("fitted", "labels"),
    [
        (svm.LinearSVC(), ["b", "a"]),
        (svm.LinearSVC(fit_intercept=False), [3, 1, 2]),
        (svm.LinearSVC(multi_class="crammer_singer", max_iter=10**5), [3, 1, 2]),
        (svm.LinearSVR(max_iter=10**5), []),
        (svm.SVC(break_ties=True), [3, 1, 2]),
        (svm.SVC(decision_function_shape="ovo", class_weight="balanced"), [3, 1, 2, 4]),
        (svm.SVR(epsilon=100), []),
        (make_pipeline(StandardScaler(), svm.SVC()), [3, 1, 2]),
        (GridSearchCV(make_pipeline(StandardScaler(), svm.SVR()), {"svr__C": [1, 9]}, cv=2), []),
    ],
)
def test_other_models_keep_their_answers_and_can_be_fitted_again(fitted, labels):
    X, y = sample(labels)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = wm.from_sklearn(fitted.fit(frame, y))
    assert_same_answers(model, fitted, frame + 0.1)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])
    before = copy.deepcopy(fitted)
    for again in (clone(model), model):
        assert again.fit(2 * frame, y).score(2 * frame, y) > fitted.score(frame, y) - 0.3
    assert_same_answers(fitted, before, frame)


def test_a_large_uncentred_job_keeps_its_digits():
    X, y = sample([1, 2, 3], rows=2000)
    fitted = svm.SVC(C=100, gamma=0.5, decision_function_shape="ovo").fit(X + 100, y)
    assert_same_answers(wm.from_sklearn(fitted), fitted, X + 100.1)


@pytest.mark.parametrize("labels", [[2, 1], [5, -2, 9, 0]])
def test_probabilities_are_kept_or_left_out(labels):
    X, y = sample(labels)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        fitted = svm.SVC(probability=True, random_state=0, class_weight={labels[0]: 3}).fit(X, y)
    model = wm.from_sklearn(fitted)
    np.testing.assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=6e-3)
    assert (model.predict(X) == model.classes_[model.predict_proba(X).argmax(axis=1)]).all()
    assert_same_answers(wm.from_sklearn(fitted, probability=False), fitted, X)


def test_the_geometry_is_worked_out_on_demand():
    X, y = sample([1, 2, 3])
    model, own = wm.from_sklearn(svm.SVC(tol=1e-6).fit(X, y)), wm.SVC(tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.signed_distance(X), own.signed_distance(X), atol=1e-4)
    np.testing.assert_allclose(model.slack(X, y), own.slack(X, y), atol=1e-4)


def test_what_cannot_be_converted_is_named():
    X, y = sample([1, 2, 3])
    with pytest.raises(TypeError, match="Ridge is not"):
        wm.from_sklearn(Ridge().fit(X, y))
    with pytest.raises(NotFittedError):
        wm.from_sklearn(svm.SVC())
    with pytest.raises(ValueError, match="callable kernel"):
        wm.from_sklearn(svm.SVC(kernel=rbf_kernel).fit(X, y))
    with pytest.raises(ValueError, match="zero weight"):
        wm.from_sklearn(svm.SVC().fit(X, y, sample_weight=1.0 * (y != 1)))
