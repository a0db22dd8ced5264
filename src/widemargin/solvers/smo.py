"""Sequential minimal optimisation on one block of variables, with all the others held.

Each step takes the variable that pulls up hardest, pairs it with the partner that promises the
largest gain (Fan, Chen and Lin, JMLR 2005), and solves for that pair exactly. A block is done
when its own KKT violation reaches its goal.
"""

import numpy as np

from widemargin.backends.tiles import STRIP
from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import compiled, helper
from widemargin.runtime.simd import (
    REGISTER_BYTES,
    if_greater,
    lane_numbers,
    largest,
    load,
    maximum,
    repeat,
    store,
)

# The rows of a block's working space. A mask is 0 where the move is allowed and -inf elsewhere.
PULL, DIAGONAL, RISE_MASKS, FALL_MASKS, SPACE_ROWS = 0, 1, 2, 4, 6


@helper
def _step_and_find_riser(
    space: Array, stride: int, group: int, matrix: Array, raised: int, lowered: int, step: float
) -> tuple[int, float]:
    """Apply the last step to the pulls, and find the strongest pull on a variable that can rise."""
    strip = STRIP * REGISTER_BYTES // space.itemsize
    best = places = repeat(space, -np.inf, STRIP)
    place = lane_numbers(best)
    for k in range(0, stride, strip):
        change = load(matrix, lowered + k, STRIP) - load(matrix, raised + k, STRIP)
        pull = load(space, k, STRIP) + step * change
        store(space, k, pull)
        allowed = pull + load(space, (RISE_MASKS + group) * stride + k, STRIP)
        places = if_greater(allowed, best, place, places)
        best = maximum(allowed, best)
        place = place + strip
    strongest = largest(best)
    return int(largest(if_greater(strongest, best, -1.0, maximum(places, 0.0)))), strongest


@helper
def _find_partner(
    space: Array, stride: int, group: int, matrix: Array, row: int, riser: int, flattest: float
) -> tuple[int, float]:
    """The variable whose fall gains most, and the violation between the riser and any faller."""
    strip = STRIP * REGISTER_BYTES // space.itemsize
    best = places = widest = repeat(space, 0.0, STRIP)
    place = lane_numbers(best)
    pull, diagonal = space[riser], space[DIAGONAL * stride + riser]
    for k in range(0, stride, strip):
        mask = load(space, (FALL_MASKS + group) * stride + k, STRIP)
        slope = maximum(pull - load(space, k, STRIP) + mask, 0.0)
        own = load(space, DIAGONAL * stride + k, STRIP) + diagonal
        gain = slope * slope / maximum(own - 2.0 * load(matrix, row + k, STRIP), flattest)
        places = if_greater(gain, best, place, places)
        best, widest = maximum(gain, best), maximum(slope, widest)
        place = place + strip
    return int(largest(if_greater(largest(best), best, -1.0, places))), largest(widest)


@compiled
def solve_blocks(
    matrices: Array, corners: Array, variables: Array, bounds: Array, pulls: Array,
    goals: Array, step_limits: Array, groups: int,
    beta: Array, lower: Array, upper: Array, group_of: Array,
    changes: Array, steps: Array, space: Array, epsilon: float,
) -> None:  # fmt: skip
    """Improve `beta` on each block, and report each variable's change and each block's steps.

    `pulls` are measured from the middle of their group, so that float32 resolves them.
    """
    strip = STRIP * REGISTER_BYTES // space.itemsize
    for block in range(len(bounds) - 1):
        first, size, corner = bounds[block], bounds[block + 1] - bounds[block], corners[block]
        if size == 0:
            continue
        stride = (size + strip - 1) // strip * strip
        for k in range(SPACE_ROWS * stride):
            space[k] = 0.0 if k < RISE_MASKS * stride else -np.inf
        unit, smallest = goals[block], np.inf  # pulls are counted in goals, far from underflow
        for k in range(size):
            v = variables[first + k]
            changes[first + k] = beta[v]
            space[k] = pulls[first + k] / unit
            diagonal = space[DIAGONAL * stride + k] = matrices[corner + k * stride + k]
            smallest = min(smallest, abs(diagonal)) if diagonal else smallest
            _set_masks(space, stride, k, group_of[v], beta[v], lower[v], upper[v])
        flattest = epsilon * (smallest if smallest < np.inf else epsilon)

        raised = lowered = corner
        step, group, settled, taken = 0.0, 0, 0, 0
        while settled < groups and taken < step_limits[block]:
            group = group + 1 if group + 1 < groups else 0
            i, pull = _step_and_find_riser(space, stride, group, matrices, raised, lowered, step)
            raised, step, settled = corner + i * stride, 0.0, settled + 1
            if not pull > -np.inf:
                continue
            j, violation = _find_partner(space, stride, group, matrices, raised, i, flattest)
            if not violation > 1:
                continue
            lowered = corner + j * stride
            curvature = space[DIAGONAL * stride + i] + space[DIAGONAL * stride + j]
            curvature = max(curvature - 2.0 * matrices[raised + j], flattest)
            up, down = variables[first + i], variables[first + j]
            room_up, room_down = upper[up] - beta[up], beta[down] - lower[down]
            move = min((pull - space[j]) * unit / curvature, min(room_up, room_down))
            # A variable that arrives within rounding of its bound is put exactly on it.
            beta[up] = upper[up] if room_up <= move * (1 + 1e-12) else beta[up] + move
            beta[down] = lower[down] if room_down <= move * (1 + 1e-12) else beta[down] - move
            _set_masks(space, stride, i, group, beta[up], lower[up], upper[up])
            _set_masks(space, stride, j, group, beta[down], lower[down], upper[down])
            step, settled, taken = move / unit, 0, taken + 1

        steps[block] += taken
        for k in range(first, first + size):
            changes[k] = beta[variables[k]] - changes[k]


@helper
def _set_masks(
    space: Array, stride: int, place: int, group: int, beta: float, lower: float, upper: float
) -> None:
    space[(RISE_MASKS + group) * stride + place] = 0.0 if beta < upper else -np.inf
    space[(FALL_MASKS + group) * stride + place] = 0.0 if beta > lower else -np.inf
