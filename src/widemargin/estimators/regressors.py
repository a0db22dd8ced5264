"""`SVR` and `NuSVR`."""

from typing import Any, Self

import numpy as np

from widemargin.estimators.base import squeezed
from widemargin.estimators.kernel_machine import KernelMachine
from widemargin.estimators.parameters import POSITIVE
from widemargin.estimators.spread import Regressor, lazy_on_dask
from widemargin.estimators.validation import check_numbers, check_target, check_weights
from widemargin.problems.formulations import Formulation, HardTube, NuTube, Tasks, Tube
from widemargin.runtime.arrays import Array

UNREACHABLE_C = 1e12


class KernelRegressor(Regressor, KernelMachine):
    _sides = ("inside", "outside")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _formulation(self) -> Formulation:
        if np.inf == self.C:
            return HardTube(UNREACHABLE_C, float(self.epsilon))
        return Tube(float(self.C), float(self.epsilon))

    def _check_targets(self, y: Any, rows: int) -> Array:
        return check_numbers("y", check_target(self, y, rows, several=True)).reshape(rows, -1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` may have a column for each of several targets."""
        with self._fitting() as settings, self._training_rows(X) as X:
            targets = self._check_targets(y, X.shape[0])
            weights = check_weights(sample_weight, len(targets))
            training = self._training_set(X, weights, settings, targets=targets)
            tasks, columns = Tasks.for_columns(training.targets, training.weights)
            machines, _ = self._train(training, self._formulation(), tasks, columns, settings)
            self._publish(training, tasks, columns, machines)
            self.margin_width_ = 2 * machines.reach
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        return self.margins(X)

    def signed_distance(self, X: Any, y: Any) -> Array:
        """How far each target lies above the middle of the tube: y - f(x)."""
        return squeezed(self._residuals(X, y))

    def _residuals(self, X: Any, y: Any) -> Array:
        scores = self._scores(X)
        targets = self._check_targets(y, len(scores))
        if targets.shape != scores.shape:
            raise ValueError(f"y has {targets.shape[1]} targets; the model has {scores.shape[1]}.")
        return targets - scores

    def _clearance(self, X: Any, y: Any) -> Array:
        return -(np.abs(self._residuals(X, y)) - self._reach)


class SVR(KernelRegressor):
    """Support vector regression: errors within a tube of half-width `epsilon` cost nothing.

    It minimises `½‖w‖² + C Σ weight · max(0, |y - f(x)| - epsilon)`, and stands in for
    `sklearn.svm.SVR`.
    """

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: float | str = "scale",
        coef0: float = 0.0, tol: float = 1e-3, C: float = 1.0, epsilon: float = 0.1,
        shrinking: bool = True, cache_size: float | None = None, verbose: bool = False,
        max_iter: int = -1, warm_start: bool = False, n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())


class NuSVR(KernelRegressor):
    """Support vector regression with the tube that leaves at most a share `nu` of the rows outside.

    It stands in for `sklearn.svm.NuSVR`.
    """

    _rules = {"C": POSITIVE}  # noqa: RUF012

    def __init__(
        self, *, nu: float = 0.5, C: float = 1.0, kernel: Any = "rbf", degree: int = 3,
        gamma: float | str = "scale", coef0: float = 0.0, shrinking: bool = True,
        tol: float = 1e-3, cache_size: float | None = None, verbose: bool = False,
        max_iter: int = -1, warm_start: bool = False, n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def _formulation(self) -> Formulation:
        return NuTube(float(self.C), float(self.nu))
