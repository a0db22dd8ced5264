"""What the Newton solvers keep for each row, and the sums over rows that they ask for.

No method returns anything with a value for each row, so the rows may lie in chunks on a cluster.
There, results are added over the chunks, except that of `largest_…` the maximum is taken. An
attribute is replaced and never changed in place, so that a shallow copy is a snapshot.
"""

import copy
from typing import Any

import numpy as np

from widemargin.backends.operator import Operator
from widemargin.runtime.arrays import Array, densified, rows_in_use
from widemargin.runtime.threads import Team
from widemargin.solvers.linear.joint_loss import bend
from widemargin.solvers.linear.losses import Loss, column_dots, column_sums

MOSTLY_CHANGED = 0.7  # of the curved rows; beyond this, a Hessian is summed afresh
KEPT_SHARE = 0.25  # of a chunk's size, at most, may be spent on keeping its Hessians
#: The methods that change the state and also have a result. The others do one or the other.
CHANGE_AND_ANSWER = ("respond", "balance", "gram", "hessian_diagonal")


class RowState:
    scores: Array
    curvature: Array
    change: Array  # of the scores, along the direction that was last aimed

    def __init__(self, operator: Operator, loss: Loss, team: Team) -> None:
        self.operator, self.team = operator, team
        self.loss: Any = loss
        self.beta: Array = np.zeros(loss.targets.shape)
        self._pulled = np.zeros((operator.width, loss.targets.shape[1]))
        self._grams: dict[int, tuple[Array, Array]] = {}

    def place(self, weights: Array) -> None:
        self.scores = self.operator.times(weights, self.team)

    def aim(self, direction: Array) -> None:
        self.change = self.operator.times(direction, self.team)

    def advance(self, lengths: Array) -> None:
        self.change = self.change * lengths
        self.scores = self.scores + self.change

    def respond(self, afresh: bool = False) -> Array:
        """Set β and the curvature from the scores, and return `Aᵀβ`."""
        before, (self.beta, self.curvature) = self.beta, self.loss.respond(self.scores)
        change = self.operator.transposed_times(
            self.beta if afresh else self.beta - before, self.team
        )
        self._pulled = change if afresh else self._pulled + change
        return self._pulled

    def along(self, steps: Array) -> Array:
        return np.array(self.loss.along(self.scores, self.change, steps))

    def value(self, length: float = 0.0) -> Array:
        return self.loss.value(self.scores + length * self.change if length else self.scores)

    def reward(self, divisors: Array | None = None, balanced: bool = False) -> Array:
        beta = self._balanced if balanced else self.beta
        return self.loss.reward(beta if divisors is None else beta / divisors)

    def flows(self) -> Array:
        return self.loss.flows(self.beta)

    def balance(self, flows: Array | None) -> Array:
        """Keep a form of β that a free intercept allows, and return its `Aᵀβ`."""
        self._balanced = self.beta if flows is None else self.loss.balanced(self.beta, flows)
        return self.operator.transposed_times(self._balanced, self.team)

    def cost_sums(self) -> Array:
        """The costs' total, and their total times the targets."""
        return np.array(
            [column_sums(self.loss.costs), column_dots(self.loss.costs, self.loss.targets)]
        )

    def largest_shortfall(self) -> Array:
        return (-self.loss.targets * self.scores).max(axis=0, initial=-np.inf)

    def hull_sums(self) -> Array:
        """Each feature's squares weighted by |β|, and in a last row the total of |β|."""
        sizes = np.abs(self.beta)
        squares = self.operator.transposed_times(sizes, self.team, squared=True)
        return np.vstack([squares, column_sums(sizes)])

    # The rounding of a kinked loss.

    def residual_sums(self) -> Array:
        costs = self.loss.costs
        return np.array(
            [column_dots(costs, np.abs(self.loss.targets - self.scores)), column_sums(costs)]
        )

    def stiffness(self) -> Array:
        """The total over the rows of cost times squared length."""
        return column_sums(self.operator.transposed_times(self.loss.costs, self.team, squared=True))

    def soften(self, softness: Array, moving: Array) -> None:
        """Also move the anchors of some columns to β."""
        self.loss = copy.copy(self.loss)
        self.loss.softness, self.loss.anchor = (
            softness,
            np.where(moving, self.beta, self.loss.anchor),
        )

    def strain(self) -> Array:
        moved = self.beta - self.loss.anchor
        return column_dots(moved, moved / self.loss.costs)

    def rounding_gap(self) -> Array:
        return self.value() - self.reward() + column_dots(self.beta, self.scores)

    def largest_strain(self) -> Array:
        return np.abs((self.beta - self.loss.anchor) / self.loss.costs).max(axis=0, initial=0)

    def largest_sizes(self) -> Array:
        """Of the last change in a score, and of a score."""
        return np.array([np.abs(values).max(initial=0) for values in (self.change, self.scores)])

    # The loss's Hessian.

    def gram(self, column: int) -> Array:
        """Where few rows' curvature has changed since the last time, only those are summed."""
        curvature = np.ascontiguousarray(self.curvature[:, column])
        before, gram = self._grams.get(column) or self._grams.get(column - 1) or (0.0, 0.0)
        change = curvature - before
        if np.count_nonzero(change) < MOSTLY_CHANGED * np.count_nonzero(curvature):
            gram = gram + self.operator.gram(change, self.team)
        else:
            gram = self.operator.gram(curvature, self.team)
        self._grams = self._grams | {column: (curvature, gram)}
        return gram

    def drop_large_grams(self) -> None:
        """Where each of many small chunks has a state, their Hessians would outweigh the rows."""
        operator = self.operator
        if len(self._grams) * operator.width**2 > KEPT_SHARE * operator.rows * operator.row_length:
            self._grams = {}

    def joint_hessian(self) -> Array:
        """Its axes are class, feature, class, feature."""
        rows, count = rows_in_use(self.curvature), self.curvature.shape[1]
        curvature, operator = self.curvature[rows], self.operator.take(rows)
        shares = curvature / curvature.sum(axis=1, keepdims=True)
        hessian = np.zeros((count, operator.width, count, operator.width))
        for c, d in zip(*np.triu(curvature.T @ shares, 1).nonzero(), strict=True):
            gram = operator.gram(curvature[:, c] * shares[:, d], self.team)
            hessian[c, :, d] = hessian[d, :, c] = -gram
            hessian[c, :, c] += gram
            hessian[d, :, d] += gram
        return hessian

    def hessian_diagonal(self, busy: Array) -> Array:
        """Of the busy columns. It also prepares `hessian_times`."""
        rows = rows_in_use(self.curvature * busy)
        self._curved = rows, self.curvature[rows] * busy
        return self.operator.take(rows).transposed_times(self._curved[1], self.team, squared=True)

    def hessian_times(self, vectors: Array) -> Array:
        operator, curvature, team = self.operator.take(self._curved[0]), self._curved[1], self.team
        if self.loss.is_joint:
            return operator.transposed_times(bend(curvature, operator.times(vectors, team)), team)
        return operator.normal_times(curvature, vectors, team)

    def square_root(self, features: Array) -> Any:
        """Of the first column's Hessian among some features. A cluster uses `gram_among`."""
        return self.operator.square_root(self.curvature[:, 0], features, self.team)

    def gram_among(self, features: Array) -> Array:
        root = self.square_root(features)
        return densified(root.T @ root)
