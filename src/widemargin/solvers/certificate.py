"""The proof of a point: its KKT violation, its levels and its duality gap."""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled
from widemargin.solvers.dual import Duals, Settings, Solution, Status
from widemargin.solvers.selection import find_extremes


def certify(duals: Duals, beta: Array, values: Array, steps: Array, settings: Settings) -> Solution:
    """Measure a feasible point, given `Kβ` for each entry."""
    box, sides, values = duals.box(beta), beta.shape[1], values.reshape(-1)
    highest, lowest, levels = np.empty((3, *duals.sums.shape))
    gaps, norms, objectives = np.empty((3, len(steps)))
    is_feasible = np.ones(len(steps), np.bool_)
    find_extremes(box, sides, values, *duals.entries, highest, lowest)
    _summarise(
        box, sides, values, duals.rows.bounds, highest, lowest, levels, gaps, norms, objectives,
        duals.sums, is_feasible,
    )  # fmt: skip
    violation = (highest - lowest).max(axis=1, initial=0.0) / duals.unit
    if duals.has_free_margin:
        margin = (levels[:, 1] - levels[:, 0]) / 2
        violation = np.divide(violation, margin, np.full(len(steps), np.inf), where=margin > 0)
    violation[~is_feasible] = np.inf
    status = np.where(violation <= settings.tol, Status.CONVERGED.value, Status.STALLED.value)
    if settings.max_steps is not None:
        status[(status != 0) & (steps >= settings.max_steps)] = Status.OUT_OF_STEPS
    return Solution(
        beta, levels, highest, lowest, violation, gaps, norms, objectives, steps, status
    )


@compiled
def _summarise(
    box: Any, sides: int, values: Array, bounds: Array, highest: Array, lowest: Array,
    levels: Array, gaps: Array, squared_norms: Array, objectives: Array,
    sums: Array, is_feasible: Array,
) -> None:  # fmt: skip
    """Each group's level, and each problem's duality gap at those levels, βᵀKβ and objective.

    The level is the mean pull of the free variables or, with none, the middle of its range.
    """
    beta, target, lower, upper, group_of = box
    for problem in range(len(bounds) - 1):
        first, end = bounds[problem] * sides, bounds[problem + 1] * sides
        for group in range(levels.shape[1]):
            total, free, missing, size = 0.0, 0, sums[problem, group], 0.0
            for v in range(first, end):
                if group_of[v] == group and lower[v] < beta[v] < upper[v]:
                    total, free = total + target[v] - values[v >> (sides - 1)], free + 1
                if group_of[v] == group:
                    missing, size = missing - beta[v], size + abs(beta[v])
            is_feasible[problem] &= abs(missing) <= 1e-9 * size
            high, low = highest[problem, group], lowest[problem, group]
            high = high if high > -np.inf else low if low < np.inf else 0.0
            levels[problem, group] = (
                total / free if free else (high + low) / 2 if low < np.inf else high
            )
        gap = squared_norm = linear = 0.0
        for v in range(first, end):
            value = values[v >> (sides - 1)]
            excess = target[v] - value - levels[problem, group_of[v]]
            if excess != 0:
                gap += excess * ((upper[v] if excess > 0 else lower[v]) - beta[v])
            squared_norm, linear = squared_norm + beta[v] * value, linear + beta[v] * target[v]
        gaps[problem], squared_norms[problem] = gap, squared_norm
        objectives[problem] = squared_norm / 2 - linear
