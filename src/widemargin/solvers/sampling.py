"""A start for a large problem, from the solution of a sample of its rows.

Where many variables end on their bounds, SMO from zero spends most of its passes finding them, a
few at a time. A sample's decision function ranks nearly all of them correctly at once.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.backends.matrix import KernelMatrix
from widemargin.runtime.arrays import Array, Ragged
from widemargin.runtime.progress import Progress
from widemargin.solvers.dual import Duals, Settings, Solution

FEWEST_ROWS = 6000
STRIDE = 8  # the entries are already in a shuffled order
SAMPLE_TOL = 0.1
FEWEST_BOUNDED = 0.15  # below this share of the sample, a start from zero is as fast


def sampled_start(
    matrix: KernelMatrix, duals: Duals, settings: Settings,
    solve: Callable[[KernelMatrix, Duals, Settings], Solution],
) -> Array | None:  # fmt: skip
    """For a batch of one problem, or None if a start would not pay."""
    size = len(duals.rows.items)
    if len(duals.sums) > 1 or size < FEWEST_ROWS or settings.max_steps is not None:
        return None
    widths = duals.upper - duals.lower
    some = slice(None, None, STRIDE)
    share = widths[some].sum() / widths.sum() if np.isfinite(widths[0, 0]) else 0.0
    if not share:
        return None
    target, group = duals.target[some].copy(), duals.group[some].copy()
    # The bounds do not grow with the stride, because a smoother function ranks better.
    box = duals.lower[some].copy(), duals.upper[some].copy()
    rows, sums = Ragged.single(duals.rows.items[some].copy()), share * duals.sums
    sample = replace(
        duals, rows=rows, target=target, lower=box[0], upper=box[1], group=group, sums=sums
    )
    rough = replace(
        settings,
        tol=SAMPLE_TOL,
        max_steps=20 * size // STRIDE,
        progress=Progress(),
        needs_proof=False,
    )
    solution = solve(matrix, sample, rough)
    is_bounded = np.abs(solution.beta) == widths[some]
    if is_bounded.sum() < FEWEST_BOUNDED * len(is_bounded) and not duals.sums.any():
        return None

    coefficients = solution.beta.sum(axis=1, keepdims=True)
    used = coefficients[:, 0] != 0
    values = matrix.fast.product(rows.where(used), duals.rows, coefficients[used], settings.team)
    pulls, start = (duals.target - values).ravel(), np.zeros(widths.size)
    for sign, bounds in ((1, duals.upper.ravel()), (-1, duals.lower.ravel())):
        # Fill the bounds of the variables that pull hardest, up to the sample's scaled total.
        total = (sign * solution.beta).clip(min=0).sum() / share
        order = bounds.nonzero()[0]
        order = order[np.argsort(-sign * pulls[order])]
        sizes = np.abs(bounds[order])
        start[order] = sign * (total - (sizes.cumsum() - sizes)).clip(0, sizes)
    return start.reshape(widths.shape)
