"""The L1 penalty with a smooth loss: proximal Newton on a working set of features.

Each step keeps the features in use and adds the worst violators, minimises the quadratic model
over them by coordinate descent with Anderson acceleration (Bertrand and Massias, AISTATS 2021),
and backtracks. It stops when the relative duality gap is at most `tol`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.compiler import reducing
from widemargin.runtime.simd import at
from widemargin.runtime.threads import Team
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.directions import solve_positive
from widemargin.solvers.linear.problem import Fit, Problem

MOST_STEPS = 500
FEWEST_ADDED = 100
EPOCHS_EXTRAPOLATED = 6
MOST_EXTRAPOLATIONS = 200
MODEL_PRECISION = 0.03  # of the first sweep's violation
SUFFICIENT_DECREASE = 0.01


def proximal_newton(problem: Problem, settings: Settings, weights: Array) -> Fit:
    """For a problem with one column."""
    weights, rows, team = weights.copy(), problem.state(settings.team), settings.team
    rows.place(weights)
    own, charges = weights[:, 0], problem.penalised[:, 0]
    objective = problem.objective(weights, rows)
    limit = MOST_STEPS if settings.max_steps is None else settings.max_steps
    status = Status.STALLED if settings.max_steps is None else Status.OUT_OF_STEPS
    for step in range(limit + 1):
        pulled = rows.respond(afresh=True)
        gap = float(((objective - problem.dual_objective(rows, pulled)) / (objective + 1e-300))[0])
        settings.progress.gap(gap, settings.tol)
        # Just above `l1_min_c`, zeros are within any usual `tol`, yet a feature is due to enter.
        if gap <= (settings.tol if step or own.any() else 1e-14):
            fit = problem.prove(weights, rows, step)
            if fit.relative_gap <= settings.tol:
                return replace(fit, status=Status.CONVERGED)
        if step == limit:
            break
        features = _working_set(own, np.abs(pulled[:, 0]) - charges, charges)
        root = rows.square_root(features)
        direction = np.zeros(weights.shape)
        direction[features, 0] = _minimise_model(
            root, own[features], pulled[features, 0], charges[features], team
        )
        rows.aim(direction)
        promised = (
            problem.penalty(weights + direction)
            - problem.penalty(weights)
            - np.vdot(pulled, direction)
        )
        for length in 0.5 ** np.arange(50):
            tried = problem.penalty(weights + length * direction) + rows.value(length)
            if tried <= objective * (1 + 1e-14) + SUFFICIENT_DECREASE * length * promised:
                break
        if not direction.any() or length < 1e-14:
            status = Status.STALLED
            break
        weights += length * direction
        rows.advance(length)
        objective = tried
    fit = problem.prove(weights, rows, step)
    return replace(fit, status=Status.CONVERGED if fit.relative_gap <= settings.tol else status)


def _working_set(weights: Array, violations: Array, charges: Array) -> Array:
    is_kept = (weights != 0) | (charges == 0)
    waiting = np.flatnonzero((violations > 0) & ~is_kept)
    room = max(FEWEST_ADDED, int(is_kept.sum()))
    if len(waiting) > room:
        waiting = waiting[np.argpartition(-violations[waiting], room)[:room]]
    is_kept[waiting] = True
    return np.flatnonzero(is_kept)


def _minimise_model(root: Any, start: Array, pulls: Array, charges: Array, team: Team) -> Array:
    """The d that nearly minimises `½‖root d‖² - pullsᵀd + chargesᵀ|start + d|`."""
    columns = (root.data, root.indices.astype(np.int32), root.indptr.astype(np.int64))
    weights, image = start.copy(), np.zeros(root.shape[0])
    history = np.empty((EPOCHS_EXTRAPOLATED + 1, len(start)))
    squares = np.full(len(start), -1.0)

    def model(weights: Array, image: Array) -> float:
        return float(image @ image / 2 - pulls @ (weights - start) + charges @ np.abs(weights))

    goal = None
    for _ in range(MOST_EXTRAPOLATIONS):
        team.check()
        first, last = _epochs(*columns, squares, pulls, charges, weights, image, history)
        goal = MODEL_PRECISION * first if goal is None else goal
        if last <= goal:
            break
        moves = np.diff(history, axis=0) * np.sqrt(squares)
        mix = solve_positive(moves @ moves.T, np.ones(len(moves)))
        with np.errstate(all="ignore"):
            guess = (mix / mix.sum()) @ history[1:]
            guess[(guess * weights <= 0) & (charges > 0)] = 0  # zeros stay exact, and signs stay
            if model(guess, guess_image := root @ (guess - start)) < model(weights, image):
                weights, image = guess, guess_image
    return weights - start


@reducing
def _epochs(
    values: Array, rows: Array, starts: Array, squares: Array, pulls: Array, charges: Array,
    weights: Array, image: Array, history: Array,
) -> tuple[float, float]:  # fmt: skip
    """Sweep once for each later row of history. Returns the first and last sweep's violation."""
    first = worst = 0.0
    for j in range(len(weights)):
        history[0, j] = weights[j]
        if squares[j] < 0:
            squares[j] = 1e-12  # a feature that no curved row uses still takes a finite step
            for k in range(starts[j], starts[j + 1]):
                squares[j] += at(values, k) ** 2
    for epoch in range(1, len(history)):
        worst = 0.0
        for j in range(len(weights)):
            pull = pulls[j]
            for k in range(starts[j], starts[j + 1]):
                pull -= at(values, k) * at(image, at(rows, k))
            wanted = weights[j] * squares[j] + pull
            new = (wanted - min(max(wanted, -charges[j]), charges[j])) / squares[j]
            change = new - weights[j]
            for k in range(starts[j], starts[j + 1] if change else starts[j]):
                image[np.uint64(at(rows, k))] += change * at(values, k)
            weights[j] = history[epoch, j] = new
            worst = max(worst, abs(change) * squares[j])
        first = worst if epoch == 1 else first
    return first, worst
