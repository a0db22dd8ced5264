"""Scoring a fold from decision values that are already known, with any scikit-learn scorer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.estimators.base import squeezed
from widemargin.problems.multiclass import Scheme
from widemargin.runtime.arrays import Array


def plain_score(scheme: Scheme | None, scores: Array, truth: Array, weights: Array) -> float:
    """Accuracy against class numbers, or the mean R² against columns of targets."""
    if not weights.any():
        return np.nan
    if scheme is not None:
        return float(weights @ (scheme.winners(scores, False) == truth) / weights.sum())
    error = weights @ (truth - scores) ** 2
    spread = weights @ (truth - weights @ truth / weights.sum()) ** 2
    shares = np.divide(error, spread, 1.0 * (error > 0), where=spread > 0)
    return float(1 - shares.mean()) if len(truth) > 1 else np.nan


class KnownScores:
    """Stands in for a fold's model. If a scorer asks for anything else, that model is fitted."""

    def __init__(
        self, template: Any, fit: Callable[[], Any], rows: Any, scores: Array,
        scheme: Scheme | None, classes: Array | None,
    ) -> None:  # fmt: skip
        self._template, self._fit, self._rows, self._scores = template, fit, rows, scores
        self._scheme, self.classes_ = scheme, classes

    def __sklearn_tags__(self) -> Any:
        return self._template.__sklearn_tags__()

    @cached_property
    def _model(self) -> Any:
        return self._fit()

    def __getattr__(self, name: str) -> Any:
        is_missing = name.startswith("_") or not (
            name.endswith("_") or hasattr(self._template, name)
        )
        if is_missing:
            raise AttributeError(f"{type(self._template).__name__} has no attribute {name!r}")
        return getattr(self._model, name)

    def predict(self, X: Any) -> Array:
        if X is not self._rows:
            return self._model.predict(X)
        if self._scheme is None or self.classes_ is None:
            return squeezed(self._scores)
        return self.classes_[self._scheme.winners(self._scores, False)]

    def decision_function(self, X: Any) -> Array:
        if X is not self._rows or self._scheme is None:
            return self._model.decision_function(X)
        return (
            self._scores[:, 0]
            if self._scheme.classes == 2
            else self._scheme.class_scores(self._scores)
        )
