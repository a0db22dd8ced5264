"""The kernel Crammer-Singer machine: one problem for all the classes, with no intercept.

    minimise  Σ over classes of (½ β_cᵀKβ_c - own_cᵀβ_c),
    where each row's β sums to zero, is at most its cost in its own class, and at most 0 elsewhere.

It shares the workspace of `decomposition`, with a column for each class, and has its own choice of
block and its own step, which solves for one row exactly (Crammer and Singer, JMLR 2001). It stops
when, in float64, no row's KKT violation is above `tol`.
"""

from typing import NamedTuple

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.backends.tiles import padded
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.compiler import reducing
from widemargin.runtime.simd import at
from widemargin.solvers.decomposition import AIM, SHRINK_BELOW
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.simplex import project_row
from widemargin.solvers.workspace import Workspace

BLOCK_ROWS = 2048
FEWEST_BLOCK_ROWS = 256
BLOCK_REDUCTION = 0.3
SWEEPS_OF_A_BLOCK = 100
OVERSTEP = 1.7  # of a row's own optimum, after a first, exact sweep


class JointSolution(NamedTuple):
    beta: Array  # (rows, classes)
    squared_norms: Array
    violation: float
    gap: float
    objective: float  # of the primal problem
    steps: int
    status: Status


def solve_joint(
    matrix: KernelMatrix, rows: Array, own: Array, costs: Array, settings: Settings,
    start: Array | None = None,
) -> JointSolution:  # fmt: skip
    """`own` has a 1 in each row's own column."""
    upper = own * costs[:, None]
    beta = np.zeros(own.shape) if start is None else start.clip(max=0) * (1 - own)
    beta *= (costs / np.maximum(-beta.sum(axis=1), costs))[:, None]
    beta -= own * beta.sum(axis=1, keepdims=True)
    work = Workspace(matrix.fast, Ragged.single(rows), beta, settings, adds_sides=False)
    limit = 2_000_000 + 2_000 * len(rows) if settings.max_steps is None else settings.max_steps
    steps, block = 0, np.empty(0, np.int64)
    while True:
        active = work.active.items
        violations, clearances = np.empty((2, len(active)))
        _measure(active, beta, upper, own, work.values, violations, clearances)
        worst = violations.max(initial=0)
        noise = np.finfo(work.matrix.dtype).eps * matrix.sensitivity.mean() * np.linalg.norm(beta)
        if worst <= max(AIM * settings.tol, 4 * noise) or steps >= limit:
            if work.matrix.dtype == np.float32:
                work.restart(matrix.exact)
            elif not work.all_active:
                work.wake()
            else:
                break
            continue
        settings.progress.gap(worst, settings.tol)
        keep = clearances < worst
        if (
            settings.shrinking
            and keep.mean() < SHRINK_BELOW
            and work.active_matrix.worth_restarting(keep.mean())
        ):
            work.shrink(keep)
            continue
        # Rows of the last block that are still on the margin are likely to move again.
        priority = violations + worst * BLOCK_REDUCTION * np.isin(active, block) * (clearances <= 0)
        size = min(
            BLOCK_ROWS,
            max(FEWEST_BLOCK_ROWS, len(rows) // 4),
            np.count_nonzero(priority),
        )
        block = np.sort(
            active[np.argsort(-priority)[:size]]
        )  # by class, so that tiles skip the rest
        entries, before = Ragged.single(block), beta[block]
        square = work.active_matrix.block(entries)
        square.fetch(Ragged.single(np.arange(len(block))))
        values = square.values
        pulls = np.ascontiguousarray((own[block] - work.values[block]).T)
        goal = max(BLOCK_REDUCTION * worst, 0.9 * AIM * settings.tol)
        stride = padded(len(block), values.dtype)
        steps += _solve_block(values, stride, block, beta, upper, pulls, goal, limit - steps)
        work.advance(entries, beta[block] - before)

    pulls, norms = own - work.values, np.einsum("ij,ij->j", beta, work.values)
    gap = float(np.vdot(upper - beta, pulls - pulls.min(axis=1, keepdims=True)))
    status = Status.OUT_OF_STEPS if steps == settings.max_steps else Status.STALLED
    objective = float(np.vdot(own, beta) - norms.sum() / 2 + gap)
    status = Status.CONVERGED if worst <= settings.tol else status
    return JointSolution(beta, norms, float(worst), gap, objective, steps, status)


@reducing
def _measure(
    rows: Array, beta: Array, upper: Array, own: Array, values: Array,
    violations: Array, clearances: Array,
) -> None:  # fmt: skip
    """Each row's violation; and, if only one class can rise, by how much the next is behind it."""
    for k in range(len(rows)):
        row, high, low, capped, risers = rows[k], -np.inf, np.inf, np.inf, 0
        for c in range(beta.shape[1]):
            pull, can_rise = own[row, c] - values[row, c], beta[row, c] < upper[row, c]
            high, low = max(high, pull if can_rise else -np.inf), min(low, pull)
            capped, risers = min(capped, np.inf if can_rise else pull), risers + can_rise
        violations[k], clearances[k] = high - low, capped - high if risers == 1 else 0.0


@reducing
def _solve_block(
    matrix: Array, stride: int, rows: Array, beta: Array, upper: Array, pulls: Array,
    goal: float, limit: int,
) -> int:  # fmt: skip
    """Sweep over the block, solving each row that violates by more than the goal."""
    classes, size = pulls.shape
    wanted, steps = np.empty(classes), 0
    for sweep in range(SWEEPS_OF_A_BLOCK):
        before = steps
        for k in range(size):
            row, high, low, own = rows[k], -np.inf, np.inf, 0
            for c in range(classes):
                high = max(high, pulls[c, k] if beta[row, c] < upper[row, c] else -np.inf)
                low, own = min(low, pulls[c, k]), c if upper[row, c] > 0 else own
            if high - low <= goal or steps == limit:
                continue
            # A row with no length goes straight to a corner.
            curvature = max(matrix[k * stride + k], 1e-9 * (high - low) / upper[row, own])
            reach = (OVERSTEP if sweep else 1.0) / curvature
            for c in range(classes):
                wanted[c] = beta[row, c] + (pulls[c, k] - low) * reach
            project_row(wanted, classes, own, upper[row, own])
            for c in range(classes):
                change, beta[row, c] = wanted[c] - beta[row, c], wanted[c]
                for j in range(size if change else 0):
                    pulls[c, j] -= change * at(matrix, k * stride + j)
            steps += 1
        if steps == before:
            break
    return steps
