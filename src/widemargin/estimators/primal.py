"""What the linear and landmark estimators share: a loss for the linear solvers, and its outputs."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from widemargin.backends.operator import Operator
from widemargin.backends.spread import SpreadRows
from widemargin.estimators.base import Machine
from widemargin.estimators.parameters import FLAG, NONE, POSITIVE, one_of
from widemargin.estimators.spread import Classifier, Labelled, Regressor, lazy_on_dask
from widemargin.estimators.validation import (
    check_numbers,
    check_target,
    check_weights,
    class_weights,
    encode_labels,
)
from widemargin.problems.formulations import CERTAIN_SCORE
from widemargin.problems.linear import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    Affine,
    fit_linear,
    loss_named,
)
from widemargin.problems.multiclass import OneAgainstRest
from widemargin.runtime.arrays import Array, Rows
from widemargin.solvers.dual import Settings
from widemargin.solvers.linear.losses import Loss

_SHARED_RULES = {
    "penalty": one_of("l1", "l2"),
    "dual": one_of("auto") | FLAG,
    "intercept_scaling": POSITIVE | NONE,
}


class PrimalMachine(Machine):
    """An estimator that fits the linear solvers to some features of the rows."""

    def _fit_loss(self, X: Rows, weights: Any, loss: Any, settings: Settings) -> None:
        """`loss` covers the rows whose weight is above zero. All three may be on a cluster."""
        raise NotImplementedError

    def _solve(self, operator: Operator, loss: Loss, settings: Settings, **options: Any) -> Affine:
        fit = fit_linear(operator, loss, settings, is_l1=self.penalty == "l1", **options)
        self.n_iter_, self.objective_, self.duality_gap_ = fit.steps, fit.objective, fit.gap
        self._warn_unless_converged(fit.status, f"a relative duality gap of {fit.relative_gap:.2g}")
        return fit.model

    def _publish(self, model: Affine) -> None:
        self.coef_ = model.weights
        self.intercept_: Any = model.intercepts


class PrimalClassifier(Classifier, PrimalMachine):
    _rules = _SHARED_RULES | {
        "loss": one_of(*CLASSIFICATION_LOSSES),
        "multi_class": one_of("ovr", "crammer_singer"),
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._fitting() as settings, self._training_rows(X) as X:
            if isinstance(X, SpreadRows):
                labelled = Labelled(self, X, y, sample_weight)
                factors = self._find_classes(*labelled.label_totals())
                self._fit_loss(
                    *labelled.losses(partial(copy.copy(self)._weighted_loss, factors)), settings
                )
            else:
                y, weights = (
                    check_target(self, y, X.shape[0]),
                    check_weights(sample_weight, X.shape[0]),
                )
                self._fit_loss(
                    X, *self._weighted_loss(self._find_classes(y, weights), y, weights), settings
                )
        return self

    def _find_classes(self, y: Array, weights: Array) -> Array:
        """Set `classes_`, and return each one's factor."""
        self.classes_, classes = encode_labels(y)
        factors = class_weights(self.class_weight, self.classes_, classes, weights)
        self._present = np.flatnonzero(np.bincount(classes, weights) * factors)
        return factors

    def _weighted_loss(self, factors: Array, y: Array, weights: Array) -> tuple[Array, Loss]:
        classes = self.classes_.searchsorted(y)
        weights = weights * factors[classes]
        ranks = self._present.searchsorted(classes[weights > 0])
        return weights, self._loss(ranks, weights[weights > 0], factors[self._present])

    def _loss(self, classes: Array, weights: Array, factors: Array) -> Loss:
        signs = OneAgainstRest(len(self._present)).signs(classes)
        if self.multi_class == "ovr":
            if (
                signs.shape[1] > 1
            ):  # as in LIBLINEAR, a class's weight counts only in its own machine
                weights = weights[:, None] / np.where(signs > 0, 1, factors[classes, None])
            return loss_named(self.loss, signs, weights, float(self.C))
        if self.penalty == "l1" or self.loss in ("logistic", "exponential"):
            raise ValueError(
                "multi_class='crammer_singer' has its own hinge loss and the L2 penalty. "
                f"Use multi_class='ovr' for penalty={self.penalty!r} with loss={self.loss!r}."
            )
        both = signs if signs.shape[1] > 1 else np.hstack([-signs, signs])
        return loss_named("crammer_singer", both, weights, float(self.C))

    def _publish(self, model: Affine) -> None:
        super()._publish(self._for_all_classes(model))

    def _for_all_classes(self, model: Affine) -> Affine:
        """One machine for two classes; else one for each, where a class of no weight never wins."""
        weights, intercepts = model.weights, model.intercepts
        if len(self.classes_) == 2:
            signs = np.array([[-1.0, 1.0]])[:, -len(weights) :]
            return Affine(signs @ weights, signs @ intercepts)
        if len(weights) == 1:
            weights, intercepts = np.vstack([-weights, weights]), np.append(-intercepts, intercepts)
        count = len(self.classes_)
        if len(self._present) == count:
            return Affine(weights, intercepts)
        # By columns, as a product with sparse rows reads them.
        full = Affine(np.zeros((weights.shape[1], count)).T, np.full(count, -CERTAIN_SCORE))
        full.weights[self._present], full.intercepts[self._present] = weights, intercepts
        return full

    @lazy_on_dask
    def decision_function(self, X: Any) -> Array:
        """Scores that are positive for `classes_[1]`, or one for each class."""
        return self.margins(X)

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return self.classes_.take(OneAgainstRest(len(self.classes_)).winners(scores, False))

    def _has_probabilities(self) -> bool:
        if self.loss != "logistic":
            raise AttributeError("Probabilities need loss='logistic'.")
        return True

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Array:
        scores = self._scores(X)
        return OneAgainstRest(len(self.classes_)).log_probabilities(scores)

    @available_if(_has_probabilities)
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Array:
        """Each class's own logistic probability, scaled so that a row sums to one."""
        return np.exp(self.predict_log_proba(X))


class PrimalRegressor(Regressor, PrimalMachine):
    _rules = _SHARED_RULES | {"loss": one_of(*REGRESSION_LOSSES), "C": POSITIVE}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._fitting() as settings, self._training_rows(X) as X:
            if isinstance(X, SpreadRows):
                labelled = Labelled(self, X, y, sample_weight)
                self._fit_loss(*labelled.losses(copy.copy(self)._weighted_loss), settings)
            else:
                y, weights = (
                    check_target(self, y, X.shape[0]),
                    check_weights(sample_weight, X.shape[0]),
                )
                self._fit_loss(X, *self._weighted_loss(y, weights), settings)
        return self

    def _weighted_loss(self, y: Array, weights: Array) -> tuple[Array, Loss]:
        targets, used = check_numbers("y", y)[:, None], weights > 0
        return weights, loss_named(
            self.loss, targets[used], weights[used], float(self.C), float(self.epsilon)
        )

    def _publish(self, model: Affine) -> None:
        super()._publish(model)
        self.coef_ = self.coef_[0]

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        return self.margins(X)
