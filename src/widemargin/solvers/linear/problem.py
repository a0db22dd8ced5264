"""A linear problem, a point on the way to its optimum, and the proof of how near that is."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from widemargin.backends.operator import Operator
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Status
from widemargin.solvers.linear.losses import Loss, Piecewise, column_dots, column_sums
from widemargin.solvers.linear.rows import RowState

NOTHING = 1e-100  # where the optimum is zero, no relative gap ever closes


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
            self.gap, self.objective + NOTHING, np.where(self.gap > 0, np.inf, 0.0), where=known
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
    #: Whether the rows are in this process.
    is_local: ClassVar[bool] = True

    def state(self, team: Team) -> RowState:
        return RowState(self.operator, self.loss, team)

    def columns(self, part: slice) -> "Problem":
        return replace(self, loss=self.loss.part(slice(None), part))

    def sample(self, share: int) -> "Problem":
        """One row in `share`, each with that many times its cost."""
        rows = (np.random.default_rng(0).random(self.operator.rows) < 1 / share).nonzero()[0]
        loss = self.loss.part(rows, slice(None), share)
        return replace(self, operator=self.operator.take(rows), loss=loss)

    def shifted(self, offsets: Array) -> "Problem":
        loss = copy.copy(self.loss)
        loss.targets = loss.targets - offsets
        return replace(self, loss=loss)

    @cached_property
    def penalised(self) -> Array:
        """A column of ones, with a zero for a free intercept."""
        mask = np.ones((self.operator.width, 1))
        mask[-1] = not self.has_free_intercept
        return mask

    @property
    def is_hard(self) -> bool:
        return isinstance(self.loss, Piecewise) and self.loss.is_hard

    def pooled(self, per_column: Array) -> Array:
        """Where the columns are one problem, each gets an equal part of their total."""
        return np.full(len(per_column), per_column.mean()) if self.loss.is_joint else per_column

    def penalty(self, weights: Array) -> Array:
        own = weights[:-1] if self.has_free_intercept else weights
        return column_sums(np.abs(own)) if self.is_l1 else column_dots(own, own) / 2

    def objective(self, weights: Array, rows: RowState) -> Array:
        if not self.is_hard:
            return self.pooled(self.penalty(weights) + rows.value())
        stretch = self._stretch(rows)
        return self.penalty(weights * stretch) + np.where(stretch, 0, np.inf)

    def _stretch(self, rows: RowState) -> Array:
        """The factor that puts the worst row on the hard margin, or zero if none can."""
        worst = -rows.largest_shortfall()
        return np.divide(1, worst, np.zeros(len(worst)), where=worst > 0)

    def dual_objective(self, rows: RowState, pulled: Array, balanced: bool = False) -> Array:
        """A lower bound on the objective, if β is balanced. `pulled` is `Aᵀβ`."""
        if not self.is_l1:
            return self.pooled(rows.reward(None, balanced) - self.penalty(pulled))
        return rows.reward(np.abs(pulled * self.penalised).max(axis=0).clip(min=1), balanced)

    def prove(self, weights: Array, rows: RowState, steps: int) -> Fit:
        """The true duality gap between these weights and a feasible form of the rows' β."""
        rows.place(weights)
        objective = self.objective(weights, rows)
        pulled = rows.balance(rows.flows() if self.has_free_intercept else None)
        bound = self.dual_objective(rows, pulled, balanced=True).clip(min=0)
        if self.is_hard and np.isfinite(objective).all():
            weights = weights * self._stretch(rows)
        return Fit(weights, rows.beta, objective, (objective - bound).clip(min=0), steps)

    def certify(self, weights: Array, beta: Array, steps: int, team: Team) -> Fit:
        """`prove`, for a solver that keeps its own β."""
        rows = self.state(team)
        rows.beta = beta
        return self.prove(weights, rows, steps)
