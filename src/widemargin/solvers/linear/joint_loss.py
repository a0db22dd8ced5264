"""The Crammer-Singer loss: the largest `1 + z[other] - z[own]`, or zero."""

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled
from widemargin.solvers.linear.losses import Kinked, column_dots
from widemargin.solvers.simplex import project_row


class CrammerSinger(Kinked):
    """`targets` is 1 in a row's own column and 0 elsewhere. A row's costs are all equal.

    Its curvature in a row is `diag(c) - c cᵀ / Σc`, where c is what `respond` returns.
    """

    is_smooth, is_joint = False, True

    def value(self, scores: Array) -> Array:
        own = np.einsum("ij,ij->i", scores, self.targets)
        worst = (scores + 1 - self.targets).max(axis=1) - own
        return self.targets.T @ (self.costs[:, 0] * worst)

    def reward(self, beta: Array) -> Array:
        return column_dots(beta, self.targets)

    def respond(self, scores: Array) -> tuple[Array, Array]:
        beta, curvature = np.empty((2, *scores.shape))
        _respond(self.targets, self.costs, self.anchor, self.softness[0], scores, beta, curvature)
        return beta, curvature

    def along(self, scores: Array, direction: Array, steps: Array) -> tuple[Array, Array]:
        beta, curvature = self.respond(scores + steps * direction)
        return -column_dots(beta, direction), column_dots(bend(curvature, direction), direction)

    def flows(self, beta: Array) -> Array:
        return self.targets.T @ beta  # its rows sum to zero, like a Markov chain's generator

    def balanced(self, beta: Array, flows: Array) -> Array:
        """Scale each class's rows so that as much flows into each class as out of it."""
        ridge = 1e-13 * np.abs(flows).max() or 1.0
        scales = np.linalg.solve(flows.T + ridge * np.eye(len(flows)), np.full(len(flows), ridge))
        scales = (scales / scales.max()).clip(min=0)
        is_balanced = np.abs(scales @ flows).max() <= 1e3 * ridge
        return beta * (self.targets @ scales)[:, None] * is_balanced


def bend(curvature: Array, direction: Array) -> Array:
    """Each row's curvature matrix times its direction."""
    total = np.einsum("ij->i", curvature) + np.finfo(float).tiny
    mean = np.einsum("ij,ij->i", curvature, direction) / total
    return curvature * (direction - mean[:, None])


@compiled
def _respond(
    targets: Array, costs: Array, anchor: Array, softness: float, scores: Array,
    beta: Array, curvature: Array,
) -> None:  # fmt: skip
    count = targets.shape[1]
    for row in range(len(targets)):
        cost, own, free = costs[row, 0], 0, 0
        for c in range(count):
            beta[row, c] = anchor[row, c] + (targets[row, c] - scores[row, c]) * (cost / softness)
            own = c if targets[row, c] else own
        project_row(beta[row], count, own, cost)
        for c in range(count):
            free += beta[row, c] < cost * targets[row, c]
        for c in range(count):
            is_free = free > 1 and beta[row, c] < cost * targets[row, c]
            curvature[row, c] = cost / softness if is_free else 0.0
