"""Choosing a linear solver from the problem's shape, and sharing out its columns."""

import os
from dataclasses import replace

import numpy as np

from widemargin.backends.row_loops import LANES
from widemargin.backends.table import Table
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import Team, single_threaded_blas
from widemargin.solvers.dual import Settings, Status
from widemargin.solvers.linear.coordinates import descend
from widemargin.solvers.linear.lasso import proximal_newton
from widemargin.solvers.linear.losses import Kinked
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.problem import Fit, Problem
from widemargin.solvers.linear.programme import solve_programme

T = eval(os.environ.get("T", "{}"))
MOST_FACTORISED = 4000  # unknowns
# Newton's method is first choice if one Hessian and its factor cost at most this many passes.
CHEAP_HESSIAN = T.get("ch", 20)
FEWEST_PASSES, MOST_PASSES = 30, 1000  # of coordinate descent, before Newton's method takes over
SAMPLED_SHARE = 8
LONG_ROW = 64  # values; from here on, reading the rows is the cost, so columns share each pass


def solve_linear(problem: Problem, settings: Settings, start: Array | None = None) -> list[Fit]:
    """Solve every column, from the given weights if any. Each fit holds some adjacent columns."""
    count = problem.loss.targets.shape[1]
    together = 1 if problem.is_l1 or problem.operator.row_length < LONG_ROW and _hessian_passes(problem) <= CHEAP_HESSIAN else LANES
    groups = 1 if problem.loss.is_joint else -(-count // together)
    parts = [slice(part[0], part[-1] + 1) for part in np.array_split(np.arange(count), groups)]
    progress = settings.progress.split(groups)

    def run(number: int, team: Team) -> Fit:
        own = replace(problem, loss=problem.loss.part(slice(None), parts[number]))
        weights = None if start is None else start[:, parts[number]]
        fit = solve_columns(own, replace(settings, team=team, progress=progress[number]), weights)
        progress[number].finish(fit.relative_gap)
        return fit

    with single_threaded_blas():
        return settings.team.map(run, range(groups))


def solve_columns(problem: Problem, settings: Settings, start: Array | None) -> Fit:
    loss, operator = problem.loss, problem.operator
    weights = np.zeros((operator.width, loss.targets.shape[1])) if start is None else start
    if problem.is_l1:
        if loss.is_smooth:
            return proximal_newton(problem, settings, weights)
        return solve_programme(problem, settings)
    passes, steps = _hessian_passes(problem), 0
    if passes < np.inf and not isinstance(operator, Table):
        passes = 0  # features that must be made for each pass are too costly to pass over often
    if start is not None:
        fit = problem.certify(start, _response(problem, start, settings), 0, settings.team)
        if fit.relative_gap <= settings.tol:
            return replace(fit, status=Status.CONVERGED)
    if (
        passes > CHEAP_HESSIAN
        and isinstance(loss, Kinked)
        and isinstance(operator, Table)
        and not problem.is_hard
    ):
        if start is None:
            fit = Fit(weights, np.zeros(loss.targets.shape), *np.zeros((2, weights.shape[1])), 0)
        fit = descend(problem, settings, fit, np.clip(5 * passes, FEWEST_PASSES, MOST_PASSES))
        if fit.status != Status.STALLED:
            return fit
        weights, steps = fit.weights, fit.steps
        if settings.max_steps is not None:
            settings = replace(settings, max_steps=settings.max_steps - steps)
        passes = 0 if passes < np.inf else passes  # the data are badly scaled, so factorise
    elif start is None:
        weights = _from_sample(problem, settings, weights, passes <= CHEAP_HESSIAN)
    is_direct = passes <= CHEAP_HESSIAN or (passes < np.inf and not loss.is_smooth)
    fit = newton(problem, settings, weights, is_direct)
    return replace(fit, steps=fit.steps + steps)


def _response(problem: Problem, weights: Array, settings: Settings) -> Array:
    """The β that these weights suggest. A kinked loss is anchored there."""
    loss = problem.loss
    if not loss.is_smooth:
        loss.softness[:] = 0.1
    return loss.respond(problem.operator.times(weights, settings.team))[0]


def _from_sample(problem: Problem, settings: Settings, weights: Array, is_direct: bool) -> Array:
    """With very many rows, a sample's solution is a start that saves most of the steps."""
    rows, width = problem.operator.rows, problem.operator.width
    if (
        problem.is_hard
        or rows < max(16_000, T.get("sw", 100) * width)
        or settings.max_steps is not None
    ):
        return weights
    sample = np.random.default_rng(0).random(rows) < 1 / SAMPLED_SHARE
    part = problem.take(sample.nonzero()[0], SAMPLED_SHARE)
    rough = Settings(T.get("stol", 1e-2), settings.cache_bytes, team=settings.team)
    return newton(part, rough, _from_sample(part, rough, weights, is_direct), is_direct).weights


def _hessian_passes(problem: Problem) -> float:
    """What forming and factorising a Hessian costs, in passes over the rows for each column."""
    operator = problem.operator
    columns = problem.loss.targets.shape[1] if problem.loss.is_joint else 1
    unknowns = operator.width * columns
    if unknowns > MOST_FACTORISED:
        return np.inf
    per_row = (
        min(operator.row_length**2, operator.width**2 / 16)
        if operator.is_sparse
        else operator.width**2 / 16
    )
    one_pass = (
        operator.rows * (20 + operator.row_length * (1 + 2 * operator.is_sparse)) * columns**0.5
        + 50_000
    )
    return float(
        (operator.rows * per_row * columns**0.5 + unknowns**3 / 20 + 50_000 * (columns**2 - 1) / 2)
        / one_pass
    )
