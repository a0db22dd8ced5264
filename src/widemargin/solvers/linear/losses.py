"""The losses, as the solvers need them. Arrays have a column for each problem.

Each loss has a dual form, `loss(z) = max over β of reward(β) - β z`. The best β for a score z is
the loss's *response*: minus its slope, and the row's coefficient in `w = Σ β x`.
"""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy.special import xlogy

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import helper, reducing
from widemargin.runtime.simd import at


class Loss(ABC):
    #: Whether Newton's method can take it as it is. Otherwise its kinks are rounded off.
    is_smooth = True
    #: Whether the columns are one problem, not one each.
    is_joint = False
    is_tube = False

    def __init__(self, targets: Array, costs: Array) -> None:
        self.targets, self.costs = (np.require(a, np.float64, ["C", "W"]) for a in (targets, costs))

    def __sizeof__(self) -> int:
        """Dask schedules and spills by this."""
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    @abstractmethod
    def value(self, scores: Array) -> Array:
        """The total for each column."""

    @abstractmethod
    def reward(self, beta: Array) -> Array:
        """The total for each column."""

    @abstractmethod
    def respond(self, scores: Array) -> tuple[Array, Array]:
        """Each row's response, and the loss's curvature there."""

    def along(self, scores: Array, direction: Array, steps: Array) -> tuple[Array, Array]:
        """The slope and curvature of each column's total, `steps` along a direction."""
        beta, curvature = self.respond(scores + steps * direction)
        return -column_dots(beta, direction), column_dots(curvature * direction, direction)

    def flows(self, beta: Array) -> Array:
        """The sums over all the rows that `balanced` needs."""
        return np.array([column_sums(np.abs(beta)), column_sums(beta)])

    def balanced(self, beta: Array, flows: Array) -> Array:
        """A nearby feasible β whose columns sum to zero, as a free intercept demands."""
        size, total = flows
        ratio = np.divide(size - abs(total), size + abs(total), np.ones(len(size)), where=size > 0)
        return np.where(beta * total > 0, beta * ratio, beta)

    def part(self, rows: Array | slice, columns: Array | slice, weight: float = 1.0) -> Self:
        part = copy.copy(self)
        Loss.__init__(part, self.targets[rows][:, columns], weight * self.costs[rows][:, columns])
        return part


def column_dots(left: Array, right: Array) -> Array:
    if left.shape[1] == 1:
        return left[:, 0] @ right
    return np.einsum("ij,ij->j", left, right)


def column_sums(values: Array) -> Array:
    return np.einsum("ij->j", values)


class Logistic(Loss):
    """`log(1 + exp(-y z))`"""

    def value(self, scores: Array) -> Array:
        margins = self.targets * scores
        return column_dots(self.costs, np.log1p(np.exp(-np.abs(margins))) - margins.clip(max=0))

    def reward(self, beta: Array) -> Array:
        share = (np.abs(beta) / self.costs).clip(1e-300, 1 - 1e-16)
        return -column_dots(self.costs, share * np.log(share) + (1 - share) * np.log1p(-share))

    def respond(self, scores: Array) -> tuple[Array, Array]:
        odds = np.exp((self.targets * scores).clip(-300, 300))
        wrong = 1 / (1 + odds)
        size = self.costs * wrong
        return size * self.targets, size * wrong * odds


class Exponential(Loss):
    """`exp(-y z)`"""

    def value(self, scores: Array) -> Array:
        return column_sums(self.respond(scores)[1])

    def reward(self, beta: Array) -> Array:
        size = np.abs(beta)
        return column_sums(size - xlogy(size, size / self.costs))

    def respond(self, scores: Array) -> tuple[Array, Array]:
        size = self.costs * np.exp((-self.targets * scores).clip(-300, 300))
        return size * self.targets, size


class Kinked(Loss):
    """A loss that an augmented Lagrangian can round off: β pays `softness (β - anchor)² / 2`."""

    def __init__(self, targets: Array, costs: Array) -> None:
        super().__init__(targets, costs)
        self.anchor, self.softness = np.zeros(targets.shape), np.zeros(targets.shape[1])

    def part(self, rows: Array | slice, columns: Array | slice, weight: float = 1.0) -> Self:
        part = super().part(rows, columns, weight)
        part.anchor = np.ascontiguousarray(weight * self.anchor[rows][:, columns])
        part.softness = self.softness[columns].copy()
        return part


class Piecewise(Kinked):
    """The hinge `max(0, 1 - y z)`, the tube `max(0, |y - z| - epsilon)`, or the square of either.

    A hard margin is a hinge whose β has no bound; its costs only set the scale of the rounding.
    """

    def __init__(
        self, targets: Array, costs: Array, *, is_squared: bool = False,
        epsilon: float | None = None, is_hard: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(targets, costs)
        self.is_smooth, self.is_hard = is_squared and not is_hard, is_hard
        self.is_tube, self.epsilon = epsilon is not None, epsilon or 0.0

    @property
    def form(self) -> tuple[float, float, float, bool]:
        """For compiled code: epsilon; the reward's curvature and β's bound at unit cost; sides."""
        bound = np.inf if self.is_smooth or self.is_hard else 1.0
        return self.epsilon, 0.5 * self.is_smooth, bound, self.is_tube

    def excess(self, scores: Array) -> Array:
        if self.is_tube:
            return (np.abs(self.targets - scores) - self.epsilon).clip(min=0)
        return (1 - self.targets * scores).clip(min=0)

    def value(self, scores: Array) -> Array:
        excess = self.excess(scores)
        return column_dots(self.costs, excess * excess if self.is_smooth else excess)

    def reward(self, beta: Array) -> Array:
        total = column_dots(beta, self.targets)
        if self.epsilon:
            total -= self.epsilon * column_sums(np.abs(beta))
        return total - column_dots(beta, beta / self.costs) / 4 if self.is_smooth else total

    def respond(self, scores: Array) -> tuple[Array, Array]:
        beta, curvature = np.empty((2, *scores.shape))
        _respond(
            self.form, self.targets, self.costs, self.anchor, self.softness, scores, beta, curvature
        )
        return beta, curvature

    def along(self, scores: Array, direction: Array, steps: Array) -> tuple[Array, Array]:
        slopes, curvatures = np.empty((2, len(steps)))
        _along(
            self.form, self.targets, self.costs, self.anchor, self.softness,
            scores, direction, steps, slopes, curvatures,
        )  # fmt: skip
        return slopes, curvatures


@helper
def best_response(
    form: tuple[float, float, float, bool], target: float, cost: float, pull: float, give: float
) -> tuple[float, bool]:
    """The β that maximises `pull β - epsilon |β| - β² / (2 give)`, and whether it is free."""
    epsilon, _, bound, is_tube = form
    wanted = (pull - min(max(pull, -epsilon), epsilon)) * give
    lower = -bound * cost if is_tube | (target < 0) else 0.0
    upper = bound * cost if is_tube | (target > 0) else 0.0
    return min(max(wanted, lower), upper), (lower < wanted) & (wanted < upper) & (
        abs(pull) >= epsilon
    )


@helper
def _rounded_response(
    form: tuple[float, float, float, bool], target: float, cost: float, anchor: float,
    softness: float, score: float,
) -> tuple[float, float]:  # fmt: skip
    give = cost / (form[1] + softness)
    beta, is_free = best_response(
        form, target, cost, target - score + anchor * softness / cost, give
    )
    return beta, give if is_free else 0.0


@reducing
def _respond(
    form: tuple[float, float, float, bool], targets: Array, costs: Array, anchor: Array,
    softness: Array, scores: Array, beta: Array, curvature: Array,
) -> None:  # fmt: skip
    count, flat_beta, flat_curvature = len(softness), beta.reshape(-1), curvature.reshape(-1)
    for column in range(count):
        soft = softness[column]
        for row in range(len(scores)):
            k = np.uint64(row * count + column)
            flat_beta[k], flat_curvature[k] = _rounded_response(
                form, at(targets, k), at(costs, k), at(anchor, k), soft, at(scores, k)
            )


@reducing
def _along(
    form: tuple[float, float, float, bool], targets: Array, costs: Array, anchor: Array,
    softness: Array, scores: Array, direction: Array, steps: Array,
    slopes: Array, curvatures: Array,
) -> None:  # fmt: skip
    count = len(softness)
    for column in range(count):
        slope, total, soft, step = 0.0, 0.0, softness[column], steps[column]
        for row in range(len(scores)):
            k = row * count + column
            change = at(direction, k)
            beta, curvature = _rounded_response(
                form,
                at(targets, k),
                at(costs, k),
                at(anchor, k),
                soft,
                at(scores, k) + step * change,
            )
            slope, total = slope - beta * change, total + curvature * change * change
        slopes[column], curvatures[column] = slope, total
