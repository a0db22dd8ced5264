"""The one-row problem of the Crammer-Singer machine, for its kernel and linear solvers."""

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import helper


@helper
def project_row(wanted: Array, count: int, own: int, cost: float) -> None:
    """Move `wanted[:count]` to the nearest β that sums to zero, with `β[own] ≤ cost`, others ≤ 0.

    The answer is `min(bound, wanted - level)`. The level is found by repeatedly dropping the
    classes that it puts on their bounds (Michelot 1986).
    """
    wanted[own] -= cost  # now every bound is zero, and the sum must be -cost
    lowest = np.inf
    for c in range(count):
        lowest = min(lowest, wanted[c])
    level, free = lowest + cost, count + 1  # the level if only the lowest class is free
    while True:
        total, below = cost, 0
        for c in range(count):
            is_below = wanted[c] < level
            total, below = total + (wanted[c] if is_below else 0.0), below + is_below
        if below >= free or below <= 1:
            break
        level, free = total / below, below
    if below <= 1:  # exactly on a corner, whatever the rounding
        for c in range(count):
            wanted[c] = -cost if wanted[c] == lowest else 0.0
            lowest = np.nan if wanted[c] else lowest
    else:
        for c in range(count):
            wanted[c] = min(wanted[c] - level, 0.0)
    wanted[own] += cost
