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
    level, free = np.inf, count + 1
    while True:
        total, below = cost, 0
        for c in range(count):
            if wanted[c] < level:
                total, below = total + wanted[c], below + 1
        if below >= free or below == 0:
            break
        level, free = total / below, below
    if free == 1:  # exactly on a corner, whatever the rounding
        level = np.inf
        for c in range(count):
            level = min(level, wanted[c])
        for c in range(count):
            wanted[c] = -cost if wanted[c] == level else 0.0
            level = np.nan if wanted[c] else level
    else:
        for c in range(count):
            wanted[c] = min(wanted[c] - level, 0.0)
    wanted[own] += cost
