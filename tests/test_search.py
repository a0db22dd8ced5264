"""The searches against GridSearchCV around the plain estimators."""

import numpy as np
import pandas as pd
import pytest
from reference import blobs, waves
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVCCV, SVR, SVRCV
from widemargin.kernels import RBF
from widemargin.problems.refinement import Axis, climb

CS, GAMMAS = [10, 0.1, 1], [0.1, 2]


def assert_same_search(ours, theirs):
    for name in ("split0_test_score", "mean_test_score", "std_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-5)
    assert ours.best_index_ == theirs.best_index_
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-5)


def uses_the_model(model, X, y):
    return -len(model.support_) + (model.predict(X[:3] + 1) == 1).sum()


@pytest.mark.parametrize(
    ("classes", "search", "plain"),
    [
        (2, {}, {}),
        (4, {"return_train_score": True}, {}),
        (2, {"scoring": "roc_auc", "cv": ShuffleSplit(3, test_size=0.3, random_state=0)}, {}),
        (4, {"scoring": "f1_macro", "cv": 3}, {"class_weight": "balanced"}),
        (4, {"cv": 3}, {"multi_class": "ovr"}),
        (3, {"scoring": "neg_log_loss", "cv": 2}, {"probability": True}),
        (2, {"scoring": uses_the_model, "cv": 2}, {}),
        (3, {}, {"kernel": "laplacian"}),
    ],
)
@pytest.mark.parametrize("columns", [3, 100])
def test_classification_as_grid_search(classes, search, plain, columns):
    X, y = blobs(0, 200, columns, classes)
    X[:, 3:] /= 10
    X, y = np.r_[X, X[:30]], np.array(list("abcd"))[np.r_[y, y[:30]]]
    ours = SVCCV(Cs=CS, gammas=GAMMAS, tol=1e-7, **search, **plain).fit(X, y)
    theirs = GridSearchCV(SVC(tol=1e-7, **plain), {"C": CS, "gamma": GAMMAS}, **search).fit(X, y)
    assert_same_search(ours, theirs)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
    assert ours.score(X, y) == theirs.score(X, y)
    if "return_train_score" in search:
        np.testing.assert_allclose(*(s.cv_results_["mean_train_score"] for s in (ours, theirs)))


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("targets", [1, 2])
def test_regression_with_groups_and_weights(scoring, targets):
    X, y = waves(rows=150)
    y = y if targets == 1 else np.c_[y, y**2]
    fit = {"groups": np.arange(150) // 7, "sample_weight": np.arange(150) % 4}
    options, grid = {"cv": GroupKFold(3), "scoring": scoring}, {"C": CS, "gamma": GAMMAS}
    ours = SVRCV(Cs=CS, gammas=GAMMAS, epsilons=[0.05, 0.3], tol=1e-7, **options).fit(X, y, **fit)
    theirs = GridSearchCV(SVR(tol=1e-7), grid | {"epsilon": [0.05, 0.3]}, **options).fit(
        X, y, **fit
    )
    assert_same_search(ours, theirs)
    assert ours.best_params_ == theirs.best_params_


def test_scaling_is_learned_inside_each_fold():
    X, y = blobs(rows=150)
    X = pd.DataFrame(X * [1, 100, 0.01], columns=list("abc"))
    X.iloc[0] *= 50  # it would change every fold's scale if it leaked
    ours = SVCCV(Cs=CS, gammas=GAMMAS, scale=True, scoring="roc_auc", tol=1e-7).fit(X, y)
    pipeline, grid = (
        make_pipeline(StandardScaler(), SVC(tol=1e-7)),
        {"svc__C": CS, "svc__gamma": GAMMAS},
    )
    theirs = GridSearchCV(pipeline, grid, scoring="roc_auc").fit(X, y)
    assert_same_search(ours, theirs)
    np.testing.assert_allclose(ours.margins(X), theirs.decision_function(X), atol=1e-5)
    assert SVCCV(scale=True, kernel=RBF(columns=["a", "b"])).fit(X, y).best_score_ > 0.8


def test_auto_scales_where_that_scores_better():
    """The boundary must be curved: a linear machine does as well on unscaled columns."""
    X, y = make_moons(200, noise=0.15, random_state=0)
    search = SVCCV(scale="auto").fit(X * [1, 1000], y)
    assert search.best_params_["scale"]
    assert search.best_score_ > SVCCV().fit(X * [1, 1000], y).best_score_ + 0.05


@pytest.mark.parametrize("kernel", ["precomputed", "linear"])
def test_kernels_with_no_gamma(kernel):
    X, y = blobs(rows=150, classes=3)
    X = rbf_kernel(X) if kernel == "precomputed" else X + 50
    ours = SVCCV(Cs=CS, kernel=kernel, tol=1e-7).fit(X, y)
    assert_same_search(ours, GridSearchCV(SVC(kernel=kernel, tol=1e-7), {"C": CS}).fit(X, y))
    with pytest.raises(ValueError, match="has no gamma"):
        SVCCV(gammas=[1], kernel=kernel).fit(X, y)


def test_a_class_that_a_fold_lacks():
    X, y = blobs(rows=90, classes=3)
    cv = [((y != 2).nonzero()[0], np.arange(90))]
    expected = SVC(gamma=0.5).fit(X[y != 2], y[y != 2]).score(X, y)
    assert SVCCV(Cs=[1], gammas=[0.5], cv=cv).fit(X, y).best_score_ == pytest.approx(expected)


def test_the_climb_passes_an_edge_that_wins():
    tried = []

    def evaluate(points):
        tried.extend(points)
        return [-((c - 9) ** 2) - (g + 7) ** 2 for c, g in points]

    climb([Axis.around(1, (0, 2), -20, 20), Axis.around(1, (0, 2), -20, 20)], evaluate)
    assert (9, -7) in tried
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_no_grid_follows_the_datas_own_scale(scale):
    X, y = make_moons(400, noise=0.2, random_state=0)
    search = SVCCV().fit(X * scale, y)
    assert search.best_score_ > 0.95
    assert search.best_params_["kernel"] == "rbf"
    X, y = waves(rows=200)
    assert SVRCV().fit(X * scale, y * 1e3).best_score_ > 0.85


def test_linear_is_favoured_where_features_outnumber_rows():
    X, y = blobs(rows=80, columns=300)
    assert SVCCV().fit(X + 0.25 * y[:, None], y).best_params_["kernel"] == "linear"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("C", "gamma", "verdict", "remedy"),
    [
        (0.01, 1e-4, "high bias", "Raise C"),
        (1000, 500, "high variance", "Lower C"),
        (10, 0.5, "neither", "No change"),
    ],
)
def test_diagnosis(seed, C, gamma, verdict, remedy):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 2))
    y = X[:, 0] * X[:, 1] + 0.05 * rng.normal(size=400)
    for search in (
        SVCCV(Cs=[C], gammas=[gamma]).fit(X, y > 0),
        SVRCV(Cs=[C], gammas=[gamma], epsilons=[0.05]).fit(X, y),
    ):
        assert search.diagnosis_.verdict == verdict
        assert remedy in str(search.diagnosis_)


def test_learning_curve():
    X, y = make_moons(500, noise=0.2, random_state=0)
    curve = SVCCV(Cs=[100], gammas=[10]).fit(X, y).learning_curve(X, y)
    assert curve.sizes.tolist() == [40, 80, 160, 280, 400]
    gaps = curve.training_scores - curve.validation_scores
    assert 0 < gaps[-1] < gaps[0]


@pytest.mark.parametrize(("to_beat", "highest"), [(-np.inf, 9), (0.03, 9), (2.0, 2)])
def test_a_climb_gives_up_only_where_it_trails(to_beat, highest):
    tried = []

    def evaluate(points):
        tried.extend(point[0] for point in points)
        return [point[0] / 100 for point in points]

    climb([Axis.around(1.0, (0,), 0, 9)], evaluate, to_beat)
    assert max(tried) == highest
