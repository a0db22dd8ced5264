"""`OneClassSVM`."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin.estimators.kernel_machine import BoundaryMachine
from widemargin.estimators.spread import lazy_on_dask
from widemargin.estimators.validation import check_weights
from widemargin.problems.formulations import OneClass, Tasks
from widemargin.problems.training_set import TrainingSet
from widemargin.runtime.arrays import Array


class OneClassSVM(OutlierMixin, BoundaryMachine):
    """Finds outliers: at most a share `nu` of the training rows fall outside its boundary.

    It stands in for `sklearn.svm.OneClassSVM`.
    """

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: float | str = "scale",
        coef0: float = 0.0, tol: float = 1e-3, nu: float = 0.5, shrinking: bool = True,
        cache_size: float | None = None, verbose: bool = False, max_iter: int = -1,
        warm_start: bool = False, n_jobs: int | None = None, device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        with self._fitting() as settings, self._training_rows(X) as X:
            training = self._training_set(X, check_weights(sample_weight, X.shape[0]), settings)
            tasks, columns = Tasks.for_columns(
                np.ones((len(training.weights), 1)), training.weights
            )
            formulation = OneClass(float(self.nu), settings.tol)
            machines, _ = self._train(training, formulation, tasks, columns, settings)
            self._publish(training, tasks, columns, machines)
            self.offset_ = -self.intercept_
            self.margin_width_ = self._width(machines.reach)
        return self

    def _rounding_share(self, training: TrainingSet) -> float:
        return min(1.0, float(self.nu * training.weights.sum())) / 4  # the intercept's allowance

    @lazy_on_dask
    def decision_function(self, X: Any) -> Array:
        """Positive for an inlier, and negative for an outlier."""
        return self.margins(X)

    @lazy_on_dask
    def score_samples(self, X: Any) -> Array:
        return self.margins(X) + self.offset_

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        """+1 for an inlier, and -1 for an outlier."""
        return np.where(self.margins(X) > 0, 1, -1)

    def _clearance(self, X: Any, y: Any) -> Array:
        return self._scores(X)
