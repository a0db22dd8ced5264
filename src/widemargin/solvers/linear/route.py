"""Choosing a linear solver from the problem's shape, and sharing out its columns."""

from dataclasses import replace

import numpy as np

from widemargin.backends.row_loops import LANES
from widemargin.backends.table import Table
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.coordinates import descend
from widemargin.solvers.linear.directions import CHEAP_HESSIAN, hessian_passes
from widemargin.solvers.linear.lasso import proximal_newton
from widemargin.solvers.linear.losses import Kinked
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.problem import Fit, Problem
from widemargin.solvers.linear.programme import solve_programme

FEWEST_PASSES, MOST_PASSES = 30, 1000  # of coordinate descent, before Newton's method takes over
SAMPLED_SHARE, SAMPLE_TOL = 8, 1e-2
FEWEST_ROWS_SAMPLED, ROWS_PER_FEATURE_SAMPLED = 16_000, 100
RESUMED_SOFTNESS = 0.1
LONG_ROW = 64  # values; from here on, reading the rows is the cost, so columns share each pass


def solve_linear(problem: Problem, settings: Settings, start: Array | None = None) -> list[Fit]:
    """Solve every column, from the given weights if any. Each fit holds some adjacent columns."""
    count = problem.loss.targets.shape[1]
    is_apart = problem.operator.row_length < LONG_ROW and hessian_passes(problem) <= CHEAP_HESSIAN
    together = 1 if problem.is_l1 else count if not problem.is_local else 1 if is_apart else LANES
    groups = 1 if problem.loss.is_joint else -(-count // together)
    parts = [slice(part[0], part[-1] + 1) for part in np.array_split(np.arange(count), groups)]
    progress = settings.progress.split(groups)

    def run(number: int, team: Team) -> Fit:
        own = problem.columns(parts[number])
        weights = None if start is None else start[:, parts[number]]
        fit = solve_columns(own, replace(settings, team=team, progress=progress[number]), weights)
        progress[number].finish(fit.relative_gap)
        return fit

    with single_threaded_blas():
        return settings.team.map(run, range(groups))


def solve_columns(problem: Problem, settings: Settings, start: Array | None) -> Fit:
    loss, operator = problem.loss, problem.operator
    weights = np.zeros((operator.width, loss.targets.shape[1]))
    if start is not None:
        weights = _unless_worse_than_zero(problem, start, settings.team)
    if problem.is_l1:
        if loss.is_smooth:
            return proximal_newton(problem, settings, weights)
        return solve_programme(problem, settings)
    unknown = np.zeros(weights.shape[1])
    fit = Fit(weights, np.zeros(loss.targets.shape), unknown, unknown, 0)
    if start is not None:
        fit = _resume(problem, weights, settings)
        if fit.relative_gap <= settings.tol:
            return replace(fit, status=Status.CONVERGED)
    passes = hessian_passes(problem)
    has_coordinates = (
        isinstance(loss, Kinked) and isinstance(operator, Table) and not problem.is_hard
    )
    if passes > CHEAP_HESSIAN and has_coordinates:
        fit = descend(problem, settings, fit, np.clip(5 * passes, FEWEST_PASSES, MOST_PASSES))
        if fit.status != Status.STALLED:
            return fit
        if settings.max_steps is not None:
            settings = replace(settings, max_steps=settings.max_steps - fit.steps)
        weights = _unless_worse_than_zero(problem, fit.weights, settings.team)
        problem = replace(problem, is_collinear=True)
    elif start is None:
        weights = _from_sample(problem, settings, weights)
    finished = newton(problem, settings, weights)
    return replace(finished, steps=finished.steps + fit.steps)


def _unless_worse_than_zero(problem: Problem, weights: Array, team: Team) -> Array:
    """Newton's running sums keep the rounding errors of their start, so it must not be far off."""
    rows, objectives = problem.state(team), []
    for point in (weights, np.zeros(weights.shape)):
        rows.place(point)
        objectives.append(problem.objective(point, rows))
    return np.where(objectives[0] <= objectives[1], weights, 0.0)


def _resume(problem: Problem, weights: Array, settings: Settings) -> Fit:
    """Earlier weights, with the β that they suggest."""
    rows, count = problem.state(settings.team), weights.shape[1]
    if not problem.loss.is_smooth:
        rows.soften(np.full(count, RESUMED_SOFTNESS), np.zeros(count, np.bool_))
    rows.place(weights)
    rows.respond()
    return problem.prove(weights, rows, 0)


def _from_sample(problem: Problem, settings: Settings, weights: Array) -> Array:
    """With very many rows, a sample's solution is a start that saves most of the steps."""
    rows = problem.operator.rows
    is_tall = rows >= max(FEWEST_ROWS_SAMPLED, ROWS_PER_FEATURE_SAMPLED * problem.operator.width)
    if problem.is_hard or not is_tall or settings.max_steps is not None:
        return weights
    part = problem.sample(SAMPLED_SHARE)
    rough = Settings(SAMPLE_TOL, settings.cache_bytes, team=settings.team)
    return newton(part, rough, _from_sample(part, rough, weights)).weights
