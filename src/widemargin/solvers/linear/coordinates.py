"""Dual coordinate descent with shrinking (Hsieh et al., ICML 2008), for wide or sparse rows.

Each visit to a row solves exactly for its β in all the columns at once, so they share the pass
over the data. A free intercept needs `Σβ = 0`; an augmented Lagrangian enforces that, and the rows
are centred on their mean without being changed. It stops when the relative duality gap is at most
`tol`, or when its budget is spent, which means that the data are too badly scaled for it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.backends.row_loops import add_row, prefetch_row, row_times, squared_norms
from widemargin.backends.table import Table, in_lanes
from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import reducing
from widemargin.runtime.simd import prefetch
from widemargin.runtime.threads import BETWEEN_INTERRUPTS
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.losses import Piecewise, best_response
from widemargin.solvers.linear.problem import Fit, Problem
from widemargin.solvers.simplex import project_row

INTERCEPT_WEIGHT = 0.02  # the augmented Lagrangian's, relative to the rows' mean squared norm
# A problem that outlasts these epochs is ill-conditioned. Then each step goes past the row's own
# optimum, and rows are dropped once they are inside a bound by a share of the worst violation.
EASY_EPOCHS, OVERSTEP, CAUTION = 10, 1.6, 0.2
# The share of its full step that the intercept's multiplier takes, in easy epochs and later. One
# sweep overshoots the sum that it answers, by up to 1.8 times, or 4.8 with `OVERSTEP`, when about a
# hundred rows are free. The multiplier swings ever wider if its share times that exceeds two.
EASY_DAMPING, DAMPING = 0.7, 0.3
# Rows of `state`, which has a column for each problem.
SUM, ALONG_MEAN, MULTIPLIER, GAP, GAIN = range(5)


def descend(problem: Problem, settings: Settings, start: Fit, passes: float) -> Fit:
    """Give up after visiting about `passes` times as many rows as there are."""
    table, loss, team = problem.operator, problem.loss, settings.team
    assert isinstance(table, Table)
    count, beta = start.beta.shape[1], start.beta.copy()
    mean, along_mean, norms, stiffness = _centre(problem, table, settings)
    sums = in_lanes(table.transposed_times(beta, team))  # Σβx, of the rows as they are stored
    data = (*table.data[:4], 0.0)
    state = np.zeros((5, count))
    state[SUM], state[ALONG_MEAN] = beta.sum(axis=0), mean @ sums[:-1, :count]
    if problem.has_free_intercept:
        state[MULTIPLIER] = table.constant * start.weights[-1] + mean @ start.weights[:-1]
    state[GAIN] = start.objective - start.gap
    form = loss.form if isinstance(loss, Piecewise) else (0.0, 0.0, 1.0, False)
    shuffler = np.random.default_rng(0)
    active, visits, threshold, strictness = np.arange(table.rows), 0, np.inf, 0.5
    chunk = int(BETWEEN_INTERRUPTS / (table.row_length * sums.shape[1] + 50)) + 1
    epoch = 0
    while True:
        shuffler.shuffle(active)
        overstep, caution, damping = (
            (1.0, 1.0, EASY_DAMPING) if epoch < EASY_EPOCHS else (OVERSTEP, CAUTION, DAMPING)
        )
        is_whole, visits, epoch = len(active) == table.rows, visits + len(active), epoch + 1
        state[GAP], keep, worst = 0, np.empty(len(active), np.bool_), 0.0
        for first in range(0, len(active), chunk):
            team.check()
            violation = _visit(
                data, table.numbers, active[first : first + chunk], form, loss.is_joint,
                loss.targets, loss.costs, along_mean, norms, float(mean @ mean), stiffness,
                beta, sums, state, threshold, keep[first:], overstep,
            )  # fmt: skip
            worst = max(worst, violation)
        active, threshold = active[keep], caution * worst
        if problem.has_free_intercept:
            state[MULTIPLIER] += damping * stiffness * state[SUM]
        objective = problem.pooled(state[GAIN] + state[GAP])
        estimate = float((problem.pooled(state[GAP]) / (np.abs(objective) + 1e-300)).max())
        settings.progress.gap(estimate, settings.tol)
        is_spent = epoch == settings.max_steps or visits + 100 * epoch > passes * table.rows
        if estimate > strictness * settings.tol and not is_spent and len(active):
            continue
        weights = sums[:, :count].copy()
        weights[:-1] -= mean[:, None] * state[SUM]
        weights[-1] = table.constant * state[SUM]
        if problem.has_free_intercept:
            weights[-1] = (state[MULTIPLIER] - mean @ weights[:-1]) / table.constant
        fit = problem.certify(weights, beta, epoch, team)
        if fit.relative_gap <= settings.tol:
            return replace(fit, status=Status.CONVERGED)
        if is_spent:
            return replace(
                fit, status=Status.OUT_OF_STEPS if epoch == settings.max_steps else Status.STALLED
            )
        state[GAIN] = fit.objective - fit.gap
        if is_whole or fit.relative_gap < 4 * settings.tol:
            strictness /= 2
        active = np.arange(table.rows)


def _centre(
    problem: Problem, table: Table, settings: Settings
) -> tuple[Array, Array, Array, float]:
    """The rows' mean; each row's product with it, and centred norm²; the intercept's weight."""
    norms = np.empty(table.rows)
    squared_norms(table.data, table.numbers, norms)
    if not problem.has_free_intercept:
        return np.zeros(table.width - 1), np.zeros(table.rows), norms, table.constant**2
    mean = table.transposed_times(np.full((table.rows, 1), 1 / table.rows), settings.team)
    mean[-1] = 0
    along_mean = table.times(mean, settings.team)[:, 0]
    norms = (norms - 2 * along_mean + np.vdot(mean, mean)).clip(min=0)
    return mean[:-1, 0], along_mean, norms, INTERCEPT_WEIGHT * norms.mean() or 1.0


@reducing
def _visit(
    table: Any, numbers: Array, rows: Array, form: tuple[float, float, float, bool], is_joint: bool,
    targets: Array, costs: Array, along_mean: Array, norms: Array, mean_norm: float,
    stiffness: float, beta: Array, sums: Array, state: Array, threshold: float, keep: Array,
    overstep: float,
) -> float:  # fmt: skip
    """Visit the rows and return the worst violation. Rows well inside a bound are dropped."""
    count, worst = beta.shape[1], 0.0
    pulls, changes = np.zeros(sums.shape[1]), np.zeros(sums.shape[1])
    epsilon, bending, bound, is_tube = form
    for k in range(len(rows)):
        row = rows[k]
        prefetch_row(table, numbers[rows[min(k + 1, len(rows) - 1)]])
        later = rows[min(k + 4, len(rows) - 1)]
        for array in (targets, costs, beta):
            prefetch(array, later * count)
            prefetch(array, later * count + count - 1)
        row_times(table, numbers[row], sums, pulls, 0)
        curvature = norms[row] + stiffness + 1e-300
        through_sum = mean_norm + stiffness - along_mean[row]
        for c in range(count):
            shift = through_sum * state[SUM, c] - state[ALONG_MEAN, c] + state[MULTIPLIER, c]
            pulls[c] = targets[row, c] - pulls[c] - shift
        is_near, moved = False, False
        if is_joint:
            cost, own, high, low = costs[row, 0], 0, -np.inf, np.inf
            for c in range(count):
                own = c if targets[row, c] else own
                changes[c] = beta[row, c] + pulls[c] / curvature
                high = max(high, pulls[c] if beta[row, c] < cost * targets[row, c] else -np.inf)
                low = min(low, pulls[c])
            close = 0
            for c in range(count):
                close += pulls[c] < high + threshold
                state[GAP, c] += (cost * targets[row, c] - beta[row, c]) * (pulls[c] - low)
            is_near, worst = close > 1, max(worst, high - low)
            if high <= low:
                keep[k] = is_near
                continue
            project_row(changes, count, own, cost)
        else:
            for c in range(count):
                target, cost, old, pull = targets[row, c], costs[row, c], beta[row, c], pulls[c]
                whole = curvature + bending / cost
                lead = whole * (1 / overstep - 1)
                changes[c], _ = best_response(
                    form, target, cost, pull + (curvature + lead) * old, 1 / (whole + lead)
                )
                excess = (abs(pull) if is_tube else target * pull) - epsilon
                positive = max(excess, 0.0)
                loss = cost * (positive * positive if bending else positive)
                state[GAP, c] += (
                    loss - old * (pull - bending * old / (2 * cost)) + epsilon * abs(old)
                )
                worst = max(worst, abs(changes[c] - old) * whole)
                rests_low = (old == 0) & (excess < -threshold)
                rests_high = (abs(old) == bound * cost) & (excess > threshold) & (old * pull > 0)
                is_near |= not (rests_low | rests_high)
        keep[k] = is_near
        for c in range(count):
            old, new = beta[row, c], changes[c]
            change = changes[c] = new - old
            beta[row, c], moved = new, moved | (change != 0)
            state[SUM, c] += change
            state[ALONG_MEAN, c] += change * along_mean[row]
            gain = change * (pulls[c] - curvature * change / 2) - epsilon * (abs(new) - abs(old))
            state[GAIN, c] += gain - bending * (new * new - old * old) / (2 * costs[row, c])
        if moved:
            add_row(table, numbers[row], changes, 0, sums, False)
    return worst
