"""`LinearSVC`, `LinearSVR` and `l1_min_c`."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from widemargin.backends.operator import Operator
from widemargin.backends.spread import SpreadOperator, SpreadRows, dense_centre
from widemargin.backends.table import Table
from widemargin.estimators.parameters import check_parameters, one_of
from widemargin.estimators.primal import PrimalClassifier, PrimalMachine, PrimalRegressor
from widemargin.estimators.validation import (
    FLOATS,
    check_table,
    check_target,
    encode_labels,
)
from widemargin.problems.linear import (
    CLASSIFICATION_LOSSES,
    Affine,
    loss_named,
)
from widemargin.problems.multiclass import OneAgainstRest
from widemargin.runtime.arrays import Array, Rows, densified
from widemargin.solvers.dual import Settings

READ_IN_PLACE = (*FLOATS, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.bool_)


class _OnFeatures(PrimalMachine):
    def _check_rows(self, X: Any, reset: bool) -> Rows:
        return check_table(self, X, reset, READ_IN_PLACE, by_rows=reset)

    def _fit_loss(self, X: Rows, weights: Array, loss: Any, settings: Settings) -> None:
        has_free_intercept = bool(self.fit_intercept) and self.intercept_scaling is None
        constant = float(self.intercept_scaling or 1) if self.fit_intercept else 0.0
        table: Operator
        if isinstance(X, SpreadRows):
            centre = dense_centre(X) * has_free_intercept
            table, form = (
                SpreadOperator(X, partial(Table, constant=constant, centre=centre)),
                loss.form,
            )
        else:
            table = Table.prepared(X, constant, has_free_intercept, settings.team)
            table, form = table.take(weights.nonzero()[0]), loss
        shape = (form.targets.shape[1], X.shape[1])
        is_warm = self.warm_start and hasattr(self, "coef_") and self._model.weights.shape == shape
        start = self._model if is_warm else None
        model = self._solve(
            table, loss, settings, has_free_intercept=has_free_intercept, start=start
        )
        self._publish(model)
        if not self.fit_intercept:
            self.intercept_ = self.intercept_ if self.intercept_.any() else 0.0

    @property
    def _model(self) -> Affine:
        """Read from the public attributes, which users of scikit-learn may set by hand."""
        return Affine(np.atleast_2d(densified(self.coef_)), np.atleast_1d(self.intercept_))


class LinearSVC(_OnFeatures, PrimalClassifier):
    """The linear classifier. It minimises `½‖w‖²`, or `‖w‖₁`, plus `C Σ weight · loss(y f(x))`.

    It stands in for `sklearn.svm.LinearSVC`. See docs/linear.md.
    """

    def __init__(
        self, penalty: str = "l2", loss: str = "squared_hinge", *, dual: Any = "auto",
        tol: float = 1e-4, C: float = 1.0, multi_class: str = "ovr", fit_intercept: bool = True,
        intercept_scaling: float | None = None, class_weight: Any = None, verbose: int = 0,
        random_state: Any = None, max_iter: int = -1, warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which is smaller after an L1 fit."""
        self.coef_ = sparse.csr_matrix(self._fitted_model().weights)
        return self

    def densify(self) -> Self:
        self.coef_ = self._fitted_model().weights
        return self


class LinearSVR(_OnFeatures, PrimalRegressor):
    """Linear regression with the tube loss `max(0, |y - f(x)| - epsilon)` or its square.

    It stands in for `sklearn.svm.LinearSVR`. See docs/linear.md.
    """

    def __init__(
        self, *, epsilon: float = 0.0, tol: float = 1e-4, C: float = 1.0,
        loss: str = "epsilon_insensitive", fit_intercept: bool = True,
        intercept_scaling: float | None = None, dual: Any = "auto", verbose: int = 0,
        random_state: Any = None, max_iter: int = -1, penalty: str = "l2",
        warm_start: bool = False, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._keep_parameters(locals())


def l1_min_c(
    X: Any, y: Any, *, loss: str = "squared_hinge", fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:  # fmt: skip
    """The largest C at which `LinearSVC(penalty="l1")` still has all its weights at zero.

    `loss` is `"squared_hinge"`, `"logistic"` (or `"log"`) or `"exponential"`.
    """
    loss = "logistic" if loss == "log" else loss
    model = LinearSVC("l1", loss, fit_intercept=fit_intercept, intercept_scaling=intercept_scaling)
    check_parameters(model, model._rules | {"loss": one_of(*CLASSIFICATION_LOSSES[1:])})
    X = model._check_rows(X, reset=True)
    labels, classes = encode_labels(check_target(model, y, X.shape[0]))
    signs = OneAgainstRest(len(labels)).signs(classes)
    is_free = fit_intercept and intercept_scaling is None
    scores = np.zeros(signs.shape)
    if is_free:  # the best constant score
        mean = signs.mean(axis=0)
        scores += mean if loss == "squared_hinge" else np.arctanh(mean) * (1 + (loss == "logistic"))
    beta, _ = loss_named(loss, signs, np.ones(len(signs)), 1.0).respond(scores)
    constant = (intercept_scaling or 0.0) * fit_intercept
    table = Table.prepared(X, constant, is_free, model._team())
    strongest = np.abs(table.transposed_times(beta, model._team())).max()
    if strongest == 0:
        raise ValueError("Ill-posed l1_min_c calculation: l1 will always select zero coefficients.")
    return float(1 / strongest)
