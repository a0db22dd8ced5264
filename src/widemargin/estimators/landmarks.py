"""`LandmarkFeatures`, `LandmarkSVC` and `LandmarkSVR`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from widemargin.backends.landmarks import similarities_of
from widemargin.backends.matrix import OVERFLOW
from widemargin.backends.statistics import all_finite
from widemargin.estimators.base import predicting_team, team_of
from widemargin.estimators.parameters import (
    COUNT,
    KERNEL_NAMES,
    OWN_KERNEL,
    Rule,
    check_parameters,
    one_of,
)
from widemargin.estimators.primal import PrimalClassifier, PrimalMachine, PrimalRegressor
from widemargin.estimators.spread import lazy_on_dask, weighted_on_workers
from widemargin.estimators.validation import check_kernel_rows, check_weights
from widemargin.kernels.base import Features, as_rows
from widemargin.kernels.standard import as_kernel
from widemargin.problems.affine import Affine
from widemargin.problems.expansion import Expansion
from widemargin.problems.landmarks import (
    MOST_LANDMARKS,
    distinct_sample,
    landmark_operator,
    weighted_rows,
    weighted_variance,
    whitening,
)
from widemargin.runtime.arrays import Array, Rows, rows_in_use
from widemargin.runtime.cluster import is_dask
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.dual import Settings

ROWS_PER_CLUSTER, CLUSTERING_STEPS = 30, 10
_LANDMARK_RULES = {
    "kernel": one_of(*KERNEL_NAMES) | OWN_KERNEL,
    "n_landmarks": COUNT,
    "landmarks": one_of("random", "kmeans", "all")
    | Rule(lambda v: not isinstance(v, str) and hasattr(v, "__len__"), "some rows"),
}


class _HasLandmarks(BaseEstimator):
    def _check_rows(self, X: Any, reset: bool) -> Rows:
        return check_kernel_rows(self, X, reset, as_kernel(self.kernel) if reset else self.kernel_)

    def _place_landmarks(self, X: Rows, weights: Array, team: Team) -> None:
        """Set `kernel_` and `landmarks_`."""
        rows = weighted_rows(weights)
        features = Features(
            X.shape[1] if X.ndim == 2 else None,
            getattr(self, "feature_names_in_", None),
            lambda columns: weighted_variance(X, weights, columns),
        )
        self.kernel_ = as_kernel(self.kernel, self.gamma, self.degree, self.coef0).bind(features)
        method = self.landmarks if isinstance(self.landmarks, str) else "own"
        count = len(rows) if method == "all" else min(self.n_landmarks, len(rows))
        if method == "own":
            landmarks = self._own_landmarks()
            count = landmarks.shape[0]
        if count > MOST_LANDMARKS:
            raise ValueError(
                f"{count:,} landmarks are more than the limit of {MOST_LANDMARKS:,}. Their matrix "
                "grows with the square of their number; the exact SVC or SVR needs no such matrix."
            )
        shuffler = check_random_state(0 if self.random_state is None else self.random_state)
        if method == "all":
            landmarks = X[np.asarray(rows)]
        elif method == "random":
            landmarks = distinct_sample(X, weights, count, shuffler, team)[0]
        elif method == "kmeans":
            landmarks = _cluster_centres(X, weights, count, shuffler, team)
        self.landmarks_ = landmarks.astype(np.float64) if self.kernel_.is_built_in else landmarks

    def _own_landmarks(self) -> Rows:
        if not self.kernel_.is_built_in:
            return as_rows(self.landmarks)
        landmarks = check_array(
            self.landmarks, accept_sparse="csr", dtype=np.float64, order="C", input_name="landmarks"
        )
        names = getattr(self, "feature_names_in_", None)
        if landmarks.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The landmarks have {landmarks.shape[1]} columns; X has {self.n_features_in_}."
            )
        if names is not None and list(getattr(self.landmarks, "columns", names)) != list(names):
            raise ValueError("The landmarks must have the same columns as X, in the same order.")
        return landmarks


def _cluster_centres(
    X: Rows, weights: Array, count: int, shuffler: np.random.RandomState, team: Team
) -> Rows:
    """A few steps of k-means on a sample spread the landmarks nearly as well as many on all."""
    from sklearn.cluster import KMeans

    if X.ndim != 2:
        raise ValueError("landmarks='kmeans' needs rows of numbers.")
    rows, totals = distinct_sample(X, weights, ROWS_PER_CLUSTER * count, shuffler, team)
    if rows.shape[0] <= count:
        return rows
    kmeans = KMeans(
        count, init="random", n_init=1, max_iter=CLUSTERING_STEPS, random_state=shuffler
    )
    # Its threads add their sums in whatever order they finish; one thread gives the same bits.
    with threadpool_limits(1, "openmp"):
        return kmeans.fit(rows, sample_weight=totals).cluster_centers_


class LandmarkFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _HasLandmarks):
    """Turns each row into its kernel values against some landmarks. See docs/landmarks.md."""

    def __init__(
        self, n_landmarks: int = 500, *, landmarks: Any = "random", kernel: Any = "rbf",
        gamma: float | str = "scale", degree: int = 3, coef0: float = 0.0,
        random_state: Any = None, n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self.n_landmarks, self.landmarks, self.random_state = n_landmarks, landmarks, random_state
        self.kernel, self.gamma, self.degree, self.coef0 = kernel, gamma, degree, coef0
        self.n_jobs, self.device = n_jobs, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_parameters(self, _LANDMARK_RULES)
        if is_dask(X):
            with weighted_on_workers(self, X, sample_weight) as (X, weights):
                self._place_landmarks(X, weights, team_of(self))
        else:
            X = self._check_rows(X, reset=True)
            self._place_landmarks(X, check_weights(sample_weight, X.shape[0]), team_of(self))
        self._n_features_out = self.landmarks_.shape[0]
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        X, team = self._check_rows(X, reset=False), predicting_team(self)
        values = similarities_of(self.kernel_, X, self.landmarks_, team).values(team)
        if not all_finite(values):
            raise ValueError(OVERFLOW)
        return values


class _OnLandmarks(_HasLandmarks, PrimalMachine):
    def _fit_loss(self, X: Rows, weights: Array, loss: Any, settings: Settings) -> None:
        self._place_landmarks(X, weights, settings.team)
        kernel, landmarks = self.kernel_, self.landmarks_
        with single_threaded_blas():
            basis = (
                whitening(kernel, landmarks, settings.team) if self.penalty == "kernel" else None
            )
            operator = landmark_operator(kernel, X, weights, landmarks, basis, settings)
        model = self._solve(operator, loss, settings, has_free_intercept=True, is_collinear=True)
        theta = model.weights
        if basis is not None:
            theta = np.zeros((len(theta), landmarks.shape[0]))
            theta[:, basis.used] = model.weights @ basis.matrix.T
        self._publish(Affine(theta, model.intercepts))
        used = rows_in_use(np.atleast_2d(self.coef_).T)
        coefficients = np.atleast_2d(self.coef_).T[used]
        self._model = Expansion(
            kernel, landmarks[used], coefficients, self.intercept_, tolerance=1e-4
        )


class LandmarkSVC(_OnLandmarks, PrimalClassifier):
    """A kernel classifier for very many rows: a linear one on their similarities to landmarks.

    `penalty` is `"kernel"` (θᵀMθ, with M the landmarks' kernel matrix), `"l2"` (θᵀθ) or `"l1"`.
    """

    _rules = {**PrimalClassifier._rules, **_LANDMARK_RULES, "penalty": one_of("kernel", "l2", "l1")}  # noqa: RUF012

    def __init__(
        self, n_landmarks: int = 500, *, landmarks: Any = "random", kernel: Any = "rbf",
        gamma: float | str = "scale", degree: int = 3, coef0: float = 0.0, C: float = 1.0,
        loss: str = "squared_hinge", penalty: str = "kernel", multi_class: str = "ovr",
        class_weight: Any = None, tol: float = 1e-4, max_iter: int = -1,
        cache_size: float | None = None, random_state: Any = None, verbose: bool = False,
        n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())


class LandmarkSVR(_OnLandmarks, PrimalRegressor):
    """Kernel regression for very many rows: a linear model on their similarities to landmarks."""

    _rules = {**PrimalRegressor._rules, **_LANDMARK_RULES, "penalty": one_of("kernel", "l2", "l1")}  # noqa: RUF012

    def __init__(
        self, n_landmarks: int = 500, *, landmarks: Any = "random", kernel: Any = "rbf",
        gamma: float | str = "scale", degree: int = 3, coef0: float = 0.0, C: float = 1.0,
        epsilon: float = 0.1, loss: str = "epsilon_insensitive", penalty: str = "kernel",
        tol: float = 1e-4, max_iter: int = -1, cache_size: float | None = None,
        random_state: Any = None, verbose: bool = False, n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())
