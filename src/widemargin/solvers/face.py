"""Newton's method on the free variables, for problems too ill-conditioned for SMO.

With the other variables held, the optimum solves one linear system. Where the way there meets a
bound, that variable is held too and the way is bent, by a rank-one change of the system. So each
step lowers the objective, and SMO afterwards frees any variable that was held wrongly.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.compiler import reducing
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.selection import list_free, make_feasible
from widemargin.solvers.workspace import Workspace

MOST_FREE = 3000
FEWEST_HELD, HELD_SHARE = 30, 0.25  # how many may meet their bounds in one descent
LEAST_CYCLES = 1.5e6  # of a descent, with the Python around it
# Directions flatter than this share of `tol`, over the width of the box, cannot matter.
FLAT = 0.03


def descend_faces(work: Workspace, box: Any, allowances: Array, tolerances: Array) -> Array:
    """Descend in each problem where that costs no more cycles than its allowance. Returns which."""
    if allowances.max() <= LEAST_CYCLES:
        return allowances > LEAST_CYCLES
    beta, target, lower, upper, group = box
    sides, active = work.beta.shape[1], work.active
    variables, bounds = np.empty(len(active.items) * sides, np.int64), np.empty_like(active.bounds)
    list_free(box, sides, *active, variables, bounds)
    free = Ragged(variables[: bounds[-1]], bounds)
    sizes = free.sizes.astype(float)
    is_due = allowances > LEAST_CYCLES + 90 * sizes**2 + sizes**3 / 5
    is_due &= (sizes > 2) & (sizes <= MOST_FREE)
    if not is_due.any():
        return is_due
    free = free.where(free.spread(is_due))
    before, entries = beta[free.items], Ragged(free.items // sides, free.bounds)
    values = work.values

    def descend(problem: int, team: Team) -> None:
        own, rows = free.segment(problem), entries.segment(problem)
        moved, pulls = beta[own], target[own] - values[rows, 0]
        limits = (lower[own], upper[own], group[own])
        sums = np.bincount(group[own], moved, 2)[None]
        ridge = FLAT * tolerances[problem] / np.median(upper[own] - lower[own])
        _descend(work.exact_square(rows, team), pulls - pulls.mean(), moved, *limits, ridge)
        make_feasible((moved, pulls, *limits), 1, np.array([0, len(own)]), sums)  # for rounding
        beta[own] = moved

    with single_threaded_blas():
        work.settings.team.map(descend, is_due.nonzero()[0].tolist())
    work.advance_exactly(entries, (beta[free.items] - before)[:, None])
    return is_due


def _descend(
    matrix: Array,
    pulls: Array,
    beta: Array,
    lower: Array,
    upper: Array,
    groups: Array,
    ridge: float,
) -> None:
    """Improve `beta` in place. `matrix` is the kernel's, among these variables, and is used up."""
    size = np.abs(matrix.diagonal()).max() or np.abs(matrix).max()
    # Steps keep the sum of β, so a constant in the matrix changes nothing. This one makes a
    # conditionally positive definite matrix positive in all but rare cases.
    matrix += size if matrix.diagonal().any() else len(beta) * size
    matrix.flat[:: len(beta) + 1] += max(ridge, 1e-14 * len(beta) * size)
    factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        return
    # BLAS inverts the whole matrix in the time of a few dozen solves, which wait on memory.
    starts, _ = lapack.dpotrs(factor, np.c_[pulls, groups == 0, groups == 1], lower=True)
    inverse, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    held = np.empty((FEWEST_HELD + int(HELD_SHARE * len(beta)), len(beta)))
    _walk(inverse.T, starts.T, beta, lower, upper, groups, held)


@reducing
def _walk(
    inverse: Array, starts: Array, beta: Array, lower: Array, upper: Array, groups: Array,
    held: Array,
) -> None:  # fmt: skip
    """`inverse` is an upper triangle, and `starts` is its product with the pulls and each group.

    Each row of `held` stands for one constraint.
    """
    size = len(beta)
    way, normal, is_free = starts[0], np.empty(size), np.ones(size, np.bool_)
    count, blocker, group = 0, -1, 0
    while count < len(held):
        # The next constraint: the sum of a group, or else the variable that blocked the way.
        column = held[count]
        for i in range(size):
            if group < 2:
                normal[i], column[i] = groups[i] == group, starts[1 + group, i]
            else:
                normal[i], column[i] = i == blocker, inverse[min(i, blocker), max(i, blocker)]
        for r in range(count):
            overlap = held[r, blocker] if group >= 2 else _dot(held[r], normal)
            for j in range(size):
                column[j] -= overlap * held[r, j]
        length, group = _dot(column, normal), group + 1
        if length > 0:
            excess, root = _dot(way, normal) / length, np.sqrt(length)
            for j in range(size):
                way[j] -= excess * column[j]
                column[j] /= root
            count += 1
        elif group > 2:
            break
        if group < 2:
            continue
        share, blocker = 1.0, -1
        for i in range(size):
            room = ((upper[i] if way[i] > 0 else lower[i]) - beta[i]) / way[i]
            if is_free[i] and way[i] != 0 and room < share:
                share, blocker = room, i
        for i in range(size):
            if i == blocker:
                beta[i], is_free[i] = upper[i] if way[i] > 0 else lower[i], False
            elif is_free[i]:
                beta[i] = min(max(beta[i] + share * way[i], lower[i]), upper[i])
            way[i] *= 1 - share
        if blocker < 0:
            break


@reducing
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total
