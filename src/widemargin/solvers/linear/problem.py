"""A linear problem, a point on the way to its optimum, and the proof of how near that is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widemargin.backends.operator import Operator
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Status
from widemargin.solvers.linear.losses import Loss, Piecewise, column_dots, column_sums


@dataclass(frozen=True)
class Fit:
    """Each array has a column, or a value, for each problem."""

    weights: Array
    beta: Array
    objective: Array
    gap: Array
    steps: int
    status: Status = Status.STALLED

    @property
    def relative_gap(self) -> float:
        known = np.isfinite(self.objective) & (self.objective > 0)
        ratio = np.divide(
            self.gap, self.objective, np.where(self.gap > 0, np.inf, 0.0), where=known
        )
        return float(ratio.max())


@dataclass(frozen=True)
class Problem:
    """Minimise `½‖w‖²`, or `‖w‖₁`, plus `loss(A w)`. A free intercept is left out of the norm."""

    operator: Operator
    loss: Loss
    has_free_intercept: bool
    is_l1: bool = False
    #: Whether the features are known to be so alike that only a factorised Hessian will do.
    is_collinear: bool = False

    @cached_property
    def penalised(self) -> Array:
        """A column of ones, with a zero for a free intercept."""
        mask = np.ones((self.operator.width, 1))
        mask[-1] = not self.has_free_intercept
        return mask

    @property
    def is_hard(self) -> bool:
        return isinstance(self.loss, Piecewise) and self.loss.is_hard

    def take(self, rows: Array, weight: float = 1.0) -> "Problem":
        loss = self.loss.part(rows, slice(None), weight)
        return replace(self, operator=self.operator.take(rows), loss=loss)

    def pooled(self, per_column: Array) -> Array:
        """Where the columns are one problem, each gets an equal part of their total."""
        return np.full(len(per_column), per_column.mean()) if self.loss.is_joint else per_column

    def penalty(self, weights: Array) -> Array:
        own = weights[:-1] if self.has_free_intercept else weights
        return column_sums(np.abs(own)) if self.is_l1 else column_dots(own, own) / 2

    def objective(self, weights: Array, scores: Array) -> Array:
        if not self.is_hard:
            return self.pooled(self.penalty(weights) + self.loss.value(scores))
        return self.penalty(weights * self._stretch(scores)) + np.where(
            self._stretch(scores), 0, np.inf
        )

    def _stretch(self, scores: Array) -> Array:
        """The factor that puts the worst row on the hard margin, or zero if none can."""
        worst = (self.loss.targets * scores).min(axis=0)
        return np.divide(1, worst, np.zeros(len(worst)), where=worst > 0)

    def dual_objective(self, beta: Array, pulled: Array) -> Array:
        """A lower bound on the objective, if β is balanced. `pulled` is `Aᵀβ`."""
        if not self.is_l1:
            return self.pooled(self.loss.reward(beta) - self.penalty(pulled))
        excess = np.abs(pulled * self.penalised).max(axis=0).clip(min=1)
        return self.loss.reward(beta / excess)

    def certify(
        self, weights: Array, beta: Array, steps: int, team: Team, scores: Array | None = None
    ) -> Fit:
        """Work out the true duality gap between these weights and a feasible form of this β."""
        scores = self.operator.times(weights, team) if scores is None else scores
        objective = self.objective(weights, scores)
        feasible = self.loss.balanced(beta) if self.has_free_intercept else beta
        bound = self.dual_objective(feasible, self.operator.transposed_times(feasible, team))
        if self.is_hard and np.isfinite(objective).all():
            weights = weights * self._stretch(scores)
        return Fit(weights, beta, objective, (objective - bound.clip(min=0)).clip(min=0), steps)
