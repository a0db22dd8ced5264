"""A fitted linear model as a function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widemargin.backends.table import Table
from widemargin.runtime.arrays import Array, Rows
from widemargin.runtime.threads import Team


@dataclass(frozen=True, eq=False)
class Affine:
    """`f(x) = weights · x + intercept`, with a row of weights for each machine."""

    weights: Array
    intercepts: Array

    def scores(
        self, X: Rows, team: Team, then: Callable[[Array], Array] = lambda scores: scores,
        signs_only: bool = False,
    ) -> Array:  # fmt: skip
        """As `Expansion.scores`. These are always exact."""
        if X.dtype == np.float64:
            scores = X @ self.weights.T
        else:  # NumPy and SciPy would make a widened copy
            scores = Table(X, 0.0).times(np.vstack([self.weights.T, self.intercepts]), team)
        scores += self.intercepts
        return then(scores)
